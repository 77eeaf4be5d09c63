"""The OSIRIS stages of one image. A loaded file replaces the result of its stage."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from osiriskit.arrays import Array
from osiriskit.encoding.bank_encoder import Encoder
from osiriskit.encoding.template import Template
from osiriskit.errors import error_context
from osiriskit.geometry import Contour, Segmentation
from osiriskit.io import osiris_files
from osiriskit.io.images.codecs import encode_image, read_image
from osiriskit.io.masks import read_binary_mask
from osiriskit.normalization.metadata import TemplateMetadata
from osiriskit.normalization.osiris_normalizer import OsirisNormalizer
from osiriskit.normalization.strip import OSIRIS_ID, Strip
from osiriskit.osiris.config import JobConfig
from osiriskit.plotting.overlays import draw_osiris_overlay
from osiriskit.segmentation import Segmenter, segment, trace
from osiriskit.segmentation.osiris_mask import is_severely_blurred


class ImageStages:
    """The stages of the image `name`. Each is computed or loaded on first access."""

    def __init__(
        self, name: str, config: JobConfig, encoder: Encoder, segmenter: Segmenter | None = None
    ) -> None:
        self.name, self.config, self.encoder, self.segmenter = name, config, encoder, segmenter

    def serialize_outputs(self) -> dict[str, bytes]:
        """Return the content of each file that the configuration saves, by path."""
        files = {}
        for kind, prefix in self.config.output_prefixes.items():
            path = self.config.build_path(prefix, self.name, kind)
            files[path] = (
                osiris_files.format_contours(*self.contours).encode()
                if kind == "contours"
                else encode_image(getattr(self, kind), Path(path).suffix)
            )
        return files

    def build_template(self) -> Template:
        with error_context(self._get_input_path("code") or self.name):
            mask = (
                self.strip_mask
                if self.config.is_available("strip_mask")
                else np.ones(self.encoder.points.shape, bool)
            )
            if "code" not in self.config.input_prefixes | self.config.output_prefixes:
                # Only the sampled rows are needed.
                return self.encoder.encode(Strip(self.strip, mask, metadata=TemplateMetadata()))
            return Template.from_code_image(self.encoder.scheme(OSIRIS_ID), self.code, mask)

    @cached_property
    def image(self) -> Array:
        return read_image(self.config.build_image_path(self.name), luminance=True)

    @cached_property
    def segmentation(self) -> Segmentation:
        segmentation = segment(self.image, self.segmenter)
        traced_segmentation = trace(self.image, segmentation, self.config.diameters)
        # A later job may match the saved files, and their scores are not guarded.
        if is_severely_blurred(self.image, segmentation):
            return replace(traced_segmentation, mask=np.zeros_like(traced_segmentation.mask))
        return traced_segmentation

    @property
    def has_empty_mask(self) -> bool:
        """Whether the job uses the segmenter's mask, and that mask hides the whole iris."""
        is_computed = self.config.is_computed("mask") and self.config.is_enabled("mask")
        is_loaded = self.config.input_prefixes.keys() & {"mask", "strip_mask"}
        return is_computed and not is_loaded and not self.mask.any()

    @property
    def overlay(self) -> Array:
        return draw_osiris_overlay(self.image, self.segmentation)

    @cached_property
    def contours(self) -> tuple[Contour, Contour]:
        if path := self._get_input_path("contours"):
            return osiris_files.read_contours(path)
        return self.segmentation.pupil, self.segmentation.iris

    @cached_property
    def mask(self) -> Array:
        if path := self._get_input_path("mask"):
            return read_binary_mask(path)
        if self.config.is_enabled("segmentation") and self.config.is_enabled("mask"):
            return self.segmentation.mask
        return np.ones(self.image.shape, bool)

    @cached_property
    def computed_strip(self) -> Strip:
        return OsirisNormalizer(self.config.strip_shape)(
            self.image, Segmentation(*self.contours, self.mask, "osiris")
        )

    @cached_property
    def strip(self) -> Array:
        path = self._get_input_path("strip")
        return read_image(path, luminance=True) if path else self.computed_strip.image

    @cached_property
    def strip_mask(self) -> Array:
        path = self._get_input_path("strip_mask")
        return read_binary_mask(path) if path else self.computed_strip.mask

    @cached_property
    def code(self) -> Array:
        if path := self._get_input_path("code"):
            return read_image(path, luminance=True)
        return self.encoder.code_image(self.strip)

    def _get_input_path(self, kind: str) -> str | None:
        prefix = self.config.input_prefixes.get(kind)
        return None if prefix is None else self.config.build_path(prefix, self.name, kind)
