"""The enrollment checks, and the subset that one call applies."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from osiriskit.decision.calibration import Calibration
from osiriskit.decision.policy import ThresholdPolicy
from osiriskit.decision.reasons import Reason
from osiriskit.errors import InvalidInputError, RefusedError, reject_unused_options

_DUPLICATE_CHECKS = frozenset({Reason.DUPLICATE, Reason.POSSIBLE_DUPLICATE})
IDENTITY_CHECKS = _DUPLICATE_CHECKS | {
    Reason.SUBJECT_MISMATCH,
    Reason.UNVERIFIED_SIDE,
    Reason.SIDE_CONFLICT,
}
"""A sample that fails one of these blocks every sample of its subject in the same call."""
_ALL_CHECKS = IDENTITY_CHECKS | {Reason.LOW_QUALITY}


class Rejection(NamedTuple):
    """The reason why a sample is not stored."""

    reason_code: Reason
    message: str

    def to_error(self, path: str) -> RefusedError:
        message = f"not stored: {self.message}"
        if self.reason_code in _ALL_CHECKS:
            message += f"; to override, set `allow` to {self.reason_code}"
        return RefusedError(message, path, reason_code=self.reason_code)


@dataclass(frozen=True)
class EnrollmentRules:
    """The settings of one call of `enroll_all` or `merge`.

    Under `is_bulk`, only samples of subjects that existed before the call are compared, and only
    with their own subject's. `can_relabel` permits a change of a stored sample's side. `is_merge`
    requires a full match for every existing subject, also where no side is added.
    """

    policy: ThresholdPolicy
    enabled_checks: frozenset[Reason]
    is_bulk: bool
    can_relabel: bool
    is_merge: bool

    @classmethod
    def from_options(
        cls,
        default_policy: ThresholdPolicy,
        allow: str | Iterable[str],
        bulk: bool,
        force: bool,
        fpir: float | None,
        threshold: float | None,
        *,
        correct_side: bool = False,
        is_merge: bool = False,
    ) -> Self:
        """Validate the options of `enroll_all` or `merge`, and return their rules."""
        names = (
            [allow] if isinstance(allow, str) or not isinstance(allow, Iterable) else list(allow)
        )
        valid_names = sorted(_ALL_CHECKS)
        for name in names:
            if name not in valid_names:
                raise InvalidInputError(
                    f"`allow` must be one of {', '.join(valid_names)}, got {name!r:.40}"
                )
        checks = (
            frozenset()
            if force
            else _ALL_CHECKS.difference(names, _DUPLICATE_CHECKS if bulk else ())
        )
        if checks.isdisjoint(_DUPLICATE_CHECKS):
            reject_unused_options(
                "when the duplicate checks are disabled", fpir=fpir, threshold=threshold
            )
        return cls(
            ThresholdPolicy(threshold, None, fpir).apply_default(default_policy),
            checks,
            bulk,
            correct_side or Reason.SIDE_CONFLICT not in checks,
            is_merge,
        )

    @property
    def has_identity_checks(self) -> bool:
        return not self.enabled_checks.isdisjoint(IDENTITY_CHECKS)

    @property
    def has_duplicate_checks(self) -> bool:
        return not self.enabled_checks.isdisjoint(_DUPLICATE_CHECKS)

    def validate_policy(self, calibration: Calibration | None) -> None:
        """Raise if the duplicate checks need a rate that `calibration` cannot convert."""
        if self.has_duplicate_checks:
            self.policy.get_search_threshold(calibration, 1)
