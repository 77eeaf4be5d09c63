"""The result types of a gallery's operations."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

from osiriskit.decision.policy import Decision
from osiriskit.decision.results import Match
from osiriskit.errors import IrisError
from osiriskit.gallery.storage.store import Entry

PAIR_COLUMNS = [
    *(f"{name}_{suffix}" for name in Entry._fields for suffix in "ab"),
    "distance",
    "rotation_deg",
    "decision",
]


@dataclass(frozen=True)
class Candidate:
    """A subject's nearest sample to a probe. It is true only if the decision is `match`.

    Attributes
    ----------
    subject, eye, sample : str
        As in its `Entry`.
    distance, hamming, rotation_deg, bits, decision, reason, reason_code
        As in the `Match` of the probe with that sample, decided at the gallery's threshold.
    """

    subject: str
    eye: str
    sample: str
    distance: float | None
    hamming: float | None
    rotation_deg: float | None
    bits: int | None
    decision: Decision
    reason: str | None = None
    reason_code: str | None = None

    def __bool__(self) -> bool:
        return self.decision == "match"

    @classmethod
    def of(cls, entry: Entry, match: Match) -> Candidate:
        """Build a candidate from a sample's `entry` and the probe's `match` with it."""
        return cls(
            *entry,
            match.distance,
            match.hamming,
            match.rotation_deg,
            match.bits,
            match.decision,
            match.reason,
            match.reason_code,
        )


@dataclass(frozen=True)
class FusedCandidate(Candidate):
    """A subject's result for two eyes. Its `distance`, `decision` and `reason` are those of both.

    The other attributes are the nearer eye's.

    Attributes
    ----------
    eyes : sequence of Candidate
        Each eye's result, the nearer first. It has one element if no fusion was possible, as when
        the subject has only one eye enrolled.
    """

    eyes: Sequence[Candidate] = ()


@dataclass(frozen=True)
class Identification:
    """The result of one search. It is true only if the decision is `match`.

    Attributes
    ----------
    probe : str
        The probe's file name, or both eyes'.
    candidates : sequence of Candidate
        Best first, one for each subject.
    decision : {"match", "no match", "undecided", "not compared"}
        That of the best candidate.
    threshold : float or None
        The largest distance that matched in this search.
    error : IrisError or None
        The error that prevented the search, for a probe of a batch.
    """

    probe: str
    candidates: Sequence[Candidate]
    decision: Decision
    threshold: float | None = None
    error: IrisError | None = None

    def __bool__(self) -> bool:
        return self.decision == "match"

    @property
    def subject(self) -> str | None:
        """The subject who was identified, or None unless the decision is `match`."""
        return self.candidates[0].subject if self.decision == "match" else None

    @property
    def reason(self) -> str | None:
        """The reason why the probe was not compared, or why its best candidate is undecided."""
        if self.error:
            return self.error.reason
        return self.candidates[0].reason if self.candidates else None

    @property
    def reason_code(self) -> str | None:
        """The stable identifier of `reason`."""
        if self.error:
            return self.error.reason_code
        return self.candidates[0].reason_code if self.candidates else None

    def to_dict(self) -> dict[str, object]:
        """Return the result as a JSON-serializable dictionary."""
        return {
            "probe": self.probe,
            "candidates": [asdict(candidate) for candidate in self.candidates],
            "decision": self.decision,
            "threshold": self.threshold,
            "reason": self.reason,
            "reason_code": self.reason_code,
        }


class Receipt(NamedTuple):
    """The outcome of one sample, after its batch is committed. A refused one has an `error`."""

    entry: Entry
    status: Literal["enrolled", "unchanged", "corrected", "refused"]
    error: IrisError | None = None

    def __bool__(self) -> bool:
        return self.status != "refused"


@dataclass
class Enrolment:
    """The outcome of an enrollment call. It is true only if no sample was refused.

    Attributes
    ----------
    enrolled, unchanged, corrected : int
        The counts of new samples, of samples that were already stored, and of relabeled samples.
    refused : list of IrisError
        The error of each sample that was not stored.
    skipped_erased : int
        The count of samples that `merge` skipped because their subject was erased here.
    """

    enrolled: int = 0
    unchanged: int = 0
    corrected: int = 0
    refused: list[IrisError] = field(default_factory=list)
    skipped_erased: int = 0

    def __bool__(self) -> bool:
        return not self.refused

    def count(self, receipts: Sequence[Receipt]) -> None:
        """Add the `receipts` of one batch to the totals."""
        status_counts = Counter(receipt.status for receipt in receipts)
        self.enrolled += status_counts["enrolled"]
        self.unchanged += status_counts["unchanged"]
        self.corrected += status_counts["corrected"]
        self.refused += [receipt.error for receipt in receipts if receipt.error]


class Pair(NamedTuple):
    """Two samples and their `match`. The `first` was enrolled earlier, and is the probe."""

    first: Entry
    second: Entry
    match: Match

    def __bool__(self) -> bool:
        return self.match.decision == "match"

    def to_row(self) -> tuple[object, ...]:
        """Return the values of `PAIR_COLUMNS`."""
        labels = chain.from_iterable(zip(self.first, self.second, strict=True))
        return *labels, self.match.distance, self.match.rotation_deg, self.match.decision


@dataclass(frozen=True)
class Duplicates:
    """The subjects of a gallery that match each other. It is true only if it has `pairs`.

    Attributes
    ----------
    pairs : sequence of Pair
        The nearest samples of each pair of subjects that match, nearest first. A `Pair` has two
        entries, `first` and `second`, and their `match`.
    undecided : sequence of Pair
        The same for pairs within the threshold that the guard leaves undecided.
    not_compared : sequence of Pair
        Up to 10,000 of the `not_compared_count` pairs of samples that overlap too little.
    threshold : float
        The largest distance that matched.
    expected_false : float or None
        The expected number of false matches.
    """

    pairs: Sequence[Pair]
    undecided: Sequence[Pair]
    not_compared: Sequence[Pair]
    not_compared_count: int
    threshold: float
    expected_false: float | None

    def __bool__(self) -> bool:
        return bool(self.pairs)

    def to_dict(self) -> dict[str, object]:
        """Return the result as a JSON-serializable dictionary."""
        return vars(self) | {
            name: [
                dict(zip(PAIR_COLUMNS, pair.to_row(), strict=True)) for pair in getattr(self, name)
            ]
            for name in ("pairs", "undecided", "not_compared")
        }


def get_distance_sort_key(result: Candidate | Match) -> float:
    """Return the distance of `result`, or infinity if it was not compared."""
    return math.inf if result.distance is None else result.distance
