"""Score lists of pairs."""

from itertools import pairwise

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.matching.matcher import Scorer
from osiriskit.matching.scores import Scores

_TASK_PAIR_COUNT = 2**14


def score_pairs(scorer: Scorer, pairs: Array, workers: Workers) -> Scores:
    """Return the scores of `(n, 2)` sample index `pairs`, in their order."""
    # Rotating a probe costs as much as hundreds of comparisons, so pairs are grouped by probe.
    probes = pairs[:, 0].astype(np.min_scalar_type(pairs.max(initial=0)))
    order, executor = np.argsort(probes, kind="stable"), workers.executor
    starts = range(0, max(len(order), 1), _TASK_PAIR_COUNT)
    tasks = (pairs[order[start : start + _TASK_PAIR_COUNT]] for start in starts)
    results = executor.map(score_probe_groups, tasks, executor.broadcast_value(scorer))
    scores, inverse_order = (
        Scores.from_parts(list(track_progress(results, len(starts), "Matching"))),
        np.empty_like(order),
    )
    inverse_order[order] = np.arange(len(order))
    return scores.select_pairs(inverse_order)


def score_probe_groups(pairs: Array, scorer: Scorer) -> Scores:
    """Return the scores of `pairs`. Consecutive pairs with the same probe are scored together."""
    bounds = [0, *(np.flatnonzero(np.diff(pairs[:, 0])) + 1).tolist(), len(pairs)]
    if not len(pairs):
        return Scores(np.empty(0, np.float32))
    return Scores.from_parts(
        [
            scorer.compute_score_matrix(group[:1, 0], group[:, 1]).flatten_pairs()
            for group in (pairs[start:stop] for start, stop in pairwise(bounds))
        ]
    )
