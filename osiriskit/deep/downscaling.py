"""Simulate a low-resolution sensor by downscaling images before segmentation."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from osiriskit._compute.progress import track_progress
from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.datasets import Dataset
from osiriskit.deep.preparation import Preprocessing
from osiriskit.errors import InvalidInputError, IrisError, call_catching_errors
from osiriskit.geometry import Circle, downscale_image
from osiriskit.pipeline import Pipeline
from osiriskit.segmentation.fine_pass import MIN_IRIS_RADIUS_PX
from osiriskit.sources.loading import map_sources
from osiriskit.sources.types import EyeImage, LoadedSource

_DOWNSCALED_COPY_COUNT = 4  # per training image, in addition to the full-size image
_CROP_MARGIN_IRIS_RADII = 3.5  # on each side; excludes the other eye of a binocular frame


@dataclass(frozen=True)
class RadiusRange:
    """A range of iris radii, in pixels."""

    min_radius: float
    max_radius: float

    def __post_init__(self) -> None:
        if not MIN_IRIS_RADIUS_PX <= self.min_radius <= self.max_radius < np.inf:
            raise InvalidInputError(
                f"`radius_range_px` must satisfy {MIN_IRIS_RADIUS_PX} <= minimum <= maximum"
                " pixels, got"
                f" {self.min_radius:g}-{self.max_radius:g}"
            )

    def sample_radii(self, radius_count: int, rng: np.random.Generator) -> list[float]:
        """Return one random radius from each of `radius_count` log-uniform bins, largest first."""
        quantiles = (np.arange(radius_count)[::-1] + rng.random(radius_count)) / radius_count
        return list(self.min_radius * (self.max_radius / self.min_radius) ** quantiles)


def simulate_low_resolution(image: Array, scale: float, rng: np.random.Generator) -> Array:
    """Downscale `image` by area averaging, and add Gaussian noise of one gray level."""
    downscaled_image = downscale_image(image.astype(np.float32), min(scale, 1.0))
    return np.clip(
        np.rint(downscaled_image + rng.normal(0, 1, downscaled_image.shape)), 0, 255
    ).astype(np.uint8)


def make_multiscale_strips(
    pipeline: Pipeline,
    preprocessing: Preprocessing,
    radius_range: RadiusRange | None,
    source: LoadedSource,
) -> Array:
    """Return the strips `(size_count, 112, 112)` of `source`, in order of decreasing size.

    The first is from the full-size image, and is the only one if `radius_range` is None. A copy
    that cannot be segmented repeats the previous strip.
    """
    if radius_range is None:
        return preprocessing.preprocess_source(pipeline, source)[None]
    image, segmentation = pipeline.segment(source)
    strips = [preprocessing.preprocess_source(pipeline, EyeImage(image, segmentation))]
    for downscaled_image in _make_downscaled_copies(
        image, segmentation.iris.circle, radius_range, _DOWNSCALED_COPY_COUNT
    ):
        strip = call_catching_errors(preprocessing.preprocess_source, pipeline, downscaled_image)
        strips.append(strips[-1] if isinstance(strip, IrisError) else strip)
    return np.stack(strips)


def downscale_dataset(
    dataset: Dataset, pipeline: Pipeline, radius_range: RadiusRange, workers: Workers
) -> Dataset:
    """Return `dataset` with each iris downscaled to a radius in `radius_range`.

    An image that cannot be segmented is unchanged.
    """
    results = map_sources(
        partial(_downscale_source, pipeline, radius_range), dataset.sources, workers
    )
    samples = [
        s if isinstance(result, IrisError) else s._replace(content=result)
        for s, result in zip(
            dataset.samples, track_progress(results, len(dataset), "Shrinking"), strict=True
        )
    ]
    return replace(dataset, samples=samples)


def _downscale_source(pipeline: Pipeline, radius_range: RadiusRange, source: LoadedSource) -> Array:
    image, segmentation = pipeline.segment(source)
    return _make_downscaled_copies(image, segmentation.iris.circle, radius_range, 1)[0]


def _make_downscaled_copies(
    image: Array, iris: Circle, radius_range: RadiusRange, copy_count: int
) -> list[Array]:
    # deterministic, so that a resumed run is identical
    rng = np.random.default_rng(int(image.sum()))
    left, top = (
        max(round(center - _CROP_MARGIN_IRIS_RADII * iris.radius), 0) for center in iris[:2]
    )
    right, bottom = (round(center + _CROP_MARGIN_IRIS_RADII * iris.radius) for center in iris[:2])
    crop = image[top:bottom, left:right]
    return [
        simulate_low_resolution(crop, radius / iris.radius, rng)
        for radius in radius_range.sample_radii(copy_count, rng)
    ]
