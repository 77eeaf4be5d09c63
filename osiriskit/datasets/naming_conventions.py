"""Infer subjects and sides from the file naming conventions of public datasets."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence

from osiriskit.datasets.subject_names import normalize_subject_name
from osiriskit.errors import InvalidInputError, format_count
from osiriskit.io.sides import parse_side

_log = logging.getLogger(__name__)
Label = tuple[str, str]
"""A subject and a side: `L`, `R` or empty."""

_SIDE_PATTERN = "l|r|left|right"
_MIN_MATCHING_FRACTION = 0.25  # a few names can match a convention by chance


def _parse_label(match: re.Match[str]) -> Label:
    return normalize_subject_name(match["subject"]), parse_side(match.groupdict().get("eye") or "")


def _parse_ubiris2_label(match: re.Match[str]) -> Label:
    # Each subject's two eyes are two consecutive classes.
    class_id = int(match["class"])
    return str((class_id + 1) // 2), "R" if class_id % 2 else "L"


def _parse_mmu2_label(match: re.Match[str]) -> Label:
    return match["subject"], "L" if match["eye"] == "1" else "R"


# Each pattern is matched against a file's relative path without its suffix.
_CONVENTIONS: dict[str, tuple[str, Callable[[re.Match[str]], Label]]] = {
    "subject/side folders": (rf"(?P<subject>[^/]+)/(?P<eye>{_SIDE_PATTERN})/[^/]+", _parse_label),
    "CASIA names": (r"S(?P<subject>\d{4})(?P<eye>[LR])\d\d", _parse_label),
    "CASIA 1 names": (r"(?P<subject>\d{3})_[12]_\d", _parse_label),
    "IIT Delhi names": (r"(?P<subject>\d{3})[/_]\d\d_(?P<eye>[LR])", _parse_label),
    "MMU 1 names": (r"(?P<subject>[a-z]+)(?P<eye>[lr])[1-5]", _parse_label),
    "MMU 2 names": (r"(?P<subject>\d{2,3})0(?P<eye>[12])0[1-5]", _parse_mmu2_label),
    "UBIRIS 1 names": (r"Img_(?P<subject>\d+)_\d_\d+", _parse_label),
    "UBIRIS 2 names": (r"C(?P<class>\d+)_S\d_I\d+", _parse_ubiris2_label),
    "subject_side names": (rf"(?P<subject>[^/_]+)_(?P<eye>{_SIDE_PATTERN})_\d+", _parse_label),
}
_PATTERN_HINT = (
    "pass a `pattern` that locates the subject and the eye, such as '{subject}/{eye}_*' (or"
    " '{subject}/*' if each directory is one eye), or a manifest with path,subject,eye"
)


def infer_labels(names: Sequence[str], pattern: str | None = None) -> tuple[str, dict[int, Label]]:
    """Return the convention that matches the most `names`, and its labels by name index.

    `names` have no suffixes. Unmatched names are skipped, because datasets often include other
    images. With `pattern`, only that pattern is tried.
    """
    conventions = (
        {f"the pattern {pattern}": (_translate_pattern(pattern), _parse_label)}
        if pattern
        else _CONVENTIONS
    )
    matches_by_convention: dict[str, dict[int, re.Match[str]]] = {}
    for convention, (expression, _) in conventions.items():
        regex = re.compile(f"(?P<prefix>(?:.*/)?)(?:{expression})", re.IGNORECASE)
        matches_by_convention[convention] = {
            i: match for i, match in enumerate(map(regex.fullmatch, names)) if match
        }
        if len(matches_by_convention[convention]) == len(names):
            break
    best_convention = max(
        matches_by_convention, key=lambda convention: len(matches_by_convention[convention])
    )
    best_matches = matches_by_convention[best_convention]
    unmatched_names = [name for index, name in enumerate(names) if index not in best_matches]
    if not best_matches or (
        not pattern and len(best_matches) < _MIN_MATCHING_FRACTION * len(names)
    ):
        raise InvalidInputError(
            f"cannot infer the subject of {unmatched_names[0]}; {_PATTERN_HINT}"
        )
    for other_convention, other_matches in matches_by_convention.items():
        extra_indices = other_matches.keys() - best_matches.keys()
        if len(extra_indices) > max(len(unmatched_names) / 2, 1):
            raise InvalidInputError(
                f"the directory mixes {best_convention} and {other_convention},"
                f" such as {names[min(extra_indices)]}; {_PATTERN_HINT}"
            )
    if best_convention == "subject/side folders":
        _validate_subject_directories(best_matches.values())
    if unmatched_names:
        _log.warning(
            "Skipped %s not matching %s, such as %s.",
            format_count(len(unmatched_names), "file"),
            best_convention,
            unmatched_names[0],
        )
    return best_convention, {
        index: conventions[best_convention][1](match) for index, match in best_matches.items()
    }


def _validate_subject_directories(matches: Iterable[re.Match[str]]) -> None:
    """Raise if a subject's name occurs under two parents, as in a/1/L and b/1/L.

    The name could be one subject, two subjects or a session number.
    """
    prefixes: dict[str, str] = {}
    for subject, prefix in (match.group("subject", "prefix") for match in matches):
        if prefixes.setdefault(subject, prefix) != prefix:
            raise InvalidInputError(
                f"{prefixes[subject]}{subject} and {prefix}{subject} could be one subject or two;"
                f" {_PATTERN_HINT}"
            )


def _translate_pattern(pattern: str) -> str:
    """Return the regular expression for `pattern`.

    `pattern` is a glob with {subject}, {eye} and *, or a regular expression with those groups.
    """
    if "(?P<" not in pattern:
        placeholders = {
            "{subject}": "(?P<subject>[^/]+?)",
            "{eye}": f"(?P<eye>{_SIDE_PATTERN})",
            "*": "[^/]*",
        }
        stem = re.sub(r"\.(\w{3,4}|\*)$", "", pattern.replace("\\", "/"))
        expression = "".join(
            placeholders.get(token) or re.escape(token)
            for token in re.split(r"(\{subject\}|\{eye\}|\*)", stem)
        )
    else:
        stem = re.sub(r"(\\\.\w{3,4})?\$?$", "", pattern.removeprefix("^"))
        expression = f"[^/]*?(?:{stem})[^/]*"
    try:
        if "subject" in re.compile(expression).groupindex:
            return expression
    except re.error as error:
        raise InvalidInputError(f"`pattern` {pattern} is not valid: {error}") from None
    raise InvalidInputError(f"`pattern` must contain {{subject}}, got {pattern}")
