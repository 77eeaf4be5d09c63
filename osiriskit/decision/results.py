"""The result of one comparison, and of a list of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from osiriskit.arrays import Array
from osiriskit.decision.policy import DECISIONS, NOT_COMPARED, Decision, decide_scores
from osiriskit.decision.reasons import REASON_MESSAGES, REASONS_BY_ORDINAL, Reason
from osiriskit.errors import IrisError, collect_distinct_errors
from osiriskit.io.text.columns import format_numbers, join_columns
from osiriskit.io.text.tables import format_csv_cell, format_csv_row
from osiriskit.matching.scores import Scores

_FIXED_REASONS = [(REASON_MESSAGES.get(code), code) for code in REASONS_BY_ORDINAL]
_CSV_CHUNK_ROW_COUNT = 2**18


@dataclass(frozen=True)
class Match:
    """One comparison, which is true only for a match. Its fields are a scores file's columns.

    Attributes
    ----------
    probe, reference : str
        The two files' names, or empty for sources that have none.
    distance : float or None
        The matcher's score, from 0 to 1. Impostors lie near 0.45.
    hamming : float or None
        The fraction of the compared bits that differ.
    rotation_deg : float or None
        In degrees, and positive when the probe is rotated counter-clockwise.
    bits : int or None
        How many bits were compared. These last three are None for embeddings.
    decision : {"match", "no match", "undecided", "not compared"}
        A pair that is not compared has no scores.
    reason : str or None
        Why the pair was not compared, or why it is undecided though there is a threshold.
    reason_code : str or None
        A stable identifier of that reason, such as `low_texture`.

    Examples
    --------
    >>> from osiriskit import compare
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> image = render_eye(Identity.from_seed(1)).image
    >>> match = compare(image, image)
    >>> match.decision, match.hamming, match.rotation_deg
    ('match', 0.0, 0.0)
    """

    probe: str
    reference: str
    distance: float | None
    hamming: float | None
    rotation_deg: float | None
    bits: int | None
    decision: Decision
    reason: str | None = None
    reason_code: str | None = None

    def __bool__(self) -> bool:
        return self.decision == "match"


SCORES_CSV_HEADER = format_csv_row(field.name for field in fields(Match))
SCORES_CSV_SIGNATURE = SCORES_CSV_HEADER.removesuffix(",reason_code\n")
"""The start of a scores file of any release."""


@dataclass(frozen=True, eq=False)
class MatchTable:
    """A `Match` for each pair of a list, held as columns.

    `pairs` `(n, 2)` indexes `names`, and `decisions` indexes `DECISIONS`. `reason_indices` indexes
    `reasons`, which holds a message and a code for each `Reason.ordinal`, then for each failure.
    """

    names: Sequence[str]
    pairs: Array
    scores: Scores
    decisions: Array
    reason_indices: Array
    reasons: Sequence[tuple[str | None, str | None]]
    failures: Sequence[IrisError] = ()

    @classmethod
    def from_scores(
        cls,
        names: Sequence[str],
        pairs: Array,
        scores: Scores,
        threshold: float | None,
        samples: Sequence[object] = (),
    ) -> Self:
        """Tabulate `scores`. `samples` holds an `IrisError` for each of `names` that failed."""
        errors_by_index = {
            index: sample for index, sample in enumerate(samples) if isinstance(sample, IrisError)
        }
        reasons = [
            *_FIXED_REASONS,
            *(
                (str(error), error.reason_code or Reason.INVALID_INPUT)
                for error in errors_by_index.values()
            ),
        ]
        decisions = (
            decide_scores(scores, threshold) if scores.decisions is None else scores.decisions
        )
        reason_indices = (
            np.zeros(len(pairs), np.int32)
            if scores.reason_ordinals is None
            else scores.reason_ordinals.astype(np.int32)
        )
        if len(rows := np.flatnonzero(decisions == NOT_COMPARED)):
            sample_reasons = np.zeros(len(names), np.int32)
            sample_reasons[list(errors_by_index)] = range(len(_FIXED_REASONS), len(reasons))
            probe_reasons, reference_reasons = sample_reasons[pairs[rows].T]
            reason_indices[rows] = np.select(
                [probe_reasons > 0, reference_reasons > 0],
                [probe_reasons, reference_reasons],
                Reason.INSUFFICIENT_OVERLAP.ordinal,
            )
        return cls(
            names, pairs, scores, decisions, reason_indices, reasons, list(errors_by_index.values())
        )

    @classmethod
    def from_parts(cls, parts: Sequence[Self], rows: Array) -> Self:
        """Merge `parts`, which have the same names, into one table with their pairs at `rows`."""
        if len(parts) == 1:
            return parts[0]
        order, offsets = np.argsort(rows), np.cumsum([0, *(len(part.reasons) for part in parts)])
        reason_indices = [
            part.reason_indices + offset for part, offset in zip(parts, offsets, strict=False)
        ]
        return cls(
            parts[0].names,
            np.concatenate([part.pairs for part in parts])[order],
            Scores.from_parts([part.scores for part in parts]).select_pairs(order),
            np.concatenate([part.decisions for part in parts])[order],
            np.concatenate(reason_indices)[order],
            [reason for part in parts for reason in part.reasons],
            collect_distinct_errors(error for part in parts for error in part.failures),
        )

    def __len__(self) -> int:
        return len(self.pairs)

    def __iter__(self) -> Iterator[Match]:
        score_rows = zip(*self._stack_score_columns(slice(None)).tolist(), strict=True)
        for index, (distance, hamming, bit_count, rotation_deg) in enumerate(score_rows):
            probe, reference = (self.names[name_index] for name_index in self.pairs[index])

            yield Match(
                probe,
                reference,
                _round_score(distance),
                _round_score(hamming),
                _round_score(rotation_deg),
                int(bit_count) if bit_count > 0 else None,
                DECISIONS[self.decisions[index]],
                *self.reasons[self.reason_indices[index]],
            )

    def count_decisions(self) -> dict[Decision, int]:
        """Return the number of pairs with each decision that occurs."""
        return {
            DECISIONS[index]: int(count)
            for index, count in enumerate(np.bincount(self.decisions))
            if count
        }

    def format_csv_rows(self) -> Iterator[str]:
        """Yield the text of the scores file after `SCORES_CSV_HEADER`, in chunks."""
        names = np.array([format_csv_cell(name) + "," for name in self.names], object)
        reasons = [
            f",{format_csv_cell(message or '')},{code or ''}\n" for message, code in self.reasons
        ]
        row_suffixes = np.array(
            [[decision + reason for reason in reasons] for decision in DECISIONS], object
        )
        for start in range(0, len(self), _CSV_CHUNK_ROW_COUNT):
            rows = slice(start, start + _CSV_CHUNK_ROW_COUNT)
            distance, hamming, bit_count, rotation_deg = self._stack_score_columns(rows)
            suffixes = row_suffixes[self.decisions[rows], self.reason_indices[rows]]
            score_cells = [
                format_numbers(column, _format_score_cell)
                for column in (distance, hamming, rotation_deg)
            ]
            bit_cells = format_numbers(bit_count, lambda value: _format_score_cell(value, ".0f"))
            yield join_columns([*names[self.pairs[rows].T], *score_cells, bit_cells, suffixes])

    def _stack_score_columns(self, rows: slice) -> Array:
        """Return the distance, Hamming distance, bit count and rotation of `rows`; NaN if
        absent.
        """
        scores = self.scores.select_pairs(rows)
        columns = np.full((4, len(scores.distance)), np.nan, np.float32)
        columns[0] = scores.distance
        if scores.alignment is not None:
            columns[1:] = scores.alignment
        columns[:, self.decisions[rows] == NOT_COMPARED] = np.nan
        return columns


def _round_score(score: float) -> float | None:
    """Round `score` to the six significant digits that OSIRIS prints. Return None for NaN."""
    return None if math.isnan(score) else float(f"{score:.6g}")


def _format_score_cell(value: float, format_spec: str = ".6g") -> str:
    return "," if math.isnan(value) else f"{value:{format_spec}},"
