"""Join the stages: load, decode, segment, normalize, encode and match."""

import logging
import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import tee
from pathlib import Path

import numpy as np

from osiriskit._compute.workers import Workers
from osiriskit.arrays import Array
from osiriskit.decision.policy import ThresholdPolicy
from osiriskit.decision.results import Match
from osiriskit.decision.source_pairs import TemplatesBySide, match_eyes
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.custom import EncoderFunction
from osiriskit.encoding.encoder import StripEncoder
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import RowPadding
from osiriskit.encoding.template import Template
from osiriskit.errors import (
    InvalidInputError,
    IrisError,
    NotFoundError,
    error_context,
    reject_unused_options,
)
from osiriskit.geometry import Segmentation
from osiriskit.io import bundled
from osiriskit.io.files import FilePath
from osiriskit.matching.matcher import Matcher, MatcherFunction
from osiriskit.matching.pairs import score_probe_groups
from osiriskit.normalization.custom import NormalizerFunction
from osiriskit.normalization.strip import Strip
from osiriskit.profile import Profile
from osiriskit.profiles.resolver import ProfileOverrides, resolve_profile
from osiriskit.segmentation import NetworkSegmenter, Segmenter
from osiriskit.segmentation.segmenter import DEFAULT_SEGMENTER, get_single_eye
from osiriskit.sources.eyes import decode_source, segment_candidates
from osiriskit.sources.loading import (
    get_scheme_priority,
    get_source_name,
    is_osiris_code,
    load_source,
    map_sources,
    read_source_scheme,
)
from osiriskit.sources.settings import SourceSettings
from osiriskit.sources.types import NOT_AN_IMAGE_MESSAGE, EyeResult, Source

_log = logging.getLogger(__name__)
_DEFAULT_SCHEME_NAME = "the profile in use"


class Pipeline:
    """Encode and match eyes. A pipeline is immutable, so threads may share one.

    A source is a path, the bytes of an image, an ISO record or a template, an array, a Pillow
    image, a `Strip`, a `Template` or an `Eye`. Unless `profile` is given, an image is encoded with
    the scheme of the template that it is compared with.

    Parameters
    ----------
    profile : str, path or Profile, optional
        `standard`, `dense`, `osiris`, another bundled name, a profile file, or a model from
        `deep.load_model`.
    kernels : str, path or KernelBank, optional
        Replaces the profile's bank.
    points : str, path or Points, optional
        Replaces the profile's points.
    strip_shape : (int, int), optional
        The strip's rows and columns. The profile's points and rotation shifts are scaled to it,
        except under `osiris`.
    row_padding : {"repeat", "wrap"}, optional
        How kernels are padded above and below the strip.
    threshold : float, optional
        The largest distance that matches, from 0 to 1.
    fmr : float, optional
        The false match rate to decide at, instead of `threshold`. The default is 1e-5.
    segmenter : path or callable, optional
        A model from `osiriskit segmenter train`, or a callable from a uint8 image of shape
        (height, width) to its `Segmentation`.
    contours : path, optional
        A directory of `_para.txt` and `_mask.bmp` files named after the images, instead of
        `segmenter`.
    normalizer : path or callable, optional
        A model from `osiriskit normalizer train`, or a callable from an image and its
        `Segmentation` to a `Strip`.
    encoder : callable or StripEncoder, optional
        From a `Strip` to booleans of shape (planes, rows, columns), or to an embedding of shape
        (length,).
    matcher : callable or Matcher, optional
        From a probe's and a reference's `Template` to a distance from 0 to 1.

    Attributes
    ----------
    profile : Profile
        The profile that encodes eye images, unless they are compared with a template.

    Examples
    --------
    >>> from osiriskit.synthetic import Conditions, Identity, render_eye
    >>> probe, reference = (render_eye(Identity.from_seed(1), Conditions(seed=n)) for n in (1, 2))
    >>> Pipeline().match(probe.image, reference.image).decision
    'match'
    """

    def __init__(
        self,
        profile: FilePath | Profile | None = None,
        *,
        kernels: FilePath | KernelBank | None = None,
        points: FilePath | Points | None = None,
        strip_shape: tuple[int, int] | None = None,
        row_padding: RowPadding | None = None,
        threshold: float | None = None,
        fmr: float | None = None,
        segmenter: FilePath | Segmenter | None = None,
        contours: FilePath | None = None,
        normalizer: FilePath | NormalizerFunction | None = None,
        encoder: StripEncoder | EncoderFunction | None = None,
        matcher: Matcher | MatcherFunction | None = None,
    ) -> None:
        self.policy = ThresholdPolicy(threshold, fmr)
        self.overrides = ProfileOverrides.from_options(
            profile,
            kernels=kernels,
            points=points,
            strip_shape=strip_shape,
            row_padding=row_padding,
            normalizer=normalizer,
            encoder=encoder,
            matcher=matcher,
        )
        self.profile = resolve_profile(self.overrides)
        if contours is not None:
            reject_unused_options("where `contours` are given", segmenter=segmenter)
            if not os.path.isdir(contours):
                raise NotFoundError("`contours` is not an existing directory", contours)
        self.contours = contours
        self.segmenter = _resolve_segmenter(segmenter)
        self.source_settings = SourceSettings(
            self.segmenter,
            contours,
            self.profile.scheme,
            self.profile.follows_osiris,
            bundled.locate_setting_files(profiles=profile, kernels=kernels, points=points)
            + [
                Path(model)
                for model in (segmenter, normalizer)
                if isinstance(model, str | os.PathLike)
            ],
        )

    @property
    def threshold(self) -> float | None:
        """The largest distance that matches under `profile`, or None if it is unknown."""
        return self.policy.get_verification_threshold(self.profile.calibration)

    def process(
        self,
        source: Source,
        profile: Profile | None = None,
        *,
        single_eye: bool = False,
        scheme_name: str = _DEFAULT_SCHEME_NAME,
    ) -> list[EyeResult]:
        """Run every stage on each eye of a source.

        Parameters
        ----------
        source, profile
            As for `encode`, which raises the same errors.
        single_eye : bool
            Raise `TwoEyesError` if the source shows two eyes.
        scheme_name : str
            The name of the expected scheme's origin, for the message of a `MismatchError`.

        Returns
        -------
        list of EyeResult
            If only one of two eyes can be used, the other's result holds its `error`.
        """
        with error_context(source_name := get_source_name(source)):
            loaded = load_source(source, self.contours)
            profile = profile or self.profile_for([loaded])
            candidates = decode_source(loaded, profile.scheme, profile.follows_osiris)
            eyes = segment_candidates(candidates, self.segmenter, profile.follows_osiris)
            eyes = [_get_only_eye(eyes)] if single_eye else eyes
            _normalize_eyes(eyes, profile)
            _encode_strips(eyes, profile, scheme_name)
            return _set_error_paths(eyes, source_name)

    def segment(self, source: Source, profile: Profile | None = None) -> tuple[Array, Segmentation]:
        """Read an eye image, and find its iris.

        Parameters
        ----------
        source : source
        profile : Profile, optional
            Replaces this pipeline's profile.

        Returns
        -------
        image : ndarray of uint8, shape (height, width)
        segmentation : Segmentation
        """
        profile = profile or self.profile
        with error_context(get_source_name(source)):
            loaded = load_source(source, self.contours)
            candidates = decode_source(loaded, profile.scheme, profile.follows_osiris)
            eyes = segment_candidates(candidates, self.segmenter, profile.follows_osiris)
            if (eye := _get_only_eye(eyes)).image is None or eye.segmentation is None:
                raise InvalidInputError(NOT_AN_IMAGE_MESSAGE)
            return eye.image, eye.segmentation

    def unroll(self, source: Source, profile: Profile | None = None) -> Strip:
        """Return the `Strip` of `source`, normalized with `profile` or this pipeline's profile."""
        profile = profile or self.profile
        with error_context(get_source_name(source)):
            if isinstance(loaded := load_source(source, self.contours), Strip):
                return loaded
            return profile.normalizer(*self.segment(loaded, profile))

    def encode(self, source: Source, profile: Profile | None = None) -> Template:
        """Return the template of `source`. A template is validated and returned unchanged.

        Parameters
        ----------
        source : source
        profile : Profile, optional
            The default is the one that this pipeline resolves for the source.

        Raises
        ------
        NoEyeError
            If an image shows no usable iris, or two eyes of which none was selected.
        MismatchError
            If the scheme of `source` differs from that of `profile`.
        """
        return self.process(source, profile, single_eye=True)[0].get_template()

    def encode_eyes(self, source: Source, profile: Profile | None = None) -> TemplatesBySide:
        """Encode each eye of `source`, such as a binocular frame or an ISO record.

        Parameters
        ----------
        source, profile
            As for `encode`.

        Returns
        -------
        dict of str to Template or IrisError
            The keys are "L" and "R", or "" for a single or selected eye that no record labels. If
            only one of two eyes can be used, the value of the other is its error.
        """
        return _to_templates_by_side(self.process(source, profile))

    def match(self, probe: Source, reference: Source) -> Match:
        """Compare two sources. If an image shows two eyes, return the better of their matches.

        Parameters
        ----------
        probe, reference : source
            The probe is the side that is rotated.

        Returns
        -------
        Match
        """
        names = get_source_name(probe), get_source_name(reference)
        loaded_pair = load_source(probe, self.contours), load_source(reference, self.contours)
        scheme_index = max(
            1, 0, key=lambda index: get_scheme_priority(read_source_scheme(loaded_pair[index]))
        )
        profile = self.profile_for([loaded_pair[scheme_index]])
        scheme_name = names[scheme_index] if self.overrides == ProfileOverrides() else ""
        named_templates = []
        for name, loaded in zip(names, loaded_pair, strict=True):
            with error_context(name):
                eyes = self.process(
                    loaded, profile, scheme_name=scheme_name or _DEFAULT_SCHEME_NAME
                )
            named_templates.append((name, _to_templates_by_side(_set_error_paths(eyes, name))))
        (match,) = match_eyes(
            profile,
            self.policy,
            named_templates,
            np.array([[0, 1]]),
            lambda scorer, pairs: score_probe_groups(pairs, scorer),
        )
        return match

    def encode_all(
        self, sources: Iterable[Source], workers: Workers, profile: Profile | None = None
    ) -> Iterator[Template | IrisError]:
        """Encode many sources, all with one profile.

        Parameters
        ----------
        sources : iterable of sources
        workers : Workers
        profile : Profile, optional
            Replaces this pipeline's profile.

        Yields
        ------
        Template or IrisError
            In the order of `sources`. A failed source yields its error.
        """
        encode_source = partial(self.encode, profile=profile or self.profile)
        return map_sources(encode_source, sources, workers, self.contours)

    def encode_all_eyes(
        self, sources: Iterable[Source], workers: Workers, profile: Profile | None = None
    ) -> Iterator[TemplatesBySide]:
        """Yield `encode_eyes` of each of `sources`. A failed source's error has the key ""."""
        encode_source = partial(self.encode_eyes, profile=profile or self.profile)
        sources, named_sources = tee(sources)
        results = map_sources(encode_source, sources, workers, self.contours)
        for result, name in zip(results, map(get_source_name, named_sources), strict=True):
            templates: TemplatesBySide = {"": result} if isinstance(result, IrisError) else result
            for template in templates.values():
                if isinstance(template, IrisError):
                    template.path = template.path or name or None
            yield templates

    def profile_for(self, sources: Iterable[Source]) -> Profile:
        """Return the profile for the first template, strip or OSIRIS code among `sources`."""
        for source in sources:
            if source_scheme := read_source_scheme(source):
                if is_osiris_code(source) and self.overrides.raw_bank is None:
                    _log.info("OSIRIS codes do not record their bank; assuming the profile's bank.")
                return resolve_profile(self.overrides, source_scheme)
        return self.profile


def compare(
    probe: Source,
    reference: Source,
    profile: FilePath | Profile | None = None,
    *,
    threshold: float | None = None,
    fmr: float | None = None,
) -> Match:
    """Compare `probe` with `reference`. `Pipeline.match` supports more settings.

    Parameters
    ----------
    probe, reference : source
    profile, threshold, fmr
        As for `Pipeline`.

    Returns
    -------
    Match

    Examples
    --------
    >>> from osiriskit.synthetic import Identity, render_eye
    >>> probe, reference = (render_eye(Identity.from_seed(n)).image for n in (1, 2))
    >>> compare(probe, reference, fmr=1e-6).decision
    'no match'
    """
    return Pipeline(profile, threshold=threshold, fmr=fmr).match(probe, reference)


def _normalize_eyes(eyes: list[EyeResult], profile: Profile) -> None:
    """Set the `strip` of each of `eyes` that has a segmented image."""
    for eye in eyes:
        if eye.image is not None and eye.segmentation:
            eye.strip = profile.normalizer(eye.image, eye.segmentation)


def _encode_strips(eyes: list[EyeResult], profile: Profile, scheme_name: str) -> None:
    """Set the `template` of each of `eyes` that has a strip, and validate its scheme."""
    for eye in eyes:
        if eye.strip:
            eye.template = profile.encoder.encode(eye.strip)
        if eye.template:
            profile.scheme.require(eye.template.scheme, scheme_name)


def _set_error_paths(eyes: list[EyeResult], source_name: str) -> list[EyeResult]:
    for eye in eyes:
        if eye.error:
            eye.error.path = source_name or None
    return eyes


def _get_only_eye(eyes: list[EyeResult]) -> EyeResult:
    return get_single_eye({eye.side: eye.error or eye for eye in eyes})


def _to_templates_by_side(eyes: list[EyeResult]) -> TemplatesBySide:
    return {eye.side: eye.template_or_error for eye in eyes}


def _resolve_segmenter(segmenter: FilePath | Segmenter | None) -> Segmenter:
    if segmenter is None:
        return DEFAULT_SEGMENTER
    if isinstance(segmenter, str | os.PathLike):
        return NetworkSegmenter(segmenter)
    if not callable(segmenter):
        raise InvalidInputError(
            f"`segmenter` must be a model file or a callable, got {segmenter!r:.40}"
        )
    return segmenter
