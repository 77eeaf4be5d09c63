"""Render one image of a synthetic eye."""

from dataclasses import dataclass

import cv2
import numpy as np

from osiriskit.arrays import Array
from osiriskit.geometry import (
    DEFAULT_CONTOUR_POINT_COUNT,
    Contour,
    Segmentation,
    compute_unit_directions,
)
from osiriskit.synthetic import face, reflections
from osiriskit.synthetic.canvas import Canvas, blend_layers, compute_gaussian
from osiriskit.synthetic.conditions import Conditions
from osiriskit.synthetic.identity import Identity


@dataclass(frozen=True, eq=False)
class SyntheticEye:
    """A rendered eye, with its ground truth.

    Attributes
    ----------
    image : ndarray of uint8, shape (height, width), or (height, width, 3) in colour
    truth : Segmentation
        The true contours, and the mask of visible iris.
    opening : ndarray of bool, shape (height, width)
        True where no lid, lash or reflection hides the eyeball.
    """

    image: Array
    truth: Segmentation
    opening: Array


def render_eye(identity: Identity, conditions: Conditions | None = None) -> SyntheticEye:
    """Render one image of a synthetic eye.

    Parameters
    ----------
    identity : Identity
    conditions : Conditions, optional
        The default is a sharp, well-lit eye in the middle of the frame.

    Returns
    -------
    SyntheticEye

    Examples
    --------
    >>> render_eye(Identity.from_seed(1), Conditions(rotation=5)).image.shape
    (280, 320)
    """
    conditions = conditions or Conditions()
    canvas = Canvas(conditions)
    lids = face.Eyelids(canvas)
    eyeball = _Eyeball(canvas, identity)
    softness = canvas.sample_uniform(0.004, 0.03)
    opening = canvas.compute_smoothstep(lids.below_upper, softness) * canvas.compute_smoothstep(
        lids.above_lower, softness
    )
    skin, eyeball_image = face.render_skin(canvas, lids), eyeball.render_surface(lids)
    window_reflection = reflections.render_window(canvas) * canvas.compute_smoothstep(
        eyeball.inside_iris, 0.05
    )
    image = blend_layers(skin, eyeball_image + window_reflection, opening)

    hair = np.maximum(face.render_lashes(canvas, lids), face.render_lash_line(canvas, lids))
    hair_intensity = canvas.sample_uniform(0.03, 0.65) * min(1.0, conditions.iris_grey + 0.15)
    image = blend_layers(image, hair_intensity, np.maximum(hair, face.render_brow(canvas)))
    glints = reflections.render_glints(canvas, lids) * canvas.compute_smoothstep(lids.below_upper)
    image = blend_layers(image, canvas.sample_uniform(1, 2) / conditions.exposure, glints)
    occlusion = np.maximum(1.3 * canvas.blur_layer(hair, 0.025), 2 * glints)
    if conditions.spectacles:
        image, spectacle_coverage = face.add_spectacles(canvas, image)
        occlusion = np.maximum(occlusion, spectacle_coverage)
    if conditions.aperture:
        aperture_coverage = _render_aperture(canvas)
        image, opening = (
            blend_layers(image, canvas.sample_uniform(0, 0.3) ** 2, 1 - aperture_coverage),
            opening * aperture_coverage,
        )

    unoccluded = (
        (opening > 0.5)
        & (occlusion < 0.5)
        & (window_reflection < 0.03 + 0.25 * conditions.iris_grey)
    )
    annulus = (eyeball.inside_iris > 0) & (eyeball.inside_pupil < 0)
    truth = Segmentation(*eyeball.compute_contours(), mask=unoccluded & annulus)
    if conditions.colour:
        image = _colorize_image(image, opening * (1 - glints), eyeball.inside_iris > 0, conditions)
    return SyntheticEye(_apply_camera_model(canvas, image), truth, unoccluded)


class _Eyeball:
    def __init__(self, canvas: Canvas, identity: Identity) -> None:
        conditions = canvas.conditions
        self.canvas, self.identity = canvas, identity
        self.stretch = np.array([conditions.squeeze, 1 - identity.flatness])
        self.offset = np.array(identity.pupil_offset) * min(1.0, 2.2 * (1 - conditions.dilation))
        self.offset[0] += 0.08 * conditions.gaze * min(1.0, 2.2 * (0.8 - conditions.dilation))
        u, v = canvas.u / float(self.stretch[0]), canvas.v / float(self.stretch[1])
        self.inside_iris = 1 - np.sqrt(u * u + v * v)
        u, v = u - float(self.offset[0]), v - float(self.offset[1])
        angle_fractions = np.arctan2(-v, u) * np.float32(0.5 / np.pi) - float(
            conditions.rotation / 360
        )
        self.column = (angle_fractions - np.floor(angle_fractions)) * identity.texture.shape[1]
        outline = (
            identity.pupil_outline(compute_unit_directions(identity.texture.shape[1])[0])
            * conditions.dilation
        )
        edge = outline.astype(np.float32).take(self.column.astype(np.intp), mode="wrap")
        self.inside_pupil = edge - np.sqrt(u * u + v * v)

    def compute_contours(self) -> tuple[Contour, Contour]:
        conditions = self.canvas.conditions
        angles, _ = compute_unit_directions(DEFAULT_CONTOUR_POINT_COUNT)
        eye_angles = angles - np.radians(conditions.tilt)
        unit_vectors = np.column_stack([np.cos(eye_angles), -np.sin(eye_angles)])
        radii = conditions.dilation * self.identity.pupil_outline(
            eye_angles - np.radians(conditions.rotation)
        )
        pupil = self.canvas.to_pixels((self.offset + unit_vectors * radii[:, None]) * self.stretch)
        return Contour(pupil, angles), Contour(
            self.canvas.to_pixels(unit_vectors * self.stretch), angles
        )

    def render_surface(self, lids: face.Eyelids) -> Array:
        canvas, conditions, sample_uniform = (
            self.canvas,
            self.canvas.conditions,
            self.canvas.sample_uniform,
        )
        iris = (
            conditions.iris_grey
            * self._warp_texture()
            * (1 + sample_uniform(0, 0.07) * canvas.generate_noise(0.9))
        )
        if canvas.sample_bernoulli(0.3):  # A corneal reflection of the nose or a window.
            patch = compute_gaussian(canvas.u - sample_uniform(-0.9, 0.9), 0.25) * compute_gaussian(
                canvas.v - sample_uniform(-0.5, 0.5), 0.5
            )
            iris += sample_uniform(0, 0.15) * patch
        sclera_intensity = max(
            sample_uniform(0.72, 1.3), conditions.iris_grey + sample_uniform(0.05, 0.2)
        )
        sclera = sclera_intensity * (1 + sample_uniform(0, 0.04) * canvas.generate_noise(0.3))
        sclera *= 1 - sample_uniform(0, 0.45) * np.minimum(np.square(lids.position), 1)
        caruncle = canvas.compute_smoothstep(lids.position * sample_uniform(-1.5, 1.5) - 0.8, 0.04)
        sclera = blend_layers(sclera, sample_uniform(0.5, 1), caruncle)
        eyeball = blend_layers(
            sclera, iris, canvas.compute_smoothstep(self.inside_iris, conditions.limbus * 1.6)
        )
        eyeball = blend_layers(
            eyeball,
            self._render_pupil(),
            canvas.compute_smoothstep(self.inside_pupil, sample_uniform(0.004, 0.02)),
        )
        # In a slit lamp, the limbus is often a broad, dark band.
        if conditions.aperture:
            eyeball *= 1 - sample_uniform(-0.2, 0.6) * compute_gaussian(
                self.inside_iris - 0.05, sample_uniform(0.04, 0.14)
            )
        eyeball *= 1 - sample_uniform(0, 0.6) * compute_gaussian(
            lids.below_upper, sample_uniform(0.08, 0.5)
        )
        eyeball *= 1 - sample_uniform(-0.1, 0.4) * compute_gaussian(
            lids.above_lower, sample_uniform(0.015, 0.08)
        )
        return eyeball

    def _render_pupil(self) -> Array | float:
        canvas, conditions, sample_uniform = (
            self.canvas,
            self.canvas.conditions,
            self.canvas.sample_uniform,
        )
        intensity = conditions.pupil_grey * conditions.iris_grey
        if not conditions.haze:
            return intensity
        dome = np.clip(self.inside_pupil / conditions.dilation, 0, 1) - 0.4
        variation = sample_uniform(-0.3, 1) * dome + sample_uniform(0, 0.3) * canvas.generate_noise(
            sample_uniform(0.1, 0.8)
        )
        return np.asarray(
            intensity + conditions.haze * max(intensity, 0.3 * conditions.iris_grey) * variation
        )

    def _warp_texture(self) -> Array:
        texture, conditions = self.identity.texture, self.canvas.conditions
        if conditions.relief != 1:
            texture = texture ** float(conditions.relief)
        width = np.maximum(self.inside_iris - self.inside_pupil, 0.01)
        depth = np.clip(-self.inside_pupil / width, 0, 1)
        # The stretch is nonlinear: the pupillary zone deforms first.
        nonlinearity = np.clip(0.5 * (conditions.dilation - 0.4) - conditions.stretch, -1, 1)
        depth += float(nonlinearity) * depth * (1 - depth)
        angular_jitter = 0.6 * self.canvas.generate_noise(0.7)
        rows = (depth * (len(texture) - 1)).astype(np.float32)
        return cv2.remap(
            texture, self.column + angular_jitter, rows, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP
        )


def _render_aperture(canvas: Canvas) -> Array:
    """Return the coverage of a slit lamp's circular field of view."""
    radius = canvas.conditions.aperture
    u, v = (canvas.rng.normal(0, 0.02 + 0.35 * (radius - 1), 2)).tolist()
    return canvas.compute_smoothstep(
        radius - np.hypot(canvas.u - u, canvas.v - v), canvas.sample_uniform(0, 0.2) ** 2
    )


def _colorize_image(image: Array, eyeball: Array, iris: Array, conditions: Conditions) -> Array:
    """Return RGB. Melanin absorbs green and blue, so only red has the iris's texture."""
    channels = [image]
    for skin_gain, iris_gain in (0.78, 0.3), (0.66, 0.16):
        absorbed = np.where(iris, np.minimum(image, 0.5 * conditions.iris_grey) * iris_gain, image)
        channels.append(blend_layers(image * skin_gain, absorbed, eyeball))
    return np.stack(channels, axis=2)


def _apply_camera_model(canvas: Canvas, image: Array) -> Array:
    conditions, sample_uniform = canvas.conditions, canvas.sample_uniform
    height, width = conditions.shape
    x = np.linspace(-1, 1, width, dtype=np.float32) - sample_uniform(-0.7, 0.7)
    y = np.linspace(-1, 1, height, dtype=np.float32)[:, None] - sample_uniform(-0.5, 0.5)
    illumination = np.exp(-float(conditions.shading) * (x * x + sample_uniform(0, 1) * y * y))
    # The edge of the head, or the nose's shadow.
    if canvas.sample_bernoulli(conditions.shading):
        illumination *= 1 - sample_uniform(0.5, 0.95) * canvas.compute_smoothstep(
            canvas.u * sample_uniform(-1.2, 1.2) - 2.6, sample_uniform(0.1, 0.8)
        )
    image = (
        image
        * (illumination[..., None] if conditions.colour else illumination)
        * float(conditions.exposure)
    )
    image = cv2.GaussianBlur(
        image, (0, 0), conditions.blur * sample_uniform(0.8, 1.25), None, conditions.blur
    )
    image = np.clip(image, 1e-4, 1) ** sample_uniform(0.8, 1.2)
    image = 255 * (0.45 + float(conditions.contrast) * (image - 0.45))
    image += float(conditions.noise) * canvas.rng.standard_normal(image.shape, np.float32)
    return np.asarray(np.clip(np.rint(image), 0, 255), np.uint8)
