"""Resolve the profile from the caller's overrides and the scheme of the sources."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Self

from osiriskit.decision.calibration import Calibration
from osiriskit.decision.hamming_matcher import HammingMatcher
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.bank_encoder import Encoder
from osiriskit.encoding.custom import CustomEncoder, EncoderFunction
from osiriskit.encoding.encoder import StripEncoder
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import RowPadding, Scheme
from osiriskit.errors import InvalidInputError, error_context, reject_unused_options
from osiriskit.io import bundled, limits
from osiriskit.io.files import FilePath
from osiriskit.matching.matcher import CosineMatcher, CustomMatcher, Matcher, MatcherFunction
from osiriskit.normalization.custom import CustomNormalizer, NormalizerFunction
from osiriskit.normalization.denoising import DenoisingNormalizer
from osiriskit.normalization.network import NormalizerModel
from osiriskit.normalization.normalizer import Normalizer, find_normalizer
from osiriskit.normalization.strip import OSIRIS_ID
from osiriskit.profile import Profile, find_nearest_bundled_profile, load_bundled_profile
from osiriskit.sources.types import SourceScheme

_CURRENT_PROFILE_NAMES = "standard", "dense", "osiris", "learned"


@dataclass(frozen=True)
class ProfileOverrides:
    """The caller's settings, with every file loaded. None keeps the profile's value.

    `raw_bank` is used under OSIRIS's conventions, and `zero_mean_bank` otherwise.
    """

    profile: Profile | None = None
    raw_bank: KernelBank | None = None
    zero_mean_bank: KernelBank | None = None
    points: Points | None = None
    strip_shape: tuple[int, int] | None = None
    row_padding: RowPadding | None = None
    normalizer: Normalizer | None = None
    encoder: StripEncoder | None = None
    matcher: Matcher | None = None

    @classmethod
    def from_options(
        cls,
        profile: FilePath | Profile | None = None,
        *,
        kernels: FilePath | KernelBank | None = None,
        points: FilePath | Points | None = None,
        strip_shape: tuple[int, int] | None = None,
        row_padding: RowPadding | None = None,
        normalizer: FilePath | NormalizerFunction | None = None,
        encoder: StripEncoder | EncoderFunction | None = None,
        matcher: Matcher | MatcherFunction | None = None,
    ) -> Self:
        """Load the settings of `Pipeline`. Raise if one of them would have no effect."""
        named_profile = None if profile is None else Profile.load(profile)
        base_profile = named_profile or load_bundled_profile("standard")
        custom_normalizer: Normalizer | None = (
            CustomNormalizer(normalizer) if callable(normalizer) else None
        )
        shape = _get_common_shape(strip_shape, points, custom_normalizer)
        if normalizer is not None and not callable(normalizer):
            custom_normalizer = DenoisingNormalizer(
                shape or base_profile.strip_shape, NormalizerModel(normalizer)
            )
        sampling_points = (
            None
            if points is None
            else _read_points(points, shape or base_profile.strip_shape, base_profile)
        )
        if not (encoder is None or isinstance(encoder, StripEncoder)):
            encoder = CustomEncoder.from_function(
                encoder, sampling_points or _get_base_points(base_profile, shape) or Points.load()
            )
            if encoder.sampling_points is None:
                reject_unused_options("on an embedding", points=points)
        elif encoder is not None:
            reject_unused_options("on an `encoder` that defines its points", points=points)
            encoder_points = encoder.scheme(OSIRIS_ID).layout
            shape = _get_common_shape(shape, encoder_points, None)
        if encoder is not None or not base_profile.scheme.bank_id:
            reject_unused_options("without a kernel bank", kernels=kernels, row_padding=row_padding)
        if encoder is None and base_profile.scheme.layout is None:
            reject_unused_options("on an embedding", points=points, strip_shape=strip_shape)
        if not (matcher is None or isinstance(matcher, Matcher)):
            matcher = CustomMatcher(matcher)
        banks = _read_banks(kernels, base_profile)
        return cls(
            named_profile,
            *banks,
            sampling_points,
            shape,
            row_padding,
            custom_normalizer,
            encoder,
            matcher,
        )


@lru_cache(64)
def resolve_profile(overrides: ProfileOverrides, source_scheme: SourceScheme = None) -> Profile:
    """Return the profile for `overrides` and sources of `source_scheme`. The function is pure.

    The base is `overrides.profile`, or else a template's scheme, or else the bundled profile for
    the strip's normalizer. The other overrides then replace parts of the base.
    """
    base_profile = overrides.profile or _infer_base_profile(source_scheme)
    shape = overrides.strip_shape or (
        overrides.points.shape if overrides.points else base_profile.strip_shape
    )
    normalizer_id = (
        source_scheme if isinstance(source_scheme, str) else base_profile.scheme.normalizer
    )
    normalizer = overrides.normalizer or find_normalizer(normalizer_id, shape)
    normalizer_id = normalizer.id if normalizer else normalizer_id
    sampling_points = overrides.points or _get_base_points(base_profile, shape)
    encoder = overrides.encoder or _resolve_encoder(
        overrides, base_profile, sampling_points, source_scheme
    )
    if encoder is None:
        scheme = replace(base_profile.scheme, normalizer=normalizer_id, layout=sampling_points)
    else:
        scheme = encoder.scheme(normalizer_id)
    # Unless a profile is named, equal schemes get equal matchers.
    named_profile = overrides.profile
    matcher_profile = (
        named_profile
        if named_profile and bool(named_profile.scheme.layout) == bool(scheme.layout)
        else None
    )
    matcher = overrides.matcher or _resolve_matcher(
        matcher_profile or find_nearest_bundled_profile(scheme), scheme
    )
    profile = Profile(
        base_profile.name,
        scheme,
        matcher,
        normalizer,
        encoder,
        conventions=base_profile.conventions,
    )
    return replace(profile, calibration=_find_calibration(profile, base_profile))


def _infer_base_profile(source_scheme: SourceScheme) -> Profile:
    if not isinstance(source_scheme, Scheme):
        return load_bundled_profile("osiris" if source_scheme == OSIRIS_ID else "standard")
    source_scheme = source_scheme.latest  # probes get the latest compatible normalizer
    nearest = find_nearest_bundled_profile(source_scheme)
    if nearest.scheme == source_scheme:
        return nearest
    return replace(
        nearest, scheme=source_scheme, known_normalizer=None, known_encoder=None, calibration=None
    )


def _get_base_points(base_profile: Profile, shape: tuple[int, int] | None) -> Points | None:
    """Return the points of `base_profile` on a strip of `shape`. OSIRIS does not scale them."""
    points = base_profile.scheme.layout
    if points is None or shape is None or shape == points.shape:
        return points
    return (
        Points(points.positions, shape)
        if base_profile.conventions == "osiris"
        else points.scaled_to(shape)
    )


def _resolve_encoder(
    overrides: ProfileOverrides,
    base_profile: Profile,
    sampling_points: Points | None,
    source_scheme: SourceScheme,
) -> StripEncoder | None:
    bank_id, base_encoder = base_profile.scheme.bank_id, base_profile.known_encoder
    if sampling_points is None or bank_id is None:
        return base_encoder
    row_padding = overrides.row_padding or bank_id.row_padding
    if overrides.raw_bank is None and isinstance(base_encoder, Encoder):
        is_unchanged = (
            sampling_points is base_encoder.points and row_padding == base_encoder.row_padding
        )
        return (
            base_encoder
            if is_unchanged
            else replace(base_encoder, points=sampling_points, row_padding=row_padding)
        )
    as_osiris = base_profile.conventions == "osiris"
    bank = overrides.raw_bank if as_osiris else overrides.zero_mean_bank
    # A template records whether its bank was made zero-mean, and its column padding.
    expected_bank_id = source_scheme.bank_id if isinstance(source_scheme, Scheme) else None
    if expected_bank_id := expected_bank_id or (bank_id if bank is None else None):
        banks = (
            filter(None, (overrides.raw_bank, overrides.zero_mean_bank))
            if bank
            else map(KernelBank.load, bundled.list_bundled_names("kernels"))
        )
        if matching_bank := next(
            (candidate for candidate in banks if candidate.digest == expected_bank_id.digest), None
        ):
            return Encoder(
                matching_bank, sampling_points, row_padding, expected_bank_id.column_padding
            )
    return (
        Encoder(bank, sampling_points, row_padding, "osiris" if as_osiris else "wrap")
        if bank
        else None
    )


def _resolve_matcher(profile: Profile, scheme: Scheme) -> Matcher:
    """Return the matcher of `profile`, with its rotation range scaled to `scheme`.

    Under OSIRIS's conventions, shifts are counted in columns and are not scaled.
    """
    if scheme.layout is None:
        return CosineMatcher()
    if not isinstance(profile.matcher, HammingMatcher) or profile.conventions == "osiris":
        return profile.matcher
    return replace(
        profile.matcher,
        rule=profile.matcher.rule.scale_shifts(scheme.layout.shape[1] / profile.strip_shape[1]),
    )


def _find_calibration(profile: Profile, base_profile: Profile) -> Calibration | None:
    """Return the thresholds that were measured for the scheme and the matcher of `profile`."""
    if profile.scheme.layout is None and profile.follows_osiris:
        # A model is calibrated on the strips that it was trained on, whatever their normalizer.
        profile = replace(
            profile, scheme=replace(profile.scheme, normalizer=base_profile.scheme.normalizer)
        )
    for candidate in chain([base_profile], map(load_bundled_profile, _CURRENT_PROFILE_NAMES)):
        is_equivalent = (candidate.scheme.latest, candidate.matcher) == (
            profile.scheme.latest,
            profile.matcher,
        )
        if is_equivalent and candidate.calibration:
            return candidate.calibration
    return None


def _get_common_shape(
    strip_shape: tuple[int, int] | None, points: object, normalizer: Normalizer | None
) -> tuple[int, int] | None:
    shapes = [limits.check_strip_shape(*strip_shape)] if strip_shape else []
    shapes += [
        stage.shape
        for stage in (points, normalizer)
        if isinstance(stage, Points | CustomNormalizer)
    ]
    if len(set(shapes)) > 1:
        sizes = " and ".join("{}x{}".format(*shape) for shape in dict.fromkeys(shapes))
        raise InvalidInputError(
            f"`strip_shape`, `points` and `normalizer` must agree on the strip shape, got {sizes}"
        )
    return shapes[0] if shapes else None


def _read_points(
    points: FilePath | Points, shape: tuple[int, int], base_profile: Profile
) -> Points:
    if isinstance(points, Points):
        return points
    if base_profile.conventions != "osiris" and bundled.locate_resource("points", points)[1]:
        return Points.load(points).scaled_to(shape)
    return Points.load(points, shape, lenient=base_profile.conventions == "osiris")


def _read_banks(
    kernels: FilePath | KernelBank | None, base_profile: Profile
) -> tuple[KernelBank | None, KernelBank | None]:
    if kernels is None or isinstance(kernels, KernelBank):
        return kernels, kernels
    as_osiris = base_profile.conventions == "osiris"
    bank = KernelBank.load(kernels, zero_mean=False, lenient=as_osiris)
    with error_context(kernels):
        return bank, bank if as_osiris else bank.zero_mean()
