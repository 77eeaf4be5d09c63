"""Find the labels that the scores contradict. They are reported, and never changed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.decision.calibration import Calibration
from osiriskit.evaluation.metrics.curve import ErrorCurve
from osiriskit.evaluation.metrics.neighbors import NEAREST_GENUINE, NeighborTracker
from osiriskit.evaluation.metrics.verification import to_score

_EXPECTED_FALSE_ALARM_COUNT = 0.001  # per evaluation
_EXPECTED_TAIL_PAIR_COUNT = 0.02  # under an exponential tail, which is heavier than real ones
_OUTLIER_DEVIATION_COUNT = 6
_MIN_MATCH_FRACTION = 0.25
_MAX_MATCHED_EYE_COUNT = 3  # an image that matches more eyes is low quality, not mislabeled
_MAX_OUTLIER_COUNT = 500  # more outliers indicate low quality, not swapped sides

PairScoreFunction = Callable[[Array, Array, float], Array]
"""Maps two arrays of sample indices and a threshold to their distance matrix. A pair without a
score is NaN, and a pair within the threshold that the guard rejects is infinite."""
_ClosePair = tuple[float, int, int]
"""A distance and two sample indices."""


class Suspect(NamedTuple):
    subject_a: str
    subject_b: str
    reason: str
    file_a: str
    file_b: str
    distance: float | None


class AuditResult(NamedTuple):
    """The label audit's findings.

    `suspect_pair_distances` holds the distances of the impostor pairs that `suspects` explain.
    `duplicate_id_pairs` holds the pairs of subject ids that are one person.
    """

    suspects: Sequence[Suspect] = ()
    suspect_pair_distances: Array = np.empty(0)
    duplicate_id_pairs: Sequence[tuple[str, str]] = ()


def audit_labels(
    neighbors: NeighborTracker,
    curve: ErrorCurve,
    score_pairs: PairScoreFunction,
    calibration: Calibration | None = None,
    content_keys: Sequence[Hashable | None] = (),
) -> AuditResult:
    """Return the suspect labels of `neighbors.dataset`.

    `curve` covers all pairs. `content_keys` has equal values for exact duplicates.
    """
    dataset, eyes, curve = neighbors.dataset, neighbors.dataset.eyes, curve.exclude_failures()
    pairs, distances = neighbors.get_closest_impostors()
    eye_pair_keys = np.sort(eyes[pairs], axis=1) @ [len(eyes), 1]

    def get_pair_distances(suspect_eye_pairs: Iterable[tuple[int, int]]) -> Array:
        return distances[
            np.isin(
                eye_pair_keys, [eye * len(eyes) + other_eye for eye, other_eye in suspect_eye_pairs]
            )
        ]

    def get_close_pairs(threshold: float) -> list[_ClosePair]:
        is_close = distances <= threshold
        return list(zip(distances[is_close].tolist(), *pairs[is_close].T.tolist(), strict=True))

    # Low-quality images have closer impostors than a calibration predicts. So the threshold must
    # also be below the tail of this dataset's impostors, excluding the suspect pairs.
    threshold = _estimate_nominal_threshold(curve, calibration)
    filtered_curve = curve.exclude_impostors(
        get_pair_distances(_group_by_eye_pair(get_close_pairs(threshold), eyes))
    )
    threshold = min(threshold, _extrapolate_tail_threshold(filtered_curve))
    outlier_mask = neighbors.has_mate & ~(
        neighbors.get_extreme_distances(NEAREST_GENUINE) <= threshold
    )
    close_pairs_by_eyes = _group_by_eye_pair(
        [
            *get_close_pairs(threshold),
            *_iterate_cross_side_pairs(dataset, outlier_mask, score_pairs, threshold),
        ],
        eyes,
    )

    suspects = list(_iterate_exact_duplicates(dataset, content_keys))
    keys_by_index = dict(enumerate(content_keys))
    suspect_eye_pairs, duplicate_id_pairs = [], []
    for eye_pair, eye_close_pairs in close_pairs_by_eyes.items():
        sample_indices = [np.flatnonzero(eyes == eye) for eye in eye_pair]
        cross_distances = score_pairs(sample_indices[0], sample_indices[1], threshold)
        if not (
            classification := _classify_eye_pair(
                dataset, sample_indices, cross_distances, threshold, outlier_mask
            )
        ):
            continue
        suspect_eye_pairs.append(eye_pair)
        reason, is_reversed, is_same_person = classification
        if eye_close_pairs := [
            close_pair
            for close_pair in eye_close_pairs
            if (keys_by_index.get(close_pair[1]) or -1) != keys_by_index.get(close_pair[2])
        ]:
            distance, *pair = min(eye_close_pairs)
            suspects.append(
                _make_suspect(
                    dataset,
                    pair[::-1] if is_reversed else pair,
                    reason,
                    to_score(distance, neighbors.score_bins.similarity),
                )
            )
            duplicate_id_pairs += [suspects[-1][:2]] * is_same_person
    return AuditResult(suspects, get_pair_distances(suspect_eye_pairs), duplicate_id_pairs)


def group_duplicate_ids(duplicate_id_pairs: Iterable[tuple[str, str]]) -> list[list[str]]:
    """Return the sorted subject ids of each person in `duplicate_id_pairs`."""
    groups: list[set[str]] = []
    for subject_ids in map(set, duplicate_id_pairs):
        groups = [
            *(group for group in groups if not group & subject_ids),
            subject_ids.union(*(group for group in groups if group & subject_ids)),
        ]
    return sorted(map(sorted, groups))


def _estimate_nominal_threshold(curve: ErrorCurve, calibration: Calibration | None) -> float:
    """Return a distance that impostor pairs of good images are not expected to reach."""
    if not curve.impostor_counts.any():
        return -np.inf
    if calibration:
        return calibration.get_threshold(
            min(1e-7, _EXPECTED_FALSE_ALARM_COUNT / curve.impostor_counts.sum())
        )
    # Use quantiles of the impostor scores, which are robust to wrong labels.
    lower, median, upper = (
        _get_impostor_quantile(curve, fraction) for fraction in (0.16, 0.5, 0.84)
    )
    min_deviation = 1e-3 * (curve.distances[-1] - curve.distances[0])
    return median - _OUTLIER_DEVIATION_COUNT * max(
        min(median - lower, 2 * (upper - median)), min_deviation
    )


def _extrapolate_tail_threshold(curve: ErrorCurve) -> float:
    """Return the distance below which an exponential tail predicts almost no impostor pair."""
    if not (pair_count := int(curve.impostor_counts.sum())):
        return -np.inf  # all impostor pairs match, so there is no distribution to fit
    low_fmr = min(max(5 / pair_count, 1e-4), 0.1)
    high_fmr = min(30 * low_fmr, 0.5)
    low_distance = _get_impostor_quantile(curve, low_fmr)
    high_distance = _get_impostor_quantile(curve, high_fmr)
    return low_distance - (high_distance - low_distance) * np.log(
        low_fmr * pair_count / _EXPECTED_TAIL_PAIR_COUNT
    ) / np.log(high_fmr / low_fmr)


def _get_impostor_quantile(curve: ErrorCurve, fraction: float) -> float:
    return float(curve.distances[curve.fmr[1:].searchsorted(fraction)])


def _group_by_eye_pair(
    close_pairs: Iterable[_ClosePair], eyes: Array
) -> dict[tuple[int, int], list[_ClosePair]]:
    """Group `close_pairs` by their sorted eye ids, excluding images that match many eyes."""
    close_pairs, eye_ids = list(close_pairs), eyes.tolist()
    matches = {match for _, a, b in close_pairs for match in ((a, eye_ids[b]), (b, eye_ids[a]))}
    eye_counts, groups = Counter(index for index, _ in matches), defaultdict(list)
    for distance, *pair in close_pairs:
        index_a, index_b = sorted(pair, key=eye_ids.__getitem__)
        if max(eye_counts[index_a], eye_counts[index_b]) <= _MAX_MATCHED_EYE_COUNT:
            groups[eye_ids[index_a], eye_ids[index_b]].append((distance, index_a, index_b))
    return groups


def _iterate_cross_side_pairs(
    dataset: Dataset, outlier_mask: Array, score_pairs: PairScoreFunction, threshold: float
) -> Iterator[_ClosePair]:
    """Yield the pairs within `threshold` between an outlier and a sample of another side.

    The mates of an image with a swapped side are there, and no protocol compares across sides.
    """
    for outlier in (
        np.flatnonzero(outlier_mask).tolist() if outlier_mask.sum() <= _MAX_OUTLIER_COUNT else []
    ):
        if len(opposite_indices := np.flatnonzero(dataset.sides != dataset.sides[outlier])):
            distances = score_pairs(np.array([outlier]), opposite_indices, threshold)[0]
            for index in np.flatnonzero(distances <= threshold):
                yield float(distances[index]), outlier, int(opposite_indices[index])


def _classify_eye_pair(
    dataset: Dataset,
    sample_indices: Sequence[Array],
    distances: Array,
    threshold: float,
    outlier_mask: Array,
) -> tuple[str, bool, bool] | None:
    """Classify the `distances` between two eyes' samples, or return None for chance matches.

    The result is the reason, whether the second eye is mislabeled, and whether the two subject ids
    are one person.
    """
    matches, is_scored = distances <= threshold, ~np.isnan(distances)
    if not matches.any():
        return None
    has_match = [matches.any(axis=1), matches.any(axis=0)]
    is_majority = all(
        has_match[axis].sum() > is_scored.any(axis=1 - axis).sum() / 2 for axis in (0, 1)
    )
    sample_a, sample_b = (dataset.samples[indices[0]] for indices in sample_indices)
    if is_majority and matches.sum() >= _MIN_MATCH_FRACTION * is_scored.sum():
        if sample_a.subject == sample_b.subject:
            return "one eye is labelled both left and right", False, False
        reason = f"one person under two subject ids ({matches.sum()} matching pairs)"
        return reason, False, sample_a.eye == sample_b.eye
    # A mislabeled image matches many images of the other eye; a chance match is isolated.
    match_fractions = [
        matches.sum(axis=1 - axis) / is_scored.sum(axis=1 - axis).clip(1) for axis in (0, 1)
    ]
    for axis in 0, 1:
        is_single_outlier = (
            has_match[axis].sum() == 1 and outlier_mask[sample_indices[axis][has_match[axis]]].all()
        )
        if is_single_outlier and match_fractions[axis].max() >= _MIN_MATCH_FRACTION:
            return "an image matches another eye but not its own", bool(axis), False
    axis = int(match_fractions[1].max() > match_fractions[0].max())
    if matches.sum() > 2 and match_fractions[axis].max() > 0.5:
        return "some images of one eye match another eye", bool(axis), False
    return None


def _iterate_exact_duplicates(
    dataset: Dataset, content_keys: Sequence[Hashable | None]
) -> Iterator[Suspect]:
    first_indices: dict[Hashable, int] = {}
    for index, key in enumerate(content_keys):
        if key is not None and (first_index := first_indices.setdefault(key, index)) != index:
            yield _make_suspect(dataset, [first_index, index], "exact duplicate", None)


def _make_suspect(
    dataset: Dataset, pair: Sequence[int], reason: str, distance: float | None
) -> Suspect:
    sample_a, sample_b = (dataset.samples[index] for index in pair)
    return Suspect(
        sample_a.subject, sample_b.subject, reason, sample_a.name, sample_b.name, distance
    )
