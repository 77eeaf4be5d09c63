"""Render the self-contained HTML report, and the tables alone for a notebook."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from osiriskit.errors import IrisError, call_catching_errors
from osiriskit.evaluation.metrics.verification import to_score
from osiriskit.evaluation.runs.run import Run
from osiriskit.io.images.codecs import encode_image

_MAX_LISTED_COUNT = 200
_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)


def render_template(template_name: str, **context: object) -> str:
    """Render the Jinja template `template_name`, in this module's directory, with `context`."""
    return _ENVIRONMENT.get_template(template_name).render(
        **context, max_listed_count=_MAX_LISTED_COUNT, to_score=to_score, to_data_url=_to_data_url
    )


def render_worst_pair_images(runs: Sequence[Run]) -> dict[tuple[str, str], bytes]:
    """Return a JPEG of each image in the worst pairs of `runs`, by run name and sample name."""
    return {
        (run.name, sample.name): encode_image(image, ".jpg")
        for run in runs
        if run.render_sample
        for pairs in run.worst_pairs.values()
        for pair in pairs
        for sample in pair[:2]
        if not isinstance(
            image := call_catching_errors(run.render_sample, sample.source), IrisError
        )
    }


def _to_data_url(data: bytes, image_subtype: str) -> str:
    return f"data:image/{image_subtype};base64,{base64.b64encode(data).decode()}"
