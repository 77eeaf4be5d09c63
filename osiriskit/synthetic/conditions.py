"""The parameters that vary between the images of one synthetic eye."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Conditions:
    """The pose, lids, light and camera of one synthetic image.

    Lid positions are in iris radii, and angles in degrees. The attributes that are most often set
    are these.

    Attributes
    ----------
    shape : (int, int)
        The image's height and width.
    centre : (float, float)
        The iris's x and y, in pixels.
    radius : float
        The iris's, in pixels.
    dilation : float
        The pupil's radius over the iris's.
    rotation, tilt : float
        Of the iris alone, and of the whole head, counter-clockwise.
    upper_lid, lower_lid : float
        Their distances from the iris's centre.
    blur : float
        The standard deviation of a Gaussian blur, in pixels.
    noise : float
        The standard deviation of the sensor's noise, in grey levels.
    colour : bool
        Render a brown iris in visible light, as RGB.
    seed : int
        Decides all the small details, such as lashes, glints and noise.
    """

    shape: tuple[int, int] = (280, 320)
    centre: tuple[float, float] = (160.0, 140.0)
    radius: float = 90.0
    dilation: float = 0.4
    rotation: float = 0.0
    tilt: float = 0.0
    squeeze: float = 1.0  # The iris's width over that in a frontal view.
    upper_lid: float = 0.85
    lower_lid: float = 1.0
    lashes: int = 50
    droop: float = 0.0  # The fraction of the lashes that point downwards.
    iris_grey: float = 0.55  # Relative to the skin's intensity.
    pupil_grey: float = 0.15  # Relative to the iris's; above 1 for a bright pupil.
    limbus: float = 0.035  # The blur of the limbus, in iris radii.
    exposure: float = 0.75  # The skin's intensity, where 1 is white.
    shading: float = 0.15
    blur: float = 0.7
    noise: float = 2.0
    contrast: float = 1.0
    spectacles: bool = False
    colour: bool = False
    seed: int = 0
    gaze: float = 0.0  # From -1 to 1: the iris's offset towards an eye corner.
    stretch: float = 0.0  # From -1 to 1: nonlinear radial stretch of the tissue.
    relief: float = 1.0  # The contrast of the iris's texture.
    haze: float = 0.0  # The pupil's nonuniformity, as with a cataract.
    ring_light: float = 0.0  # The radius of its reflection, in iris radii.
    window: float = 0.0  # The intensity of its reflection, relative to the skin's.
    aperture: float = 0.0  # The radius of a slit lamp's frame, in iris radii.

    @classmethod
    def typical(cls, rng: np.random.Generator, shape: tuple[int, int] = (280, 320)) -> Self:
        """Draw random conditions of an iris camera and a cooperative subject."""
        height, width = shape
        radius = min(height * 0.34, width * 0.3) * rng.uniform(0.8, 1.05)
        return cls(
            shape=shape,
            centre=(width * rng.uniform(0.45, 0.55), height * rng.uniform(0.46, 0.56)),
            radius=radius,
            dilation=rng.uniform(0.3, 0.5),
            rotation=rng.normal(0, 2),
            tilt=rng.normal(0, 2),
            upper_lid=rng.uniform(0.6, 1.05),
            lower_lid=rng.uniform(0.8, 1.1),
            lashes=int(rng.integers(20, 80)),
            droop=rng.uniform(0, 0.3),
            iris_grey=rng.uniform(0.45, 0.7),
            exposure=rng.uniform(0.6, 0.9),
            blur=radius * rng.uniform(0.005, 0.014),
            noise=rng.uniform(1, 3),
            seed=int(rng.integers(2**31)),
        )

    @classmethod
    def hard(cls, rng: np.random.Generator, shape: tuple[int, int] = (280, 320)) -> Self:
        """Draw random conditions with more blur, noise, dilation, occlusion and spectacles."""
        conditions = cls.typical(rng, shape)
        return replace(
            conditions,
            dilation=rng.uniform(0.22, 0.6),
            rotation=rng.normal(0, 4),
            squeeze=rng.uniform(0.92, 1),
            upper_lid=rng.uniform(0.35, 1),
            lashes=int(rng.integers(20, 140)),
            droop=rng.uniform(0, 0.8),
            iris_grey=rng.uniform(0.3, 0.7),
            exposure=rng.uniform(0.45, 0.9),
            shading=rng.uniform(0, 0.4),
            blur=conditions.radius * rng.uniform(0.006, 0.03),
            noise=rng.uniform(1, 4),
            spectacles=rng.random() < 0.15,
        )

    @classmethod
    def wild(cls, rng: np.random.Generator) -> Self:
        """Draw from the widest range of cameras and poses, on which the segmenter is trained."""
        return [
            cls._sample_infrared,
            cls._sample_bright_pupil,
            cls._sample_daylight,
            cls._sample_slit_lamp,
        ][rng.choice(4, p=[0.63, 0.08, 0.2, 0.09])](rng)

    @classmethod
    def _sample_infrared(cls, rng: np.random.Generator) -> Self:
        height, width = [(240, 320), (256, 296), (200, 352), (320, 240)][
            rng.choice(4, p=[0.55, 0.25, 0.15, 0.05])
        ]
        radius = rng.uniform(17, 45) if rng.random() < 0.25 else rng.uniform(40, 112)
        margin = radius * (0.4 if rng.random() < 0.15 else 0.95)
        upper_lid = rng.uniform(0.1, 0.8) if rng.random() < 0.55 else rng.uniform(0.7, 1.3)
        gaze = 0.0 if rng.random() < 0.8 else rng.uniform(-1, 1)
        return cls(
            shape=(height, width),
            centre=(
                _sample_between(rng, margin, width - margin),
                _sample_between(rng, margin, height - margin),
            ),
            radius=radius,
            dilation=rng.uniform(0.15, 0.72),
            rotation=rng.uniform(0, 360),
            tilt=rng.normal(0, rng.choice([6, 18, 45], p=[0.72, 0.2, 0.08])),
            squeeze=rng.uniform(0.96, 1.03) - abs(gaze) * rng.uniform(0.05, 0.38),
            upper_lid=upper_lid,
            lower_lid=max(rng.uniform(0.5, 1.25), 0.85 - upper_lid),
            lashes=int(rng.integers(0, 190)),
            droop=float(np.clip(rng.uniform(-0.5, 1.3), 0, 1)),
            iris_grey=rng.uniform(0.15, 0.95),
            pupil_grey=rng.uniform(0.02, 0.35) if rng.random() < 0.8 else rng.uniform(0.3, 0.75),
            limbus=rng.uniform(0.008, 0.06),
            exposure=rng.uniform(0.35, 0.95) if rng.random() < 0.7 else rng.uniform(0.9, 1.35),
            shading=rng.uniform(0, 0.6),
            blur=rng.uniform(0.3, 1) if rng.random() < 0.75 else radius * rng.uniform(0.01, 0.04),
            noise=rng.uniform(0, 5),
            contrast=1.0 if rng.random() < 0.8 else rng.uniform(0.3, 1),
            spectacles=rng.random() < 0.2,
            seed=int(rng.integers(2**31)),
            gaze=gaze,
            stretch=rng.normal(0, 0.35),
            relief=np.exp(rng.normal(0, 0.4)),
            haze=rng.uniform(0, 0.4) * (rng.random() < 0.2),
            ring_light=rng.uniform(0.05, 0.45) * (rng.random() < 0.06),
            window=rng.uniform(0.05, 0.6) * (rng.random() < 0.06),
        )

    @classmethod
    def _sample_bright_pupil(cls, rng: np.random.Generator) -> Self:
        conditions = cls._sample_infrared(rng)
        max_pupil_ratio = 1.3 / conditions.iris_grey
        return replace(
            conditions,
            pupil_grey=0.8 * max_pupil_ratio ** rng.random(),
            haze=rng.uniform(0, 1) ** 2,
        )

    @classmethod
    def _sample_daylight(cls, rng: np.random.Generator) -> Self:
        """Sample a color camera's red channel: mostly dark irises, with corneal reflections."""
        conditions, is_dark = cls._sample_infrared(rng), rng.random() < 0.75
        iris_grey = rng.uniform(0.07, 0.3) if is_dark else rng.uniform(0.25, 0.7)
        return replace(
            conditions,
            dilation=rng.uniform(0.17, 0.45) if rng.random() < 0.75 else conditions.dilation,
            iris_grey=iris_grey,
            pupil_grey=rng.uniform(0.25, 0.9 if is_dark else 0.6),
            relief=rng.uniform(0.4, 1.6) if is_dark else rng.uniform(1, 3),
            limbus=rng.uniform(0.008, 0.04),
            window=rng.uniform(0.03, 0.9) ** 1.5 * (rng.random() < 0.7),
            exposure=rng.uniform(0.45, 1),
            contrast=rng.uniform(0.8, 1),
            noise=rng.uniform(0.5, 4),
        )

    @classmethod
    def _sample_slit_lamp(cls, rng: np.random.Generator) -> Self:
        """Sample a slit lamp's image: a round frame, no occlusion, and an illuminated pupil."""
        conditions, radius = cls._sample_infrared(rng), rng.uniform(75, 122)
        height, width = conditions.shape
        return replace(
            conditions,
            centre=(width / 2 + rng.normal(0, 12), height / 2 + rng.normal(0, 7)),
            radius=radius,
            dilation=rng.uniform(0.17, 0.4) if rng.random() < 0.7 else conditions.dilation,
            gaze=0.0,
            squeeze=rng.uniform(0.97, 1.04),
            upper_lid=rng.uniform(0.9, 2),
            lower_lid=rng.uniform(1, 2),
            droop=0.0,
            iris_grey=rng.uniform(0.15, 0.7),
            pupil_grey=rng.uniform(0.2, 1.15),
            relief=rng.uniform(0.5, 3.2),
            limbus=rng.uniform(0.015, 0.07),
            exposure=rng.uniform(0.6, 1.2),
            blur=rng.uniform(0.3, 1),
            noise=rng.uniform(0, 2),
            spectacles=False,
            haze=rng.uniform(0, 0.6),
            ring_light=rng.uniform(0.04, 0.14) * (rng.random() < 0.8),
            aperture=rng.uniform(1.08, 1.6) * (rng.random() < 0.85),
        )


def _sample_between(rng: np.random.Generator, low: float, high: float) -> float:
    return low + (high - low) * rng.random()
