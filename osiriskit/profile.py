"""Profiles: a normalizer, an encoder, a matcher and their thresholds, as one value."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self, cast

import msgspec

from osiriskit.decision.calibration import Calibration
from osiriskit.decision.hamming_matcher import HammingMatcher
from osiriskit.encoding.encoder import StripEncoder
from osiriskit.encoding.scheme import Scheme
from osiriskit.errors import InvalidInputError, MismatchError, error_context
from osiriskit.io import bundled, limits
from osiriskit.io.files import FilePath, read_text
from osiriskit.matching.matcher import CosineMatcher, Matcher
from osiriskit.normalization.normalizer import Normalizer, find_normalizer
from osiriskit.normalization.strip import OSIRIS_ID, STRIP_SHAPE
from osiriskit.profiles.serialization import Conventions, parse_profile, serialize_profile


@dataclass(frozen=True, eq=False)
class Profile:
    """How templates are made, compared and decided.

    Attributes
    ----------
    name : str
        A label for reports.
    scheme : Scheme
        The scheme of its templates.
    matcher : Matcher
    known_normalizer, known_encoder : Normalizer and StripEncoder, or None
        None if only the stage's stored id is known. Templates can then still be compared.
    calibration : Calibration or None
        The thresholds by false match rate, measured for this scheme and matcher.
    conventions : {"standard", "osiris"}
        How other banks, points and strip sizes are applied. Under `osiris`, kernels keep their
        means and are padded as OSIRIS pads them, and points and shifts are not scaled to the strip.

    Examples
    --------
    >>> profile = Profile.load("dense")
    >>> profile.scheme.bits, len(profile.encoder.bank)
    (15360, 8)
    """

    name: str
    scheme: Scheme
    matcher: Matcher
    known_normalizer: Normalizer | None
    known_encoder: StripEncoder | None
    calibration: Calibration | None = None
    conventions: Conventions = "standard"

    @classmethod
    def load(cls, name: FilePath | Profile = "standard") -> Profile:
        """Return the bundled profile `name`, or read the profile file at that path."""
        if isinstance(name, Profile):
            return name
        path, bundled_name = bundled.locate_resource("profiles", name)
        return load_bundled_profile(bundled_name) if bundled_name else _read_profile_file(path)

    @property
    def normalizer(self) -> Normalizer:
        """The stage that makes strips. Raises `MismatchError` if only its id is known."""
        if self.known_normalizer is None:
            raise MismatchError(
                f"templates of the unknown normalizer '{self.scheme.normalizer}' cannot be compared"
                " with an image; pass it as `normalizer`, or upgrade osiriskit"
            )
        return self.known_normalizer

    @property
    def encoder(self) -> StripEncoder:
        """The stage that makes templates. Raises `MismatchError` if only its id is known."""
        if self.known_encoder is not None:
            return self.known_encoder
        if self.scheme.bank_id:
            raise MismatchError(
                f"the template's encoder '{self.scheme.encoder}' has a bank that is not bundled;"
                " pass that bank as `kernels`, or its profile file as `profile`"
            )
        raise MismatchError(
            f"the template's encoder '{self.scheme.encoder}' is unknown; pass it as `encoder`"
        )

    @property
    def strip_shape(self) -> tuple[int, int]:
        """The rows and columns of its strips."""
        stage = self.scheme.layout or self.known_normalizer
        return stage.shape if stage else STRIP_SHAPE

    @property
    def follows_osiris(self) -> bool:
        """Whether images are read as luminance and their contours traced, as OSIRIS does."""
        return self.scheme.normalizer == OSIRIS_ID

    @property
    def is_storable(self) -> bool:
        """Whether it can be saved as a file, which a custom matcher prevents."""
        return isinstance(self.matcher, HammingMatcher | CosineMatcher)

    def to_json(self) -> str:
        """Return the content of a profile file, which embeds the bank and the points."""
        if not self.is_storable:
            raise InvalidInputError(
                f"a profile file cannot store a custom `matcher`, got {self.matcher!r:.60}"
            )
        return serialize_profile(
            self.name,
            self.conventions,
            self.scheme,
            self.known_encoder,
            self.matcher,
            self.calibration,
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse `text`, the content of a profile file of any released format."""
        stored = parse_profile(text)
        scheme, encoder = stored.build_encoding()
        matcher = stored.build_matcher()
        # A file without the key `guard` gets the guard of the nearest bundled profile.
        if stored.guard is msgspec.UNSET and isinstance(matcher, HammingMatcher):
            default_matcher = cast("HammingMatcher", find_nearest_bundled_profile(scheme).matcher)
            matcher = replace(matcher, guard=default_matcher.guard)
        shape = scheme.layout.shape if scheme.layout else STRIP_SHAPE
        normalizer = find_normalizer(scheme.normalizer, shape)
        profile = cls(stored.name, scheme, matcher, normalizer, encoder, None, stored.conventions)
        return profile.with_calibration(stored.build_calibration(scheme))

    def with_calibration(self, calibration: Calibration | None) -> Self:
        """Return a copy with `calibration`, extended to be as strict as the bundled thresholds."""
        if calibration and calibration.subject_count:  # None in bundled profiles: no recursion
            for bundled_profile in map(
                load_bundled_profile, bundled.list_bundled_names("profiles")
            ):
                is_equivalent = (bundled_profile.scheme.latest, bundled_profile.matcher) == (
                    self.scheme.latest,
                    self.matcher,
                )
                if is_equivalent and bundled_profile.calibration:
                    calibration = calibration.extend_with_reference(bundled_profile.calibration)
        return replace(self, calibration=calibration)


@cache
def load_bundled_profile(name: str) -> Profile:
    return _read_profile_file(bundled.locate_resource("profiles", name)[0])


def find_nearest_bundled_profile(scheme: Scheme) -> Profile:
    """Return `standard`, `dense` or `osiris`, whichever has the matcher for `scheme`."""
    if scheme.normalizer == OSIRIS_ID:
        return load_bundled_profile("osiris")
    standard = load_bundled_profile("standard")
    if scheme.latest == standard.scheme or scheme.layout is None:
        return standard
    dense = load_bundled_profile("dense")
    points = dense.scheme.points.scaled_to(scheme.layout.shape)
    return dense if points.to_dict() == scheme.layout.to_dict() else standard


def _read_profile_file(path: FilePath) -> Profile:
    with error_context(path):
        return Profile.from_json(read_text(path, limits.MAX_SETTINGS_BYTES))
