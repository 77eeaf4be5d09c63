"""Exit codes. docs/commands.md lists them for users."""

import re

from osiriskit.errors import IrisError, NoEyeError, RefusedError

SUCCESS = 0
NO_MATCH = 1
USAGE_ERROR = 2
INCOMPLETE = 3
INTERNAL_ERROR = 70
INTERRUPTED = 130
BROKEN_PIPE = 141


def get_error_exit_code(error: IrisError) -> int:
    return INCOMPLETE if isinstance(error, NoEyeError | RefusedError) else USAGE_ERROR


def get_decision_exit_code(decision: str) -> int:
    return {"match": SUCCESS, "no match": NO_MATCH}.get(decision, INCOMPLETE)


def get_error_kind(error: IrisError) -> str:
    """Return the name of the documented type of `error` in snake case, such as `not_found`."""
    error_type = next(c for c in type(error).__mro__ if c.__module__ == IrisError.__module__)
    return "_".join(re.findall("[A-Z][a-z]+", error_type.__name__)[:-1]).lower()
