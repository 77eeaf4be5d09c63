"""The schema of a profile file, and the conversion of its keys to and from pipeline stages."""

import json
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from osiriskit.decision.calibration import Calibration
from osiriskit.decision.guard import Guard
from osiriskit.decision.hamming_matcher import HammingMatcher
from osiriskit.encoding.bank import KernelBank
from osiriskit.encoding.bank_encoder import Encoder
from osiriskit.encoding.encoder import StripEncoder
from osiriskit.encoding.points import Points
from osiriskit.encoding.scheme import ColumnPadding, RowPadding, Scheme
from osiriskit.errors import InvalidInputError
from osiriskit.io import limits
from osiriskit.io.json_schema import DataclassSchema, JsonObject, convert_json, parse_versioned_json
from osiriskit.matching.hamming_parameters import HammingParameters
from osiriskit.matching.matcher import CosineMatcher, Matcher
from osiriskit.matching.refinement import Refinement
from osiriskit.profiles.upgrade import upgrade_calibration, upgrade_document

FORMAT_VERSION = 3
Conventions = Literal["standard", "osiris"]
_FileName = Annotated[str, msgspec.Meta(min_length=1)]

RULE_SCHEMA = DataclassSchema(
    HammingParameters,
    "rule",
    max_shift="reach",
    shift_step="step",
    shift_masks="shift_masks",
    overlap_weight="scaling",
    reference_overlap="typical",
    min_overlap="least_overlap",
    rotation_penalty="handicap",
    sparse_overlap="sparse",
    nominal_shift="usual_shift",
)
CALIBRATION_SCHEMA = DataclassSchema(
    Calibration,
    "thresholds",
    rates="rates",
    distances="distances",
    pair_count="pairs",
    default_fmr=None,
    subject_count="subjects",
)
_REFINEMENT_SCHEMA = DataclassSchema(
    Refinement,
    "refinement",
    cutoff="cutoff",
    gain="gain",
    overlap_power="overlap_power",
    null_variance_power="spread_power",
    nominal_null_variance="usual_spread",
    rotation_penalty="rotation_penalty",
)
_GUARD_SCHEMA = DataclassSchema(
    Guard,
    "guard",
    base_z_score="floor",
    overlap_penalty="area",
    artifact_penalties="doubts",
    mirror_symmetry_penalty="mirror",
    rotational_symmetry_penalty="rotation",
    outer_ring_penalty="outer",
    contact_lens_penalty="lens",
    inner_ring_penalty="inner",
    unrestored_penalty="unrestored",
    unrestored_lens_penalty="unrestored_lens",
    low_texture_penalty="coarse",
    shared_artifact_penalty="shared",
    unrestored_mirror_penalty="unrestored_mirror",
)


class _StoredPoints(msgspec.Struct):
    shape: tuple[int, int]
    gaps: list[
        Annotated[int, msgspec.Meta(ge=0, le=limits.MAX_STRIP_ROWS * limits.MAX_STRIP_COLUMNS)]
    ]


class StoredProfile(msgspec.Struct):
    """A profile file. It has either `kernels`, or an `encoder_id` and a `channel_count`.

    `points` and `kernels` may be the name of a bundled file.
    """

    name: str
    conventions: Conventions
    normalizer_id: str = msgspec.field(name="normalizer")
    calibration: dict[str, Any] | None = msgspec.field(name="thresholds")
    points: _StoredPoints | _FileName | None
    fingerprint: str = ""
    rule: dict[str, Any] | None = None
    refinement: dict[str, Any] | None = None
    guard: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    kernels: list[list[list[float]]] | _FileName | None = None
    row_padding: RowPadding | None = None
    column_padding: ColumnPadding = "wrap"
    encoder_id: str | None = msgspec.field(name="encoder", default=None)
    channel_count: int = msgspec.field(name="channels", default=0)

    def build_encoding(self) -> tuple[Scheme, Encoder | None]:
        """Return the scheme, and the encoder if the file holds a bank."""
        points = self._build_points()
        if self.encoder_id is not None:
            return Scheme(self.normalizer_id, self.encoder_id, self.channel_count, points), None
        if self.kernels is None or points is None or self.row_padding is None:
            raise InvalidInputError(
                "a profile needs the key encoder, or else kernels, points and row_padding;"
                f" {'kernels' if self.kernels is None else 'row_padding' if points else 'points'}"
                " is missing"
            )
        encoder = Encoder(_build_bank(self.kernels), points, self.row_padding, self.column_padding)
        return encoder.scheme(self.normalizer_id), encoder

    def build_matcher(self) -> Matcher:
        if self.points is None:
            return CosineMatcher()
        return HammingMatcher(
            RULE_SCHEMA.parse_object(self.rule),
            _REFINEMENT_SCHEMA.parse_object(self.refinement) if self.refinement else None,
            _GUARD_SCHEMA.parse_object(self.guard) if self.guard else None,
        )

    def build_calibration(self, scheme: Scheme) -> Calibration | None:
        if self.calibration and self.fingerprint != scheme.fingerprint:
            raise InvalidInputError(
                "thresholds were measured with another bank or other points:"
                f" fingerprint is {self.fingerprint!r:.40}, expected '{scheme.fingerprint}'"
            )
        return parse_calibration(self.calibration)

    def _build_points(self) -> Points | None:
        if isinstance(self.points, _StoredPoints):
            return Points.from_dict({"shape": list(self.points.shape), "gaps": self.points.gaps})
        return None if self.points is None else Points.load(self.points)


def parse_profile(text: str) -> StoredProfile:
    """Validate a profile file of any released format."""
    return convert_json(upgrade_document(parse_versioned_json(text, FORMAT_VERSION)), StoredProfile)


def parse_calibration(stored: JsonObject | None) -> Calibration | None:
    """Validate the key `thresholds` of a profile or a model, of any released format."""
    return upgrade_calibration(CALIBRATION_SCHEMA.parse_object(stored)) if stored else None


def serialize_profile(
    name: str,
    conventions: Conventions,
    scheme: Scheme,
    encoder: StripEncoder | None,
    matcher: Matcher,
    calibration: Calibration | None,
) -> str:
    """Return the content of a profile file, with one key on each line."""
    document = {
        "format": FORMAT_VERSION,
        "name": name,
        "conventions": conventions,
        "normalizer": scheme.normalizer,
        **(_serialize_matcher(matcher) if isinstance(matcher, HammingMatcher) else {}),
        "thresholds": calibration and CALIBRATION_SCHEMA.serialize_value(calibration),
        "fingerprint": scheme.fingerprint,
        "points": scheme.layout and scheme.layout.to_dict(),
        **_serialize_encoder(encoder, scheme),
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _serialize_matcher(matcher: HammingMatcher) -> JsonObject:
    return {
        "rule": RULE_SCHEMA.serialize_value(matcher.rule),
        "refinement": matcher.refinement and _REFINEMENT_SCHEMA.serialize_value(matcher.refinement),
        "guard": matcher.guard and _GUARD_SCHEMA.serialize_value(matcher.guard),
    }


def _serialize_encoder(encoder: StripEncoder | None, scheme: Scheme) -> JsonObject:
    if not isinstance(encoder, Encoder):
        return {"encoder": scheme.encoder, "channels": scheme.channels}
    return {
        "row_padding": encoder.row_padding,
        "column_padding": encoder.column_padding,
        "kernels": [kernel.tolist() for kernel in encoder.bank.kernels],
    }


def _build_bank(kernels: list[list[list[float]]] | str) -> KernelBank:
    if isinstance(kernels, str):
        return KernelBank.load(kernels)
    for index, kernel in enumerate(kernels):
        if len(lengths := set(map(len, kernel))) > 1:
            raise InvalidInputError(
                f"kernels[{index}]: rows must have one length, got {min(lengths)} to {max(lengths)}"
            )
    return KernelBank([np.array(kernel) for kernel in kernels])
