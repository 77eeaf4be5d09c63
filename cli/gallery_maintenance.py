"""The subcommands of `gallery` that list, erase, verify, copy and move samples."""

from dataclasses import asdict
from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import exit_codes, options, output
from osiriskit.errors import format_count
lazy from osiriskit import Pipeline
lazy from osiriskit.cli import streaming
lazy from osiriskit.datasets import Dataset
lazy from osiriskit.gallery import Change, Contents, Gallery
lazy from osiriskit.gallery.maintenance.restore import restore_backup
lazy from osiriskit.gallery.storage.database import Database
lazy from osiriskit.gallery.storage.page import SAMPLE_COLUMN_NAMES, format_timestamp
lazy from osiriskit.io.text.columns import Column

_group = options.Group()
COMMANDS = _group.commands
_backup_argument = click.argument("backup_path", metavar="FILE", type=options.PATH)


def _print_summary(values: dict[str, int], text: str, as_json: bool) -> None:
    if as_json:
        output.print_json(values)
    else:
        output.print_result(text)


def _print_contents(prefix: str, contents: Contents, as_json: bool) -> None:
    text = (
        f"{prefix} {format_count(contents.samples, 'sample')}"
        f" of {format_count(contents.subjects, 'subject')}."
    )
    _print_summary(asdict(contents), text, as_json)


@_group.command("list")
@options.gallery
@click.argument("subject", required=False)
@options.print_options
def list_samples(path: Path, subject: str | None, as_json: bool) -> None:
    """List every sample, or one subject's, with its id, date and quality."""
    with Gallery(path) as gallery:
        streaming.print_pages(
            SAMPLE_COLUMN_NAMES, (page.to_columns() for page in gallery.pages(subject)), as_json
        )


@_group.command("remove")
@options.gallery
@click.argument("subjects", nargs=-1)
@click.option(
    "--sample",
    "sample_ids",
    metavar="ID",
    type=options.COUNT,
    multiple=True,
    help="Erase only this sample. May be repeated.",
)
@options.print_options
def remove_samples(
    path: Path, subjects: tuple[str, ...], sample_ids: tuple[int, ...], as_json: bool
) -> None:
    """Erase subjects or single samples, overwriting their bytes with zeros."""
    if bool(subjects) == bool(sample_ids):
        raise click.UsageError("pass either SUBJECTS or --sample ID, but not both")
    with Gallery(path) as gallery:
        sample_count = (
            gallery.remove_samples(*sample_ids) if sample_ids else gallery.remove(*subjects)
        )
    _print_summary(
        {"erased": sample_count}, f"Erased {format_count(sample_count, 'sample')}.", as_json
    )


@_group.command("log")
@options.gallery
@options.print_options
def print_change_log(path: Path, as_json: bool) -> None:
    """List every change with its time. The log holds no subject names."""
    with Gallery(path) as gallery:
        changes = gallery.log()
    rows = [
        (format_timestamp(time.timestamp()), action, sample_count)
        for time, action, sample_count in changes
    ]
    pages = [list(map(Column, zip(*rows, strict=True)))] if rows else []
    streaming.print_pages(Change._fields, pages, as_json)


@_group.command("check")
@options.gallery
@options.print_options
def check_gallery(path: Path, as_json: bool) -> None:
    """Verify every checksum, and the consistency of all tables."""
    with Gallery(path) as gallery:
        _print_contents("No damage in", gallery.check(), as_json)


@_group.command("backup")
@options.gallery
@_backup_argument
@options.combine_options(options.force, options.print_options)
def back_up_gallery(path: Path, backup_path: Path, force: bool, as_json: bool) -> None:
    """Copy the gallery to FILE and verify the copy. Concurrent writes are allowed."""
    with Gallery(path) as gallery:
        _print_contents("Backed up", gallery.backup(backup_path, force=force), as_json)


@_group.command("restore")
@options.gallery
@_backup_argument
@click.option("--force", is_flag=True, help="Also discard samples that the backup lacks.")
@click.option(
    "--include-erased", is_flag=True, help="Also restore subjects erased after the backup."
)
@options.print_options
def restore_gallery(
    path: Path, backup_path: Path, force: bool, include_erased: bool, as_json: bool
) -> None:
    """Verify the backup FILE, and replace the gallery with it."""
    # `Gallery` would refuse a file whose header is corrupt.
    contents = restore_backup(Database(path), backup_path, force, include_erased)
    _print_contents("Restored", contents, as_json)


@_group.command("export")
@options.gallery
@options.combine_options(
    options.make_output_option("Output directory of the dataset."),
    options.force,
    options.print_options,
)
def export_gallery(path: Path, output_path: Path, force: bool, as_json: bool) -> None:
    """Write the templates as a dataset."""
    with Gallery(path) as gallery:
        sample_count = gallery.export(output_path, force=force)
    _print_summary(
        {"exported": sample_count}, f"Exported {format_count(sample_count, 'template')}.", as_json
    )


@_group.command("reencode")
@options.gallery
@click.argument("dataset", type=options.PATH)
@options.combine_options(
    options.make_output_option("Path of the new gallery."),
    options.pattern,
    options.make_encoding_options(),
)
@options.combine_options(options.force, options.jobs, options.print_options)
def reencode_gallery(
    path: Path,
    dataset: Path,
    output_path: Path,
    pattern: str | None,
    force: bool,
    jobs: int | None,
    as_json: bool,
    **settings: Unpack[options.EncodingOptions],
) -> int:
    """Build a new gallery from the samples' images, and list the samples without one.

    Without --profile, the new gallery uses the profile with which the old one encodes probes.
    """
    with options.create_workers(jobs) as workers, Gallery(path, workers=workers) as gallery:
        images = Dataset.load(dataset, pattern, videos=True)
        result = gallery.reencode(images, output_path, Pipeline(**settings), force=force)
    headings = "subject", "eye", "sample", "id", "reason"
    rows = [
        (*record, record.id, output.replace_parameters_with_flags(reason))
        for record, reason in result.missing
    ]
    if as_json:
        missing = [dict(zip(headings, row, strict=True)) for row in rows]
        output.print_json(vars(result) | {"missing": missing})
    elif rows:
        output.print_table(headings, rows)
    output.logger.info(
        "%s encoded and %d missing; %s with none left.",
        format_count(result.reencoded, "sample"),
        len(rows),
        format_count(len(result.lost_subjects), "subject"),
    )
    return exit_codes.INCOMPLETE if rows else exit_codes.SUCCESS
