"""Evaluate a segmenter against ground-truth masks."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets.masks import find_masks, validate_iris_class
from osiriskit.errors import (
    IrisError,
    NoEyeError,
    call_catching_errors,
    error_context,
    make_batch_error,
)
from osiriskit.evaluation.metrics.bootstrap import Metrics
from osiriskit.io.files import FilePath
from osiriskit.io.images.codecs import encode_image, read_image
from osiriskit.io.masks import IrisClass, MaskClassError, read_iris_mask
from osiriskit.io.outputs.reservation import InputFiles, OutputWriter
from osiriskit.io.text.tables import format_csv_row, format_csv_table
from osiriskit.pipeline import Pipeline
from osiriskit.plotting.overlays import draw_mask_errors

_WORST_IMAGE_COUNT = 12
_TILE_COLUMN_COUNT = 4
_LABEL_HEIGHT_PX = 24


class MaskScore(NamedTuple):
    """The metrics of one image. `e1` and `e2` are the error rates of NICE.I."""

    path: str
    iou: float
    e1: float
    e2: float
    failure: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class SegmenterEvaluation:
    """The result of `evaluate_segmenter`.

    Attributes
    ----------
    scores : sequence of MaskScore
        One for each readable image, in ascending order of IoU.
    failures : sequence of IrisError
        The errors of unreadable images and masks, and of images in which no iris was detected.
    """

    scores: Sequence[MaskScore]
    failures: Sequence[IrisError]
    masks: dict[Path, Path]
    pipeline: Pipeline
    inputs: InputFiles = field(default_factory=InputFiles)
    iris_class: IrisClass | None = None

    def __repr__(self) -> str:
        return "<SegmenterEvaluation of {images:,} images: IoU {iou:.4f}>".format(**self.metrics())

    def metrics(self) -> Metrics:
        """Return the content of metrics.json: the means over the images, and the worst cases."""
        iou, e1, e2 = np.array([score[1:4] for score in self.scores]).T
        return {
            "iou": float(iou.mean()),
            "e1": float(e1.mean()),
            "e2": float(e2.mean()),
            "median_iou": float(np.median(iou)),
            "images": len(self.scores),
            "failed": len(self.failures),
            "worst": [score._asdict() for score in self.scores[:_WORST_IMAGE_COUNT]],
            "version": version("osiriskit"),
        }

    def save(self, folder: FilePath, *, force: bool = False) -> None:
        """Write metrics.json, per-image metrics as images.csv, and the worst cases as worst.png.

        Parameters
        ----------
        folder : path
            The output directory.
        force : bool
            Also replace files that no earlier evaluation wrote. An input is never replaced.
        """
        directory = Path(folder)
        outputs = reserve_report_files(directory, self.inputs, force=force)
        outputs.write_file(directory / "metrics.json", json.dumps(self.metrics(), indent=1) + "\n")
        outputs.write_file(
            directory / "images.csv", format_csv_table(MaskScore._fields, self.scores)
        )
        outputs.write_file(
            directory / "worst.png", encode_image(self._draw_worst_cases(), ".png"), private=True
        )

    def _draw_worst_cases(self) -> Array:
        tiles = []
        for rank, score in enumerate(self.scores[:_WORST_IMAGE_COUNT], 1):
            paths = Path(score.path), self.masks[Path(score.path)]
            tile = draw_mask_errors(*_segment_image(paths, self.pipeline, self.iris_class)[:3])
            label = np.zeros_like(tile[:_LABEL_HEIGHT_PX])
            cv2.putText(
                label,
                f"{rank}: IoU {score.iou:.3f}",
                (6, 18),
                0,
                0.5,
                (255, 255, 255),
                1,
                cv2.LINE_AA,
            )
            tiles.append(np.vstack([label, tile]))
        tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % _TILE_COLUMN_COUNT)
        return np.vstack(
            [np.hstack(row) for row in batched(tiles, _TILE_COLUMN_COUNT, strict=True)]
        )


def evaluate_segmenter(
    images: FilePath,
    masks: FilePath,
    pipeline: Pipeline | None = None,
    *,
    iris_class: IrisClass | None = None,
    workers: Workers | None = None,
) -> SegmenterEvaluation:
    """Compare a segmenter's masks with ground-truth masks.

    Parameters
    ----------
    images : path
        A directory of eye images. An image in which no iris is detected gets an empty mask.
    masks : path
        A directory of masks, white on visible iris. Each has its image's name, with or without
        `_mask`. Images without a mask are skipped and counted.
    pipeline : Pipeline, optional
        Its `segmenter` or `contours` are evaluated. The default is the bundled segmenter.
    iris_class : int or str, optional
        For masks with several classes, the iris's pixel value: a gray level such as 2, or a color
        such as `"#00ff00"`. Without it, such masks are an error that lists their classes.
    workers : Workers, optional
        Local threads or processes. The default is a thread for each core.

    Returns
    -------
    SegmenterEvaluation

    Examples
    --------
    >>> from osiriskit.io.images.codecs import write_image
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> eye = render_eye(Identity.from_seed(1))
    >>> write_image("eyes/a.png", eye.image)
    >>> write_image("masks/a.png", eye.truth.mask)
    >>> evaluate_segmenter("eyes", "masks").metrics()["iou"] > 0.8
    True
    """
    pipeline = pipeline or Pipeline()
    mask_paths = find_masks(Path(images), Path(masks), allow_missing=True)
    validate_iris_class(iris_class, mask_paths.values())
    with nullcontext(workers) if workers else Workers() as active_workers:
        results = list(
            track_progress(
                active_workers.executor.map_batched(
                    partial(_score_image, iris_class=iris_class), mask_paths.items(), pipeline
                ),
                len(mask_paths),
                "Segmenting",
            )
        )
    failures = [failure for _, failure in results if failure]
    if not (
        scores := sorted((score for score, _ in results if score), key=lambda score: score.iou)
    ):
        raise make_batch_error(failures)
    inputs = InputFiles(pipeline.source_settings.iter_input_files(mask_paths), mask_paths.values())
    return SegmenterEvaluation(scores, failures, mask_paths, pipeline, inputs, iris_class)


def reserve_report_files(
    directory: Path, inputs: InputFiles | None = None, *, force: bool
) -> OutputWriter:
    """Reserve the files of `SegmenterEvaluation.save` in `directory`, and return their writer."""
    outputs = OutputWriter("segmenter evaluate", inputs, force=force)
    outputs.reserve_path(directory / "metrics.json", signature='{\n "iou": ')
    outputs.reserve_path(directory / "images.csv", signature=format_csv_row(MaskScore._fields))
    outputs.reserve_path(directory / "worst.png")
    return outputs


def compute_mask_metrics(predicted_mask: Array, true_mask: Array) -> tuple[float, float, float]:
    """Return the IoU, E1 and E2 of `predicted_mask` against `true_mask`.

    E1 is the fraction of pixels that differ. E2 is the mean of the false positive rate and the
    false negative rate.
    """
    intersection_count, predicted_count, iris_count = (
        int(np.count_nonzero(mask))
        for mask in (predicted_mask & true_mask, predicted_mask, true_mask)
    )
    false_positive_count = predicted_count - intersection_count
    false_negative_count = iris_count - intersection_count
    union_count = iris_count + false_positive_count
    return (
        intersection_count / union_count if union_count else 1.0,
        (false_positive_count + false_negative_count) / true_mask.size,
        (
            false_positive_count / max(true_mask.size - iris_count, 1)
            + false_negative_count / max(iris_count, 1)
        )
        / 2,
    )


def _score_image(
    paths: tuple[Path, Path], pipeline: Pipeline, iris_class: IrisClass | None
) -> tuple[MaskScore | None, IrisError | None]:
    """Return the score and the error for the image and the mask at `paths`; either may be None."""
    result = call_catching_errors(_segment_image, paths, pipeline, iris_class)
    if isinstance(result, MaskClassError):
        raise result
    if isinstance(result, IrisError):
        return None, result
    _, predicted_mask, true_mask, failure = result
    return MaskScore(
        str(paths[0]),
        *compute_mask_metrics(predicted_mask, true_mask),
        failure.reason if failure else None,
    ), failure


def _segment_image(
    paths: tuple[Path, Path], pipeline: Pipeline, iris_class: IrisClass | None
) -> tuple[Array, Array, Array, IrisError | None]:
    """Return the image, its predicted mask, its ground-truth mask, and any `NoEyeError`."""
    image_path, mask_path = paths
    with error_context(image_path):
        result = call_catching_errors(pipeline.segment, image_path)
        if isinstance(result, IrisError) and not isinstance(result, NoEyeError):
            raise result
        image = read_image(image_path) if isinstance(result, IrisError) else result[0]
        true_mask = read_iris_mask(mask_path, image.shape, iris_class)
    if isinstance(result, IrisError):
        return image, np.zeros_like(true_mask), true_mask, result
    return image, result[1].mask, true_mask, None
