"""Report every stage of one image, as metrics and as a summary image."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.capture.assessment import Assessment, assess_image
from osiriskit.errors import error_context
from osiriskit.pipeline import Pipeline
from osiriskit.plotting.overlays import draw_overlay, tint_mask
from osiriskit.quality.measures import Quality, measure_quality
from osiriskit.sources.loading import get_source_name
from osiriskit.sources.types import EyeResult, Source

_SUMMARY_WIDTH_PX = 768


@dataclass(frozen=True, eq=False)
class Inspection:
    eye: EyeResult
    quality: Quality
    assessment: Assessment

    def get_metrics(self) -> dict[str, float]:
        _, segmentation, _, _ = self.eye.get_stages()
        circles = {"pupil": segmentation.pupil.circle, "iris": segmentation.iris.circle}
        return {
            f"{part}_{name}": round(value, 2)
            for part, circle in circles.items()
            for name, value in circle._asdict().items()
        } | self.quality._asdict()

    def to_dict(self) -> dict[str, object]:
        """Return the metrics, the assessment and the names of the failing measures."""
        return {
            **self.get_metrics(),
            **self.assessment._asdict(),
            "failing": list(self.quality.failing()),
        }

    def to_table_rows(self) -> list[tuple[str, object, str]]:
        """Return a row for each metric and for the score, with a remark if it fails."""
        remarks = {name: f"fails: {limit}" for name, limit in self.quality.failing().items()}
        score, usable, advice = self.assessment
        verdict = ("usable" if usable else "unusable") + (f": {advice}" if advice else "")
        return [
            *[(name, value, remarks.get(name, "")) for name, value in self.get_metrics().items()],
            ("score", score, verdict),
        ]

    def render_summary_image(self) -> Array:
        """Return one RGB image of the contours, mask, quality measures, strip and code."""
        score, usable, advice = self.assessment
        image, segmentation, strip, template = self.eye.get_stages()
        measures = [
            *(
                f"{name.replace('_', ' ')}: {value:g}"
                for name, value in self.quality._asdict().items()
            ),
            "",
            f"score: {score:g}, {'usable' if usable else 'unusable'}",
        ]
        failing_flags = [name in self.quality.failing() for name in Quality._fields] + [
            False,
            not usable,
        ]
        causes = [line for cause in advice.split("; ") for line in textwrap.wrap(cause, 84)]
        overlay = draw_overlay(image, segmentation, (400, 512))
        bits, width = template.code, strip.image.shape[1]
        is_masked = np.broadcast_to(~template.mask, bits.shape).reshape(-1, width)
        code = np.where(is_masked, np.uint8(128), bits.reshape(-1, width) * np.uint8(255))
        return np.vstack(
            [
                np.hstack(
                    [overlay, _render_text(measures, (400, _SUMMARY_WIDTH_PX - 512), failing_flags)]
                ),
                _render_text(causes, (26 * len(causes), _SUMMARY_WIDTH_PX), [True] * len(causes)),
                _render_text(
                    ["Strip, from the pupil down; red is masked"], (30, _SUMMARY_WIDTH_PX)
                ),
                _resize_to_summary_width(tint_mask(strip.image, ~strip.mask), 128),
                _render_text(["Code: the sampled rows of each kernel"], (30, _SUMMARY_WIDTH_PX)),
                _resize_to_summary_width(
                    tint_mask(code, is_masked), int(np.clip(len(code), 144, 512))
                ),
            ]
        )


def inspect_source(source: Source, pipeline: Pipeline) -> Inspection:
    with error_context(get_source_name(source)):
        (eye,) = pipeline.process(source, single_eye=True)
        stages = eye.get_stages()
        return Inspection(eye, measure_quality(*stages[:2]), assess_image(*stages))


def _render_text(
    lines: list[str], shape: tuple[int, int], failing_flags: Sequence[bool] = ()
) -> Array:
    panel = np.full((*shape, 3), 255, np.uint8)
    for index, (line, is_failing) in enumerate(zip_longest(lines, failing_flags)):
        origin, color = (8, 20 + 26 * index), (200 if is_failing else 0, 0, 0)
        cv2.putText(panel, line, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, color, 1, cv2.LINE_AA)
    return panel


def _resize_to_summary_width(image: Array, height: int) -> Array:
    return cv2.resize(image, (_SUMMARY_WIDTH_PX, height), interpolation=cv2.INTER_NEAREST)
