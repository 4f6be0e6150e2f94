"""Priors on one weight. A prior supplies its own nodes and masses, so one integrator serves them all."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nlj.likelihood.gates import log_zero
from nlj.util.backend import Number, namespace
from nlj.util.gauss_rules import Rule, gauss_beta, nodes_for, traced_gauss_beta
from nlj.util.sums import log_sum_exp

MIN_SHAPE, MAX_SHAPE = 1e-4, 1e6
SPIKE_SHAPE = 0.2
"""See `Density`."""
MAX_TILT = 100.0
"""A rule is sized for this one, when the tilt's value is not known yet."""
_DEGREE_FOR_A_TILT, _LEAST_DEGREE = 0.8, 24
"""Relative to its least value, e^(tilt·w) is to 1e-16 a polynomial of the first × |tilt| + the second degree."""
_MOST_LOOKED_UP = 1000
"""Trials, up to which a table of rising factorials may serve."""
_STIRLING_FROM = 20
"""From here, four terms of Stirling's series are right to rounding."""
_UNSEEN_EVENTS = 1e-8


class Density(NamedTuple):
    """A prior as numbers: e^log_scale · w^(a − 1) · (1 − w)^(b − 1) · e^(tilt·w), and masses on 0 and on 1.

    A Beta with a tiny shape has a spike at that end, too long in logits for any window. Under a `floor` that the data
    cannot tell from the end itself, the density then fades out, and the mass that it loses is put on the end.
    """

    a: Number
    b: Number
    tilt: Number
    log_scale: Number
    log_zero: Number
    log_one: Number
    floor_at_zero: Number = 0.0
    floor_at_one: Number = 0.0

    @property
    def has_spikes(self) -> bool:
        return bool(np.any(self.floor_at_zero) or np.any(self.floor_at_one))

    def without_spikes(self) -> tuple[Number, Number]:
        """Shapes by which to place a window: a spike is left to its point mass."""
        return self.a + (self.floor_at_zero > 0), self.b + (self.floor_at_one > 0)


@dataclass(frozen=True)
class Beta:
    a: Number
    b: Number

    def __str__(self) -> str:
        return f"beta({self.a:g},{self.b:g})"

    @property
    def mean(self) -> float:
        return self.a / (self.a + self.b)

    def rule(self, size: int) -> Rule:
        """Exact for polynomials up to degree 2·size − 1."""
        if namespace(self.a, self.b) is np:
            return gauss_beta(self.a, self.b, size)
        return Rule(*traced_gauss_beta(self.a, self.b, size))

    def log_moment(self, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """log E[w^events · (1 − w)^misses] = log B(a + events, b + misses) − log B(a, b)."""
        trials = events + misses
        most = trials.max(initial=0)
        if most < min(len(events), _MOST_LOOKED_UP):  # many small counts: look them up
            steps = np.log(np.add.outer([self.a, self.b, self.a + self.b], np.arange(most)))
            rising = np.pad(steps.cumsum(1), ((0, 0), (1, 0)))
            return rising[0][events.astype(int)] + rising[1][misses.astype(int)] - rising[2][trials.astype(int)]
        return log_beta(self.a + events, self.b + misses) - log_beta(self.a, self.b)


def log_beta(a: Any, b: Any) -> Any:
    """log B(a, b) by Stirling's series, in which nothing cancels: three log-gammas lose two digits of 10¹² trials."""
    small = np.minimum(a, b)
    large = np.maximum(a, b)
    total = small + large
    main = (small - 0.5) * np.log(small / total) + (large - 0.5) * np.log1p(-small / total)
    return main + np.log(2 * np.pi / total) / 2 + _stirling_gap(small) + _stirling_gap(large) - _stirling_gap(total)


def _stirling_gap(x: Any) -> Any:
    """log Γ(x) less Stirling's formula: Σ B₂ₖ / (2k(2k − 1) · x^(2k − 1)). SciPy's `gammaln` would cost its import."""
    x = np.asarray(x, float)
    inverse = 1 / x**2
    gaps = np.array((1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / x)
    is_small = x < _STIRLING_FROM
    values, places = np.unique(x[is_small], return_inverse=True)
    exact = [math.lgamma(value) - (value - 0.5) * math.log(value) + value - math.log(math.tau) / 2 for value in values]
    gaps[is_small] = np.array(exact)[places]
    return gaps


UNIFORM = Beta(1.0, 1.0)


@dataclass(frozen=True)
class Prior:
    """`body` and two point masses, times w^power · e^(tilt·w), normalised. The numbers may be traced by JAX.

    A posterior moment is the prior's, times the evidence with that `power` over the evidence without.
    """

    body: Beta = UNIFORM
    ends: tuple[Number, Number] | None = None
    """The masses on 0 and on 1. The body has the rest."""
    tilt: Number = None
    power: int = 0

    @property
    def is_beta(self) -> bool:
        return self.ends is None and self.tilt is None

    @property
    def is_boolean(self) -> bool:
        return self.ends is not None and namespace(*self.ends) is np and sum(self.ends) == 1

    def nodes(self, degree: Any) -> Any:
        """How many nodes integrate a polynomial of this degree to rounding."""
        if self.is_boolean:
            return 0 * degree + 2
        tilt = self.tilt if namespace(self.tilt) is np else MAX_TILT
        for_tilt = 0 if tilt is None else math.ceil(_DEGREE_FOR_A_TILT * abs(tilt)) + _LEAST_DEGREE
        return nodes_for(degree + self.power + for_tilt) + len(self.ends or ())

    @cached_property
    def log_total(self) -> Number:
        """log E[w^power · e^(tilt·w)] under the body and the ends: what normalises the prior."""
        return 0.0 if self.tilt is None and not self.power else log_sum_exp(self._rule(self.nodes(0)).log_mass, 0)

    def rule(self, size: int) -> Rule:
        p, q, log_mass = self._rule(size)
        return Rule(p, q, log_mass - self.log_total)

    def _rule(self, size: int) -> Rule:
        if self.ends is None:
            return self._weighted(self.body.rule(size))
        inside = self.body.rule(max(size - 2, 1))
        xp = namespace(*self.ends)
        log_mass = xp.concatenate([inside.log_mass + _log(1 - sum(self.ends)), xp.stack([*map(_log, self.ends)])])
        rule = Rule(np.r_[inside.p, 0, 1], np.r_[inside.q, 1, 0], log_mass)
        return self._weighted(Rule(*(part[-size:] for part in rule)))  # two nodes are the ends alone

    def _weighted(self, rule: Rule) -> Rule:
        # JAX gets a copy of a cached rule, since it remembers an array's type from one precision to the next.
        log_mass = rule.log_mass if self.tilt is None else rule.log_mass.copy() + self.tilt * rule.p.copy()
        return rule._replace(log_mass=log_mass + self.power * _log(rule.p) if self.power else log_mass)

    def density(self, trials: float, unseen_events: float) -> Density:
        """The density for so many trials. A spike's floor is the weight at which they would have `unseen_events`."""
        zero, one = self.ends or (0.0, 0.0)
        a, b = self.body.a + self.power, self.body.b
        tilt = self.tilt or 0.0
        log_scale = _log(1 - zero - one) - log_beta(self.body.a, b)
        log_ends = [_log(0.0 if self.power else zero), _log(one) + tilt]
        floors = [0.0, 0.0]
        for end, shape in enumerate((a, b)):
            if shape < SPIKE_SHAPE:
                # The mass that fades is ∫ w^(shape − 1) · floor / (w + floor) dw = floor^shape · π / sin(π · shape).
                floors[end] = unseen_events / (1 + trials + a + b)
                log_faded = shape * math.log(floors[end]) + math.log(math.pi / math.sin(math.pi * shape))
                log_ends[end] = log_scale + log_faded
        normalised = (log - self.log_total for log in (log_scale, *log_ends))
        return Density(a, b, tilt, *normalised, *floors)

    def log_moment(self, events: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """log E[w^events · (1 − w)^misses], for a prior with no tilt."""
        inside = self.body.log_moment(events + self.power, misses)
        if self.ends is None:
            return inside - self.log_total
        zero, one = self.ends
        at_ends = _log(zero * (events + self.power == 0) + one * (misses == 0))
        return np.logaddexp(inside + _log(1 - zero - one), at_ends) - self.log_total


def densities(priors: tuple[Prior, ...], trials: float = 0, unseen_events: float = _UNSEEN_EVENTS) -> Density:
    """The priors' densities, as one record with an entry for each weight."""
    known = {prior: prior.density(trials, unseen_events) for prior in set(priors)}
    return Density(*np.array([known[prior] for prior in priors], float).reshape(-1, len(Density._fields)).T)


def _log(mass: Number) -> Number:
    """With a finite log 0, as in the kernels, and no gradient there."""
    xp = namespace(mass)
    mass = xp.asarray(mass, float) if xp is np else mass
    return xp.where(mass > 0, xp.log(xp.where(mass > 0, mass, 1)), log_zero(mass.dtype))


@dataclass(frozen=True)
class Fixed:
    """A weight that is known."""

    mean: float

    def __str__(self) -> str:
        return f"{self.mean:g}"

    def rule(self, size: int) -> Rule:
        return Rule(np.full(size, self.mean), np.full(size, 1 - self.mean), np.full(size, -math.log(size)))


FAIR_COIN = Prior(ends=(0.5, 0.5))
"""The prior on an unknown polarity."""
