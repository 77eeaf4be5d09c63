"""Upgrade the profiles that formats 1 and 2 stored, in files and in galleries."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from osiriskit.decision.calibration import Calibration
from osiriskit.io.json_schema import JsonObject
from osiriskit.normalization.normalizer import FORMAT_1_NORMALIZER_IDS

if TYPE_CHECKING:
    from osiriskit.profile import Profile

_ASSUMED_IMAGES_PER_EYE = 10
# the bundled thresholds were measured on more pairs
_MIN_PAIRS_WITHOUT_MARGIN = 5_000_000


def upgrade_document(document: JsonObject) -> JsonObject:
    """Return the decoded JSON of a profile file with the keys of the current format."""
    # Format 1 stored the kind of contour, which implied the normalizer.
    if normalizer_id := FORMAT_1_NORMALIZER_IDS.get(str(document.get("contours"))):
        document = {"normalizer": normalizer_id} | document
    # Formats 1 and 2 selected OSIRIS's conventions by the profile's name.
    if document["format"] <= 2:
        conventions = "osiris" if document.get("name") == "osiris" else "standard"
        document = {"conventions": conventions} | document
    return document


def upgrade_calibration(calibration: Calibration) -> Calibration:
    """Add the safety margin that formats 1 and 2 lack, for a subject count estimated from pairs."""
    if calibration.subject_count is not None or calibration.pair_count >= _MIN_PAIRS_WITHOUT_MARGIN:
        return calibration
    return calibration.add_margin(math.isqrt(calibration.pair_count) // _ASSUMED_IMAGES_PER_EYE)


def upgrade_gallery_profile(stored: Profile, nearest: Profile) -> Profile:
    """Return the successor of a gallery's `stored` profile, if that was bundled with 0.1.0.

    `nearest` is the bundled profile nearest to its scheme. A profile with a user's thresholds is
    kept, since they hold only for the normalizer and the rule that they were measured with.
    """
    latest_scheme = stored.scheme.latest
    if latest_scheme == stored.scheme or stored.name != nearest.name:
        return stored
    predecessor = nearest.load(f"{nearest.name}-1")
    if stored.matcher != predecessor.matcher:
        return stored
    if (stored.scheme, stored.calibration) == (predecessor.scheme, predecessor.calibration):
        return nearest
    if stored.calibration:
        return stored
    return replace(
        nearest, scheme=latest_scheme, known_encoder=stored.known_encoder, calibration=None
    )
