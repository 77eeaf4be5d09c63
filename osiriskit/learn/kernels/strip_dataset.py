"""Training strips for kernel learning, grouped by eye and rotationally aligned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.normalization.strip import Strip


@dataclass(frozen=True, eq=False)
class StripDataset:
    """`images` and `masks` of shape `(n, rows, columns)`, sorted by eye.

    Eye `i` has `image_counts[i]` images, starting at index `eye_offsets[i]`.
    """

    images: Array
    masks: Array
    eye_offsets: Array
    image_counts: Array

    @classmethod
    def from_strips(
        cls, strips: Sequence[Strip], eye_ids: Array, *, aligns_by_texture: bool
    ) -> Self:
        """Group `strips` by `eye_ids` and align them, omitting eyes with only one image.

        If `aligns_by_texture`, only the unmasked iris texture is correlated, not the eyelids.
        """
        strip_indices, image_counts = (
            np.argsort(eye_ids, kind="stable"),
            np.unique(eye_ids, return_counts=True)[1],
        )
        strip_indices, image_counts = (
            strip_indices[np.repeat(image_counts > 1, image_counts)],
            image_counts[image_counts > 1],
        )
        images = np.stack([strips[index].image for index in strip_indices])
        masks = np.stack([strips[index].mask for index in strip_indices])
        eye_offsets = np.cumsum(image_counts) - image_counts
        for offset, image_count in zip(eye_offsets, image_counts, strict=True):
            eye_slice = slice(offset, offset + image_count)
            signals = (
                list(map(_extract_texture, images[eye_slice], masks[eye_slice], strict=True))
                if aligns_by_texture
                else images[eye_slice]
            )
            for index, shift in enumerate(
                find_alignment_shifts(np.array(signals, np.float32)), offset
            ):
                images[index] = np.roll(images[index], shift, axis=1)
                masks[index] = np.roll(masks[index], shift, axis=1)
        return cls(images, masks, eye_offsets, image_counts)

    def sample_indices(self, rng: np.random.Generator, eye_ids: Array, sample_count: int) -> Array:
        """Return `sample_count` image indices for each of `eye_ids`, distinct where possible."""
        image_counts = self.image_counts[eye_ids, None]
        sort_keys = rng.random((len(eye_ids), image_counts.max())) + (
            np.arange(image_counts.max()) >= image_counts
        )
        local_indices = np.take_along_axis(
            sort_keys.argsort(axis=1), np.arange(sample_count) % image_counts, axis=1
        )
        return np.asarray(self.eye_offsets[eye_ids, None] + local_indices)


def find_alignment_shifts(signals: Array) -> Array:
    """Return the shifts that maximize the Pearson correlation of `signals` with a reference.

    The reference is the signal with the highest mean correlation to the others.
    """
    normalized_signals = signals - signals.mean(axis=(1, 2), keepdims=True)
    normalized_signals /= np.linalg.norm(normalized_signals, axis=(1, 2), keepdims=True) + 1e-9
    reference_index = int(
        np.einsum("nrc,rc->n", normalized_signals, normalized_signals.sum(axis=0)).argmax()
    )
    spectra = np.fft.rfft(normalized_signals)
    cross_spectra = (spectra[reference_index] * spectra.conj()).sum(axis=1)
    return np.asarray(np.fft.irfft(cross_spectra, signals.shape[2]).argmax(axis=1))


def _extract_texture(image: Array, mask: Array) -> Array:
    intensities = image.astype(np.float32)
    return np.asarray(
        np.sign(cv2.blur(intensities, (5, 5)) - cv2.blur(intensities, (21, 5))) * mask
    )
