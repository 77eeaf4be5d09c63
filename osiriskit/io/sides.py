"""Normalize the spellings of the left and right eye labels."""

from osiriskit.errors import InvalidInputError

SIDE_NAMES = {"L": "left eye", "R": "right eye", "": "eye"}
_SIDES_BY_SPELLING = {"": "", "l": "L", "left": "L", "os": "L", "r": "R", "right": "R", "od": "R"}


def parse_side(text: object) -> str:
    """Return `L`, `R` or "" for the eye label `text`."""
    if (spelling := str("" if text is None else text).strip().lower()) not in _SIDES_BY_SPELLING:
        raise InvalidInputError(f"the eye must be left, right, L, R or empty, got '{text}'")
    return _SIDES_BY_SPELLING[spelling]
