"""Normalize subject names."""

import unicodedata

from osiriskit.errors import InvalidInputError
from osiriskit.io import limits


def normalize_subject_name(text: object) -> str:
    """Return `text` stripped and in Unicode NFC, since keyboards and file systems differ in
    form.
    """
    if (
        not (isinstance(text, str) and text.strip())
        or "\0" in text
        or len(text) > limits.MAX_SUBJECT_CHARACTERS
    ):
        raise InvalidInputError(
            f"a subject must be text of 1 to {limits.MAX_SUBJECT_CHARACTERS} characters,"
            f" got {text!r:.40}"
        )
    return unicodedata.normalize("NFC", text.strip())
