"""Serialize Matplotlib figures, without a window or global state."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from osiriskit.errors import InvalidInputError

_METADATA_WITHOUT_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def serialize_figure(figure: Figure, file_format: str = "png") -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rc("pdf", fonttype=42)  # Publishers reject Type 3 fonts.
        # Keep text as text, and make the element ids deterministic.
        matplotlib.rc("svg", fonttype="none", hashsalt="osiriskit")
        # The placeholder glyph shows that.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            buffer, format=file_format, dpi=100, metadata=_METADATA_WITHOUT_DATE.get(file_format)
        )
    return buffer.getvalue()


def get_figure_format(path: Path) -> str:
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in ("png", "svg", "pdf", "jpg"):
        raise InvalidInputError(
            f"a plot must be a .png, .svg, .pdf or .jpg file, got '{path.suffix}'", path
        )
    return file_format


def escape_label(text: str) -> str:
    """Escape `text`, so that Matplotlib neither parses it as math nor hides it from a legend."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return " " + text.replace("$", r"\$")
