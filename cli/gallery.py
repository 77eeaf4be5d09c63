"""The subcommands of `gallery` that enroll, identify, verify, deduplicate and merge."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, astuple
from itertools import cycle
from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import exit_codes, gallery_maintenance, options, output
from osiriskit.errors import InvalidInputError, IrisError, format_count, reject_unused_options
lazy from osiriskit.datasets.inputs import (
    collect_samples,
    load_labeled_samples,
    validate_pair_subjects,
)
lazy from osiriskit.gallery import Enrolment, Gallery
lazy from osiriskit.gallery.maintenance.merge import MergeRefusedError
lazy from osiriskit.gallery.maintenance.output_files import reject_source_file
lazy from osiriskit.gallery.results import PAIR_COLUMNS, Candidate, Receipt
lazy from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
lazy from osiriskit.io.text.tables import format_csv_row, format_csv_table
lazy from osiriskit.sources.loading import get_source_name, get_source_side
lazy from osiriskit.sources.types import Eye, Source

_left_first_option = click.option(
    "--left-first", is_flag=True, help="Treat the first probe of each pair as the left eye."
)
_allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="CHECK",
    help="Override one check: low_quality, duplicate, possible_duplicate, subject_mismatch,"
    " unverified_side or side_conflict. Repeatable.",
)
_CANDIDATE_COLUMNS = [
    "subject",
    "eye",
    "sample",
    "distance",
    "hamming",
    "degrees",
    "bits",
    "decision",
]


@click.group("gallery", cls=options.Group, commands=gallery_maintenance.COMMANDS)
def run_gallery_command() -> None:
    """Enroll, identify, deduplicate and back up irises in one SQLite file."""


def _collect_probes(paths: Iterable[Path], both_eyes: bool, left_first: bool) -> Sequence[Source]:
    """Return the sources in `paths`. With `both_eyes`, each pair must be of one subject."""
    if not both_eyes:
        reject_unused_options("without `both_eyes`", left_first=left_first)
    samples = [sample for path in paths for sample in collect_samples([path])]
    if both_eyes and (left_first or all(sample.eye for sample in samples)):
        validate_pair_subjects(samples)
    probes = [sample.source for sample in samples]
    return _assign_alternating_sides(probes) if left_first else probes


def _assign_alternating_sides(probes: Sequence[Source]) -> list[Source]:
    """Label `probes` as left and right eyes in turn. Raise if one already has the other side."""
    for probe, side in zip(probes, cycle("LR")):
        if (manifest_side := get_source_side(probe)) not in ("", side):
            raise InvalidInputError(
                f"`left_first` implies side {side}, which contradicts its manifest's side"
                f" {manifest_side}",
                get_source_name(probe),
            )
    return list(map(Eye, probes, cycle("LR")))


def _format_candidate_row(candidate: Candidate) -> tuple[object, ...]:
    return astuple(candidate)[: len(_CANDIDATE_COLUMNS)]


def _raise_usage_error(errors: Sequence[IrisError]) -> None:
    """Raise the error of a call with a single input, if it is a usage error."""
    if errors and exit_codes.get_error_exit_code(errors[0]) == exit_codes.USAGE_ERROR:
        raise errors[0]


@contextmanager
def _open_gallery(
    path: Path,
    jobs: int | None,
    scheduler: str | None,
    probes: Sequence[Source],
    settings: options.EncodingOptions,
) -> Iterator[Gallery]:
    with (
        options.create_workers(jobs, scheduler) as workers,
        Gallery(path, workers=workers, **settings) as gallery,
    ):
        gallery.pipeline.source_settings.require_images(probes)
        yield gallery


@run_gallery_command.command("enroll")
@options.gallery
@click.argument("sources", nargs=-1, required=True, type=options.PATH, metavar="DATASET...")
@click.option("--subject", help="Enroll these images, templates or directories as this subject.")
@click.option(
    "--eye", default="", metavar="left|right", help="The side of the inputs. Requires --subject."
)
@click.option(
    "--best", type=options.COUNT, metavar="N", help="Store only each eye's N best frames."
)
@click.option(
    "--correct-side",
    is_flag=True,
    help="Relabel a stored sample that is passed with the other side.",
)
@_allow_option
@options.enrolling
@options.combine_options(
    options.pattern,
    options.search_options,
    options.make_encoding_options(),
    options.jobs,
    options.print_options,
)
def run_enroll_command(
    path: Path,
    sources: tuple[Path, ...],
    subject: str | None,
    eye: str,
    pattern: str | None,
    best: int | None,
    correct_side: bool,
    allow: tuple[str, ...],
    bulk: bool,
    force: bool,
    fpir: float | None,
    threshold: float | None,
    as_json: bool,
    jobs: int | None,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """Enroll a dataset. The gallery is created if it does not exist.

    A line is printed for each sample after it is committed. Images that `osiriskit check` finds
    unusable are refused, with its advice. If a sample fails an identity check, no sample of its
    subject is stored.
    """

    def print_receipts(receipts: Sequence[Receipt]) -> None:
        lines = (
            " ".join(filter(None, (status, *entry)))
            for entry, status, error in receipts
            if not error
        )
        if text := "\n".join(map(output.escape_unprintable, lines)):
            output.print_result(text)

    samples = [
        (sample.path, sample.subject, sample.eye)
        for sample in load_labeled_samples(sources, subject, eye, pattern, videos=bool(best))
    ]
    with _open_gallery(path, jobs, None, [source for source, _, _ in samples], settings) as gallery:
        result = gallery.enroll_all(
            samples,
            best=best,
            bulk=bulk,
            allow=allow,
            correct_side=correct_side,
            force=force,
            fpir=fpir,
            threshold=threshold,
            acknowledge=None if as_json else print_receipts,
        )
    if as_json:
        output.print_enrollment_json(result)
    corrected_text = f", {result.corrected} with a corrected side" if result.corrected else ""
    output.logger.info(
        "%d enrolled, %d unchanged%s, %d refused",
        result.enrolled,
        result.unchanged,
        corrected_text,
        len(result.refused),
    )
    if subject and len(samples) == 1:
        _raise_usage_error(result.refused)
    return output.print_failures(result.refused)


@run_gallery_command.command("identify")
@options.gallery
@click.argument("probes", nargs=-1, required=True, type=options.PATH)
@click.option(
    "-k",
    "--top",
    "k",
    type=options.COUNT,
    default=5,
    show_default=True,
    help="The number of candidates to list.",
)
@click.option(
    "--both-eyes",
    is_flag=True,
    help="Treat each pair of one-eye probes as one person, and fuse their scores.",
)
@_left_first_option
@click.option("--fast", is_flag=True, help="Filter by short codes before the full comparison.")
@options.combine_options(
    options.search_options, options.make_encoding_options(), options.workers, options.print_options
)
def run_identify_command(
    path: Path,
    probes: tuple[Path, ...],
    k: int,
    both_eyes: bool,
    left_first: bool,
    fast: bool,
    fpir: float | None,
    threshold: float | None,
    as_json: bool,
    jobs: int | None,
    scheduler: str | None,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """List the best-matching subjects for images, templates, directories or manifests."""
    sources = _collect_probes(probes, both_eyes, left_first)
    with _open_gallery(path, jobs, scheduler, sources, settings) as gallery:
        results = gallery.identify_all(
            sources, k, together=both_eyes, fast=fast, fpir=fpir, threshold=threshold
        )
    failures = [result.error for result in results if result.error]
    if len(results) == 1:
        _raise_usage_error(failures)
    if as_json:
        output.print_json([result.to_dict() for result in results])
    else:
        empty_cells = (None,) * (len(_CANDIDATE_COLUMNS) - 1)
        rows = (
            (result.probe, *row)
            for result in results
            for row in [*map(_format_candidate_row, result.candidates)]
            or [(*empty_cells, result.decision)]
        )
        output.print_table(["probe", *_CANDIDATE_COLUMNS], rows)
        for result in results:
            if result.reason:
                output.explain_undecided(result.decision, result.reason, result.probe)
    return output.print_failures(failures) or max(
        exit_codes.get_decision_exit_code(result.decision) for result in results
    )


@run_gallery_command.command("verify")
@options.gallery
@click.argument("claim", nargs=-1, required=True, metavar="SUBJECT PROBE [OTHER_EYE]")
@click.option("--subject", help="The claimed subject, instead of the SUBJECT argument.")
@click.option("--both-eyes", is_flag=True, help="Require exactly two probes.")
@_left_first_option
@options.combine_options(
    options.verification_options,
    options.make_encoding_options(),
    options.jobs,
    options.print_options,
)
def run_verify_command(
    path: Path,
    claim: tuple[str, ...],
    subject: str | None,
    both_eyes: bool,
    left_first: bool,
    fmr: float | None,
    threshold: float | None,
    as_json: bool,
    jobs: int | None,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """Compare one eye, or both eyes of a person, with one subject's samples."""
    claimed_subject, *probe_paths = (subject, *claim) if subject else claim
    if len(probe_paths) not in ((2,) if both_eyes or left_first else (1, 2)):
        expected_count = "2 probes" if both_eyes or left_first else "1 or 2 probes"
        raise click.UsageError(
            f"expected SUBJECT and {expected_count}, got {format_count(len(probe_paths), 'probe')}"
        )
    probes: Sequence[Source] = _assign_alternating_sides(probe_paths) if left_first else probe_paths
    with _open_gallery(path, jobs, None, probes, settings) as gallery:
        candidate = gallery.verify(
            probes[0], claimed_subject, *probes[1:], fmr=fmr, threshold=threshold
        )
    if as_json:
        output.print_json({"probe": " + ".join(probe_paths), **asdict(candidate)})
    else:
        output.print_table(_CANDIDATE_COLUMNS, [_format_candidate_row(candidate)])
        output.explain_undecided(candidate.decision, candidate.reason)
        if candidate.decision == "not compared":
            output.logger.info("Not compared: %s.", candidate.reason)
    return exit_codes.get_decision_exit_code(candidate.decision)


@run_gallery_command.command("dedupe")
@options.gallery
@options.make_output_option("Also write the pairs to this CSV file.", required=False)
@click.option("--profile", metavar="FILE", help="Use the thresholds of this profile file.")
@click.option("--exact", is_flag=True, help="Compare every pair in full. This is the default.")
@click.option("--fast", is_flag=True, help="Filter by short codes first, which can miss a pair.")
@options.combine_options(
    options.search_options, options.force, options.workers, options.print_options
)
def run_dedupe_command(
    path: Path,
    output_path: Path | None,
    profile: str | None,
    exact: bool,
    fast: bool,
    fpir: float | None,
    threshold: float | None,
    force: bool,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> int:
    """List the pairs of subjects that match, and the samples that could not be compared."""
    if exact and fast:
        raise click.UsageError("--exact and --fast are mutually exclusive, but both were passed")
    with (
        options.create_workers(jobs, scheduler) as workers,
        Gallery(path, profile, workers=workers) as gallery,
    ):
        writer = OutputWriter("gallery dedupe", InputFiles([profile]), force=force)
        if not output_path:
            reject_unused_options("without `output`", force=force)
        else:
            reject_source_file(gallery.files, output_path)
            writer.reserve_path(output_path, signature=format_csv_row(PAIR_COLUMNS))
        duplicates = gallery.dedupe(fpir=fpir, threshold=threshold, exact=not fast)
    rows = [
        pair.to_row()
        for pair in (*duplicates.pairs, *duplicates.undecided, *duplicates.not_compared)
    ]
    if output_path:
        writer.write_file(output_path, format_csv_table(PAIR_COLUMNS, rows), private=True)
    if as_json:
        output.print_json(duplicates.to_dict())
    else:
        output.print_table(PAIR_COLUMNS, rows)
    output.logger.info(
        "Pairs of subjects: %d matching, %d undecided. Pairs of samples not compared: %d.",
        len(duplicates.pairs),
        len(duplicates.undecided),
        duplicates.not_compared_count,
    )
    return (
        exit_codes.INCOMPLETE
        if duplicates.not_compared_count or duplicates.undecided
        else exit_codes.SUCCESS
    )


@run_gallery_command.command("merge")
@options.gallery
@click.argument("other", type=options.PATH)
@click.option("--prefix", default="", help="Prepend this to each subject name of OTHER.")
@click.option(
    "--include-erased", is_flag=True, help="Also merge subjects who were erased from GALLERY."
)
@_allow_option
@options.enrolling
@options.combine_options(options.search_options, options.jobs, options.print_options)
def run_merge_command(
    path: Path,
    other: Path,
    prefix: str,
    include_erased: bool,
    allow: tuple[str, ...],
    bulk: bool,
    force: bool,
    fpir: float | None,
    threshold: float | None,
    jobs: int | None,
    as_json: bool,
) -> int:
    """Enroll every sample of the gallery OTHER, or none if any is refused."""
    with options.create_workers(jobs) as workers, Gallery(path, workers=workers) as gallery:
        try:
            result = gallery.merge(
                other,
                prefix=prefix,
                include_erased=include_erased,
                bulk=bulk,
                allow=allow,
                force=force,
                fpir=fpir,
                threshold=threshold,
            )
        except MergeRefusedError as error:
            result = Enrolment(refused=error.refused)
    exit_code = output.print_failures(result.refused)
    if as_json:
        output.print_enrollment_json(result)
    elif result.refused:
        output.print_result("Nothing was merged.")
    else:
        corrected_text = f", {result.corrected:,} with a corrected side" if result.corrected else ""
        output.print_result(
            f"Merged {format_count(result.enrolled, 'sample')};"
            f" {result.unchanged:,} unchanged{corrected_text}."
        )
    return exit_code
