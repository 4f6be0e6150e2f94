"""One setting of the background model, checked."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nlj.background.panels import Objects
from nlj.background.partitions import Features
from nlj.model.lowering import expressions
from nlj.model.named_priors import parse_beta
from nlj.model.priors import Beta, Fixed
from nlj.model.wiring import wire_binary
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_FEATURE_LEVELS
from nlj.util.messages import suggestion
from nlj.util.values import fold, level_key, parse_value

_GAMMA_RANGE, _CONCENTRATION_RANGE = (0.1, 1e4), (1e-6, 1e6)
(_expression,) = expressions(wire_binary("1 + (cause - preventer) + generative"), np.ones((1, 4), bool))
assert _expression is not None
CIRCUIT = _expression

WEIGHTS = (
    "base_rate",
    "cause_strength",
    "preventer_strength",
    "preventer_rate",
    "generative_rate",
    "generative_strength",
)


class Gamma(NamedTuple):
    shape: float
    rate: float

    def __str__(self) -> str:
        return f"gamma({self.shape:g},{self.rate:g})"


class Hyperparameters(NamedTuple):
    base_rate: Beta | Fixed
    cause_strength: Beta | Fixed
    preventer_strength: Beta | Fixed
    preventer_rate: Beta | Fixed
    generative_rate: Beta | Fixed
    generative_strength: Beta | Fixed
    alpha: float | Gamma
    concentration: float
    cause_rate: float
    relevance: float | None
    generative: bool

    @property
    def weights(self) -> list[str]:
        """The names among `WEIGHTS` that the model has."""
        return [name for name in WEIGHTS if self.generative or not name.startswith("generative")]


def parse_hyperparameter(name: str, given: Any) -> Any:
    if name == "relevance" and given is None:
        return None
    if name == "alpha" and (match := re.fullmatch(r"unknown|gamma\((.+),(.+)\)", fold(given).replace(" ", ""))):
        shape, rate = match.groups("1")
        return Gamma(_number("alpha's shape", shape, *_GAMMA_RANGE), _number("alpha's rate", rate, *_GAMMA_RANGE))
    if name in ("alpha", "concentration"):
        return _number(name, given, *_CONCENTRATION_RANGE)
    if name not in WEIGHTS:
        return _number(name, given, 0, 1)
    if isinstance(given, Fixed):
        return given
    if not isinstance(given, Beta) and not isinstance(parse_value(given), str):
        return Fixed(_number(name, given, 0, 1))
    try:
        return parse_beta(given)
    except InputError as error:
        raise InputError(f"{name} must be a number from 0 to 1, or a prior: {error}") from None


def _number(name: str, given: Any, low: float, high: float) -> float:
    value = parse_value(given)
    if isinstance(value, str) or not (math.isfinite(value) and low <= value <= high):
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {given}")
    return float(value)


def declare_levels(objects: Objects, declared: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Each feature's levels: those seen, then the others that were declared, by name or as a total."""
    levels = {name: list(seen) for name, seen in objects.levels.items()}
    names = {fold(name): name for name in levels}
    for given, wanted in declared.items():
        if fold(given) not in names:
            raise InputError(f"levels names an unknown feature {given!r}: {suggestion(given, levels, 'features')}")
        seen = levels[names[fold(given)]]
        if isinstance(wanted, int | np.integer):
            if not len(seen) <= wanted <= MAX_FEATURE_LEVELS:
                raise InputError(
                    f"feature {given!r} can have {len(seen)} to {MAX_FEATURE_LEVELS:,} levels here, not {wanted}"
                )
            seen += [None] * (wanted - len(seen))
            continue
        others = {level_key(level): parse_value(level) for level in wanted}
        for level in list(seen):
            if others.pop(fold(level), None) is None:
                raise InputError(f"feature {given!r} has the level {level!r}, which is not among those declared")
        seen += others.values()
    return levels


def encode_features(values: Mapping[str, np.ndarray], levels: Mapping[str, list[Any]], objects: int) -> Features:
    widths = [len(levels[name]) for name in values]
    if sum(widths) > MAX_FEATURE_LEVELS:
        raise TooLargeError(f"the features have {sum(widths):,} levels in all; the limit is {MAX_FEATURE_LEVELS:,}")
    has = np.zeros((objects, sum(widths)))
    for start, codes in zip(np.cumsum([0, *widths]), values.values(), strict=False):
        has[np.arange(objects), start + codes] = 1
    return Features(has, np.repeat(np.eye(len(widths)), widths, axis=0))
