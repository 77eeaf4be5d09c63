"""Random test scores, and slow reference implementations of the metrics."""

from collections import defaultdict
from itertools import combinations

import numpy as np

INF = float("inf")


def make_random_scores(
    seed, subject_count=6, image_count=4, decimal_count=2, failure_fraction=0.05, separation=0.12
):
    """Return samples without files, and a symmetric distance matrix with ties and failures."""
    rng = np.random.default_rng(seed)
    samples = [
        (f"{subject}_{side}_{image_index}.png", str(subject), side, _make_columns(rng, image_index))
        for subject in range(subject_count)
        for side in "LR"
        for image_index in range(image_count)
    ]
    is_genuine = np.array([[a[1:3] == b[1:3] for b in samples] for a in samples])
    upper_triangle = np.triu(
        (rng.normal(0.45, 0.05, is_genuine.shape) - separation * is_genuine).round(decimal_count), 1
    )
    upper_triangle[np.triu(rng.random(is_genuine.shape) < failure_fraction, 1)] = np.nan
    return samples, upper_triangle + upper_triangle.T


def _make_columns(rng, image_index):
    return {
        "session": 1 if image_index < 2 else 2,
        "site": rng.choice(["north", "south"]),
        "sharpness": rng.integers(30),
        "dilation": rng.integers(25, 50),
    }


def list_scored_pairs(samples, matrix, skip_failures=False):
    """Return (index, index, is genuine, distance) for each same-side pair. Failures are INF."""
    pairs = [
        (a, b, samples[a][1] == samples[b][1], INF if np.isnan(matrix[a, b]) else matrix[a, b])
        for a, b in combinations(range(len(samples)), 2)
        if samples[a][2] == samples[b][2]
    ]
    return [pair for pair in pairs if pair[3] < INF or not skip_failures]


def split_by_class(pairs):
    return [[pair[3] for pair in pairs if pair[2] == is_genuine] for is_genuine in (True, False)]


def compute_rates(genuine, impostor, threshold):
    """Return the FMR and the FNMR at `threshold`."""
    return np.mean(np.array(impostor) <= threshold), np.mean(np.array(genuine) > threshold)


def list_thresholds(genuine, impostor):
    return sorted({*genuine, *impostor} - {INF})


def compute_eer(genuine, impostor):
    points = [
        compute_rates(genuine, impostor, t)
        for t in (-INF, *list_thresholds(genuine, impostor), INF)
    ]
    fmr, fnmr = np.array(points).T
    return np.interp(0, fmr - fnmr, fmr)


def compute_eer_threshold(genuine, impostor):
    candidates = list_thresholds(genuine, impostor)
    return min(
        candidates, key=lambda t: round(abs(np.subtract(*compute_rates(genuine, impostor, t))), 12)
    )


def compute_operating_point(genuine, impostor, fmr):
    """Return the largest threshold within `fmr` and its FNMR, or Nones if it is not measurable."""
    if np.isfinite(impostor).sum() * fmr < 1:
        return None, None
    candidates = [
        t
        for t in list_thresholds(genuine, impostor)
        if compute_rates(genuine, impostor, t)[0] <= fmr
    ]
    return (
        (candidates[-1], compute_rates(genuine, impostor, candidates[-1])[1])
        if candidates
        else (None, 1)
    )


def search_references(samples, matrix, probes, references, get_class, fuse_distances):
    """Return each class's distance to one probe, or to a left and a right probe fused."""
    distances_by_class = defaultdict(lambda: defaultdict(list))
    for probe in probes:
        if len(probes) == 2:
            compared = [index for index in references if samples[index][2] == samples[probe][2]]
        else:  # both sides, except the subject's own other eye
            subject = samples[probe][1]
            compared = [
                index
                for index in references
                if samples[index][1] != subject or get_class(index) == get_class(probe)
            ]
        for index in compared:
            distances_by_class[get_class(index)][probe].append(
                INF if np.isnan(matrix[probe, index]) else matrix[probe, index]
            )
    return {name: fuse_distances(*eyes.values()) for name, eyes in distances_by_class.items()}


def make_reference_fusion(calibration):
    """Return a function that fuses the distances to a subject's samples of one or both eyes."""

    def compute_evidence(distance):
        return -np.log(calibration.get_fmr(distance))

    def fuse_distances(primary, secondary=None):
        if secondary is None:
            return min(primary)
        weaker, stronger = sorted(
            [compute_evidence(min(primary)), compute_evidence(min(secondary))]
        )
        total = stronger + 0.7 * weaker
        # The probability that an impostor's total is larger, integrated over the weaker evidence.
        weaker_grid, step = np.linspace(0, total / 1.7, 4001, retstep=True)
        tail = np.trapezoid(2 * np.exp(-weaker_grid - (total - 0.7 * weaker_grid)), dx=step)
        rate = tail + np.exp(-2 * total / 1.7)
        rate *= len(primary) * len(secondary) / (len(primary) + len(secondary))
        if rate >= calibration.rates[0]:
            return max(calibration.distances[0], min(primary + secondary))
        return calibration.get_threshold(rate)

    return fuse_distances


def compute_identification(samples, matrix, searches, references, get_class, fuse_distances=min):
    """Return the ranks and distances of the mates, and each search's nearest impostor distance."""
    ranks, mate_distances, impostor_distances = [], [], []
    for probes in searches:
        distances_by_class = search_references(
            samples, matrix, probes, references, get_class, fuse_distances
        )
        mate_distance = distances_by_class.pop(get_class(probes[0]), None)
        impostor_distances.append(min(distances_by_class.values()))
        if mate_distance is not None:
            mate_distances.append(mate_distance)
            ranks.append(
                1 + sum(d <= mate_distance for d in distances_by_class.values())
                if mate_distance < INF
                else INF
            )
    return np.array(ranks), mate_distances, impostor_distances
