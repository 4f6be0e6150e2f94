"""The errors that a user can act on."""

from importlib.util import find_spec


class InputError(ValueError):
    """A formula, data set or option that cannot be used; the message names the cause."""


class TooLargeError(InputError):
    """A problem past one of the stated limits; the message gives its size."""


class ConvergenceError(InputError):
    """A sampler or an optimiser that did not reach an answer which can be trusted, on this input."""


def check_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"the level must be between 0 and 1, as in 0.95, not {level}")
    return level


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise InputError(f"this needs the {extra} extra: run pip install '.[{extra}]' in nlj's folder")
