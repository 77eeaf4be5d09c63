from pathlib import Path
from typing import Unpack

import click

from osiriskit.cli import options, output
from osiriskit.errors import error_context, reject_unused_options
lazy from osiriskit.io.images.codecs import encode_image
lazy from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
lazy from osiriskit.pipeline import Pipeline
lazy from osiriskit.workflows.inspection import inspect_source


@click.command("inspect", cls=options.Command)
@click.argument("image", type=options.PATH)
@options.make_output_option("The summary image to write.", required=False)
@options.combine_options(
    options.eye, options.make_encoding_options(), options.force, options.as_json, options.quiet
)
def run_inspect_command(
    image: Path,
    output_path: Path | None,
    eye: str | None,
    force: bool,
    as_json: bool,
    **settings: Unpack[options.EncodingOptions],
) -> None:
    """Show an image's contours, mask, strip, code and quality, and mark failing measures."""
    if not output_path:
        reject_unused_options("without `output`", force=force)
    pipeline = Pipeline(**settings)
    inspection = inspect_source(pipeline.source_settings.select_eye([image], eye)[0], pipeline)
    if output_path:
        with error_context(output_path):
            image_bytes = encode_image(inspection.render_summary_image(), output_path.suffix)
        outputs = OutputWriter(
            "inspect", InputFiles(pipeline.source_settings.iter_input_files([image])), force=force
        )
        outputs.write_file(output_path, image_bytes, private=True)
    if as_json:
        output.print_json(inspection.to_dict())
    else:
        output.print_table(["measure", "value", ""], inspection.to_table_rows())
