"""Reason codes: the stable identifiers that results and refusals give as `reason_code`."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """The cause of an `undecided` or `not compared` decision, or of a refused enrolment."""

    # The guard withheld a decision.
    LOW_TEXTURE = auto()
    PERIODIC_PATTERN = auto()
    CAMERA_ARTIFACT = auto()
    OUTER_RING_AGREEMENT = auto()
    INNER_RING_AGREEMENT = auto()
    NOT_RESTORED = auto()
    NOISE = auto()
    # The two eyes of one person are inconsistent.
    CONFLICTING_EYES = auto()
    SAME_EYE_TWICE = auto()
    SIDES_SWAPPED = auto()
    # The pair was not compared.
    INSUFFICIENT_OVERLAP = auto()
    SIDE_NOT_ENROLLED = auto()
    NO_EYE = auto()
    TWO_EYES = auto()
    INVALID_INPUT = auto()
    # Enrolment refused the sample.
    LOW_QUALITY = auto()
    DUPLICATE = auto()
    POSSIBLE_DUPLICATE = auto()
    SUBJECT_MISMATCH = auto()
    UNVERIFIED_SIDE = auto()
    SIDE_CONFLICT = auto()
    RELATED_SAMPLE_REFUSED = auto()
    ERASED = auto()

    @property
    def ordinal(self) -> int:
        """Its index in `REASONS_BY_ORDINAL`, for arrays in memory. It is never stored."""
        return REASONS_BY_ORDINAL.index(self)


REASONS_BY_ORDINAL = (None, *Reason)
REASON_MESSAGES: dict[Reason | None, str] = {
    Reason.LOW_TEXTURE: "too little iris texture:"
    " capture the eye in focus, wide open and larger, without glare",
    Reason.PERIODIC_PATTERN: "a regular pattern lies on the iris:"
    " check for banding, blinds and reflections, and that it is an eye",
    Reason.CAMERA_ARTIFACT: "marks from the camera may lie on the iris:"
    " check for blur, a watermark or sensor noise, and capture again",
    Reason.OUTER_RING_AGREEMENT: "the irises agree mainly in their outer ring:"
    " remove any printed contact lens, and open the eye wide",
    Reason.INNER_RING_AGREEMENT: "the irises agree mainly at the pupil's edge:"
    " capture the eye larger and in focus",
    Reason.NOT_RESTORED: "neither strip was restored, so a camera's fault cannot be ruled out:"
    " match an image in place of a template, under the standard or dense profile",
    Reason.NOISE: "noise drowns the iris's texture, so even its own eye might not match:"
    " capture it with more light, or in near infrared",
    Reason.CONFLICTING_EYES: "the two eyes conflict: one matches, and the other clearly does not"
    " or matches another subject; check that both are one person's",
    Reason.SAME_EYE_TWICE: "both probes show the same eye: capture the left and the right eye",
    Reason.SIDES_SWAPPED: "the sides appear swapped: left matches right; check the side labels",
    Reason.INSUFFICIENT_OVERLAP: "too little of the two irises overlaps",
    Reason.SIDE_NOT_ENROLLED: "the subject has no sample of that side",
}
