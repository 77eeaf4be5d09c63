"""Encode probes, and identify or verify them against the gallery."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import batched, tee
from typing import NamedTuple, Self

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit.datasets.subject_names import normalize_subject_name
from osiriskit.decision.fusion import fuse_eyes
from osiriskit.decision.policy import Decision, ThresholdPolicy, estimate_false_matches
from osiriskit.decision.reasons import REASON_MESSAGES, Reason
from osiriskit.decision.source_pairs import TemplatesBySide
from osiriskit.encoding.template import Template
from osiriskit.errors import InvalidInputError, IrisError
from osiriskit.gallery.results import (
    Candidate,
    FusedCandidate,
    Identification,
    get_distance_sort_key,
)
from osiriskit.gallery.search.index import RankedCandidates
from osiriskit.gallery.session import GalleryContext, GallerySession
from osiriskit.gallery.storage.schema import make_corruption_error
from osiriskit.gallery.storage.store import SampleRow, Store
from osiriskit.io import limits
from osiriskit.sources.loading import get_source_name, get_source_side
from osiriskit.sources.types import Source

EncodedProbe = tuple[Source, TemplatesBySide]
"""A source, and the templates of its eyes."""
_FUSION_SHORTLIST_COUNT = 32
"""Subjects to fuse for each eye. A fused match needs one eye that ranks far above chance."""
_INDEX_MISMATCH_MESSAGE = "the search index does not match the stored samples"

_QUERIES_PER_TRANSACTION = 128


class SearchQuery(NamedTuple):
    """The probes of one search or claim: each usable eye with its side, and the first error.

    If one eye of a binocular frame fails, the other can still give a match, but not a non-match.
    If a source fails entirely, `eyes` is empty.
    """

    name: str
    eyes: list[tuple[str, Template]]
    has_two_eyes: bool
    error: IrisError | None

    @classmethod
    def from_probes(cls, probes: Sequence[EncodedProbe]) -> Self:
        all_eyes = [
            (side or get_source_side(source), template)
            for source, eyes in probes
            for side, template in eyes.items()
        ]
        error = next(
            (template for _, template in all_eyes if isinstance(template, IrisError)), None
        )
        has_unreadable_source = any(isinstance(eyes.get(""), IrisError) for _, eyes in probes)
        usable_eyes = [
            (side, template) for side, template in all_eyes if isinstance(template, Template)
        ]
        name = " + ".join(get_source_name(source) for source, _ in probes)
        return cls(name, [] if has_unreadable_source else usable_eyes, len(all_eyes) > 1, error)


ProbeGrouper = Callable[[Iterable[EncodedProbe]], Iterable[SearchQuery]]


def create_single_queries(probes: Iterable[EncodedProbe]) -> Iterator[SearchQuery]:
    return (SearchQuery.from_probes([probe]) for probe in probes)


def create_joint_query(probes: Iterable[EncodedProbe]) -> list[SearchQuery]:
    return [SearchQuery.from_probes(list(probes))]


def create_paired_queries(probes: Iterable[EncodedProbe]) -> Iterator[SearchQuery]:
    """Join one-eye `probes` two at a time. A probe that shows two eyes is a query by itself."""
    pending_probes: list[EncodedProbe] = []
    has_binocular_probe = False
    for probe in probes:
        if len(probe[1]) > 1:
            yield from map(_create_unpaired_query, pending_probes)
            yield SearchQuery.from_probes([probe])
            pending_probes, has_binocular_probe = [], True
        elif pending_probes:
            yield SearchQuery.from_probes([pending_probes.pop(), probe])
        else:
            pending_probes.append(probe)
    if pending_probes and not has_binocular_probe:
        raise InvalidInputError(
            "a search with both eyes takes an even number of probes;"
            f" the last probe {get_source_name(pending_probes[0][0])!r} has no second eye"
        )
    yield from map(_create_unpaired_query, pending_probes)


def _create_unpaired_query(probe: EncodedProbe) -> SearchQuery:
    query = SearchQuery.from_probes([probe])
    error = InvalidInputError(
        "the probe shows one eye, and no one-eye probe follows it", query.name or None
    )
    return SearchQuery(query.name, [], False, query.error or error)


def _identify_queries(
    store: Store,
    gallery: GallerySession,
    queries: Sequence[SearchQuery],
    k: int,
    fast: bool,
    policy: ThresholdPolicy,
) -> list[Identification]:
    planes = np.array([template.planes for query in queries for _, template in query.eyes])
    search_count = (
        max(k, _FUSION_SHORTLIST_COUNT) if any(query.has_two_eyes for query in queries) else k
    )
    rankings, identifications = (
        iter(gallery.index.search_subjects(store, planes, search_count, fast)),
        [],
    )
    threshold = policy.get_search_threshold(gallery.profile.calibration, len(store))
    default_decision: Decision = "not compared" if len(store) else "no match"
    for query in queries:
        eye_rankings = [next(rankings) for _ in query.eyes]
        if query.has_two_eyes:
            rows_by_subject = _read_subject_rows(
                store, [hit for ranking in eye_rankings for hit in ranking]
            )
            candidates = _rank_two_eyes(store, gallery, query, rows_by_subject, k, threshold)
            candidates = [candidate for candidate in candidates if candidate.distance is not None]
        else:
            candidates = (
                _rank_single_eye(store, gallery, query, eye_rankings[0][:k], threshold)
                if eye_rankings
                else []
            )
        decision = candidates[0].decision if candidates else default_decision
        error = None if decision == "match" else query.error
        if error:
            candidates, decision = [], "not compared"
        identifications.append(Identification(query.name, candidates, decision, threshold, error))
    return identifications


def _verify_claim(
    store: Store,
    gallery: GallerySession,
    query: SearchQuery,
    subject: str,
    policy: ThresholdPolicy,
) -> Candidate:
    rows = store.read_rows_by_subject_name(subject)
    threshold = policy.get_verification_threshold(gallery.profile.calibration, len(rows))
    candidates = (
        _rank_two_eyes(store, gallery, query, [rows], 1, threshold)
        if query.has_two_eyes
        else _match_rows(store, gallery, query.eyes[0][1], rows, threshold)
    )
    side_not_enrolled = Candidate(
        subject,
        "",
        "",
        None,
        None,
        None,
        None,
        "not compared",
        REASON_MESSAGES[Reason.SIDE_NOT_ENROLLED],
        Reason.SIDE_NOT_ENROLLED,
    )
    return min(
        candidates,
        key=lambda candidate: (candidate.decision != "match", get_distance_sort_key(candidate)),
        default=side_not_enrolled,
    )


def _match_rows(
    store: Store,
    gallery: GallerySession,
    probe: Template,
    rows: Sequence[SampleRow],
    threshold: float | None,
) -> list[Candidate]:
    slots = [row.slot for row in rows]
    metadata = [probe.packed_metadata, *store.read_metadata(slots)]
    matches = gallery.gallery_matcher.match_references(
        probe.planes, store.read_planes(slots), threshold, metadata
    )
    return list(map(Candidate.of, (row.entry for row in rows), matches, strict=True))


def _rank_single_eye(
    store: Store,
    gallery: GallerySession,
    query: SearchQuery,
    hits: RankedCandidates,
    threshold: float | None,
) -> list[Candidate]:
    rows = [
        row
        for _, slot, subject_id in hits
        if (row := store.read_row(slot)) and row.subject_id == subject_id
    ]
    if len(rows) != len(hits):
        raise make_corruption_error(_INDEX_MISMATCH_MESSAGE)
    # A gallery of format 1 can hold one subject name under two ids.
    nearest_candidates: dict[str, Candidate] = {}
    for candidate in sorted(
        _match_rows(store, gallery, query.eyes[0][1], rows, threshold),
        key=get_distance_sort_key,
    ):
        nearest_candidates.setdefault(candidate.subject, candidate)
    return list(nearest_candidates.values())


def _read_subject_rows(store: Store, hits: RankedCandidates) -> list[list[SampleRow]]:
    """Return the rows of all samples of each subject in `hits`, grouped by subject name."""
    subject_ids = sorted({subject_id for _, _, subject_id in hits})
    rows = [row for subject_id in subject_ids for row in store.read_rows_by_subject_id(subject_id)]
    if not {(slot, subject_id) for _, slot, subject_id in hits} <= {
        (r.slot, r.subject_id) for r in rows
    }:
        raise make_corruption_error(_INDEX_MISMATCH_MESSAGE)
    rows_by_name: dict[str, list[SampleRow]] = {}
    for row in rows:
        rows_by_name.setdefault(row.entry.subject, []).append(row)
    return list(rows_by_name.values())


def _rank_two_eyes(
    store: Store,
    gallery: GallerySession,
    query: SearchQuery,
    rows_by_subject: Sequence[Sequence[SampleRow]],
    k: int,
    threshold: float | None,
) -> list[Candidate]:
    if not (rows := [row for subject_rows in rows_by_subject for row in subject_rows]):
        return []
    slots = [row.slot for row in rows]
    metadata = [probe.packed_metadata for _, probe in query.eyes] + store.read_metadata(slots)
    scorer = gallery.gallery_matcher.create_scorer(
        np.array([probe.planes for _, probe in query.eyes]), store.read_planes(slots), metadata
    )
    candidates: list[Candidate] = []
    for distance, decision, reason, eyes in fuse_eyes(
        scorer,
        [side for side, _ in query.eyes],
        [[row.entry.eye for row in subject_rows] for subject_rows in rows_by_subject],
        threshold,
        gallery.profile.calibration,
        k,
    ):
        eye_candidates = tuple(
            Candidate.of(rows[row_index].entry, match) for row_index, match in eyes
        )
        fused_candidate = replace(
            eye_candidates[0],
            distance=distance,
            decision=decision,
            reason=REASON_MESSAGES.get(reason),
            reason_code=reason,
        )
        candidates.append(FusedCandidate(**vars(fused_candidate), eyes=eye_candidates))
    return candidates


def identify_probes(
    context: GalleryContext,
    probes: Iterable[Source],
    group_probes: ProbeGrouper,
    k: int,
    fast: bool,
    policy: ThresholdPolicy,
) -> list[Identification]:
    """Encode `probes`, group them into queries, and return the best `k` subjects of each."""
    if _is_single_source(probes):
        raise InvalidInputError(
            f"`probes` must be an iterable of sources, got one {type(probes).__name__}"
        )
    session = context.open_session()
    k = limits.validate_integer("`k`", k, limits.MAX_CANDIDATE_COUNT)
    probe_count = len(probes) if isinstance(probes, Sized) else 0
    sources, sources_to_encode = tee(probes)
    eyes = context.pipeline.encode_all_eyes(sources_to_encode, context.workers, session.profile)
    queries = group_probes(
        track_progress(zip(sources, eyes, strict=True), probe_count, "Searching")
    )
    results: list[Identification] = []

    def search_batch(
        batch: Sequence[SearchQuery], store: Store
    ) -> tuple[list[Identification], int]:
        return _identify_queries(store, session, batch, k, fast, policy), len(store)

    for batch in batched(queries, _QUERIES_PER_TRANSACTION, strict=False):
        batch_results, sample_count = session.run_read_transaction(partial(search_batch, batch))
        results += batch_results
    if search_count := sum(not result.error for result in results):
        estimate_false_matches(
            session.profile.calibration, results[-1].threshold, search_count * sample_count
        )
    return results


def verify_subject(
    context: GalleryContext, probes: Sequence[Source], subject: str, policy: ThresholdPolicy
) -> Candidate:
    """Compare `probes` with the samples of `subject`.

    If one eye fails to encode, its error is raised unless the other eye matches.
    """
    session = context.open_session()
    subject = normalize_subject_name(subject)
    query = SearchQuery.from_probes(
        [(probe, context.pipeline.encode_eyes(probe, session.profile)) for probe in probes]
    )
    if query.error and not query.eyes:
        raise query.error
    candidate = session.run_read_transaction(
        lambda store: _verify_claim(store, session, query, subject, policy)
    )
    if query.error and candidate.decision != "match":
        raise query.error
    return candidate


def _is_single_source(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim < 3 or (value.ndim == 3 and value.shape[2] <= 4)
    return isinstance(value, str | bytes | bytearray | memoryview) or not isinstance(
        value, Iterable
    )
