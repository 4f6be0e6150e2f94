"""Priors on a weight. A prior supplies its own nodes and masses, so one integrator serves them all."""

import math
import re
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nlj.errors import InputError
from nlj.kernels.quadrature import Rule, gauss_beta

MIN_SHAPE, MAX_SHAPE = 1e-4, 1e6
_BETA = re.compile(r"beta\(([^,]+),([^,]+)\)")


class Nodes(Protocol):
    def rule(self, size: int) -> Rule:
        """Nodes and masses that are exact for polynomials up to degree 2·size − 1."""

    def __hash__(self) -> int: ...


class Prior(Nodes, Protocol):
    def log_moment(self, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """log E[w^events · (1 − w)^misses]."""


@dataclass(frozen=True)
class Beta:
    a: float
    b: float

    def __str__(self) -> str:
        return f"beta({self.a:g},{self.b:g})"

    @property
    def mean(self) -> float:
        return self.a / (self.a + self.b)

    def rule(self, size: int) -> Rule:
        return gauss_beta(self.a, self.b, size)

    def log_moment(self, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
        return _log_rising(self.a, events) + _log_rising(self.b, misses) - _log_rising(self.a + self.b, events + misses)

    def size_biased(self) -> "Beta":
        """The density w·p(w)/mean. Evidence under it, over evidence under p, is the posterior mean over `mean`."""
        return Beta(self.a + 1, self.b)


def _log_rising(start: float, counts: np.ndarray) -> np.ndarray:
    """log start·(start + 1)·… to `counts` factors. SciPy's `gammaln` would cost its import."""
    most = int(counts.max(initial=0))
    values, places = (range(most + 1), counts.astype(int)) if most < len(counts) else (counts.tolist(), slice(None))
    return np.array([math.lgamma(start + count) for count in values])[places] - math.lgamma(start)


@dataclass(frozen=True)
class Fixed:
    """A weight that is known."""

    mean: float

    def __str__(self) -> str:
        return f"{self.mean:g}"

    def rule(self, size: int) -> Rule:
        return Rule(np.full(size, self.mean), np.full(size, 1 - self.mean), np.full(size, -math.log(size)))


@dataclass(frozen=True)
class FairCoin:
    """The prior on an unknown polarity."""

    def rule(self, size: int) -> Rule:
        return Rule(np.array([0.0, 1.0]), np.array([1.0, 0.0]), np.log([0.5, 0.5]))


UNIFORM = Beta(1.0, 1.0)


def parse_prior(text: str | Beta) -> Beta:
    """The prior named `uniform` or `beta(a,b)`."""
    if isinstance(text, Beta):
        return text
    name = "".join(str(text).lower().split())
    if name == "uniform":
        return UNIFORM
    if not (match := _BETA.fullmatch(name)):
        raise InputError(f"unknown prior {text!r}: write uniform, or beta(a,b) as in beta(2,5)")
    try:
        a, b = map(float, match.groups())
    except ValueError:
        raise InputError(f"prior {text!r}: a and b must be numbers, as in beta(2,5)") from None
    if not all(MIN_SHAPE <= shape <= MAX_SHAPE for shape in (a, b)):
        raise InputError(f"prior {text!r}: a and b must be between {MIN_SHAPE:g} and {MAX_SHAPE:,.0f}")
    return Beta(a, b)
