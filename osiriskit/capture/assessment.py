"""Compute the quality score of one eye, whether it is usable, and the advice."""

from typing import NamedTuple

from osiriskit.arrays import Array
from osiriskit.capture import advice
from osiriskit.decision import guard
from osiriskit.decision.reasons import Reason
from osiriskit.encoding.template import Template
from osiriskit.geometry import Segmentation
from osiriskit.matching.packed_codes import compute_usable_fractions
from osiriskit.normalization.denoising import RESTORED_ID, DenoisingNormalizer
from osiriskit.normalization.strip import STRIP_SHAPE, Strip
from osiriskit.quality.score import measure_predictors

MIN_USABLE_SCORE = 30.0
MIN_USABLE_BIT_FRACTION = 0.25
"""The minimum fraction of a template's bits that are unmasked."""
_LOW_SCORE = 55.0  # below this score, the slower defect tests also run


class Assessment(NamedTuple):
    """`score` runs from 0 to 100, and is `usable` from 30. `advice` may be empty."""

    score: float
    usable: bool
    advice: str


def assess_image(
    image: Array, segmentation: Segmentation, strip: Strip, template: Template
) -> Assessment:
    """Assess `image` from the outputs of its pipeline stages.

    The score is always computed on the standard strip, so it is comparable between profiles.
    """
    if strip.normalizer != RESTORED_ID or strip.image.shape != STRIP_SHAPE or not strip.metadata:
        strip = DenoisingNormalizer()(image, segmentation)
    is_noisy = bool(strip.metadata and strip.metadata.noisy)
    predictors = measure_predictors(image, segmentation, strip.image, strip.mask, is_noisy)
    score, rejection_advice = (
        round(100 * predictors.factor_product**0.5, 1),
        _get_rejection_advice(template),
    )
    if rejection_advice or predictors.exceeds_limits or advice.is_overexposed(image, segmentation):
        score = min(score, MIN_USABLE_SCORE - 1)
    causes = advice.diagnose_defects(
        image, segmentation, predictors, has_low_score=score < _LOW_SCORE
    )
    if score < MIN_USABLE_SCORE and not causes:
        causes = [rejection_advice or advice.LOW_TEXTURE_ADVICE]
    return Assessment(score, score >= MIN_USABLE_SCORE, "; ".join(causes))


def _get_rejection_advice(template: Template) -> str | None:
    """Return the advice if a gallery would reject `template`. An embedding gives None."""
    scheme, planes = template.scheme, template.planes
    if planes.ndim != 3:
        return None
    if compute_usable_fractions(scheme, planes[None])[0] < MIN_USABLE_BIT_FRACTION:
        return advice.LOW_TEXTURE_ADVICE
    reason = guard.get_rejection_reason(template)
    return reason and (
        advice.LOW_TEXTURE_ADVICE if reason == Reason.LOW_TEXTURE else advice.PATTERN_ADVICE
    )
