"""Each weight's posterior on a grid: the sum over all the other variables, with that one kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.inference.optimise import laplace
from nlj.inference.quadrature import exact
from nlj.inference.quadrature.adaptive import Windows, heaviest
from nlj.inference.quadrature.elimination_order import check_cost, check_work, weights_on
from nlj.inference.quadrature.windows import WINDOW_NODES
from nlj.model.named_priors import Component
from nlj.model.priors import Beta
from nlj.model.structure import Structure
from nlj.util.costs import MARGINALS_BUDGET
from nlj.util.gauss_rules import Rule
from nlj.util.sums import log_sum_exp

MAX_WEIGHTS = 12
MAX_NODES = 2048
MAX_POINTS = 2**26
"""The widest cell's grid may have so many points, with a node for every trial of each weight."""
_EDGES = np.sin(np.linspace(0, np.pi / 2, 8001)) ** 2
"""An exact marginal is summed in bins with these edges: closest at the ends, where a posterior can be narrowest."""
_FINE_POINTS = 64
"""So many lattice points give smooth quantiles."""
_FINE_ERROR = 1e-3
"""Past this error, a posterior is sampled."""
_MASS_GOAL = 1e-6
_MISPLACED_SDS = 3
"""How far from the mean the mass that is in error is taken to lie."""
_FAINT = 20.0
"""A choice of polarities with this many nats less mass than the best is left out."""


@dataclass(frozen=True)
class Marginal:
    """Masses at nodes, which give the moments."""

    nodes: np.ndarray
    masses: np.ndarray
    error: float = 0.0
    """The error of the mean."""

    @property
    def mean(self) -> float:
        return self.masses @ self.nodes

    @property
    def sd(self) -> float:
        return np.sqrt(self.masses @ (self.nodes - self.mean) ** 2)

    @cached_property
    def distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """Points from 0 to 1 and the chance of being under each. A node inside has half its mass on either side."""
        order = np.argsort(self.nodes)
        nodes, masses = self.nodes[order], self.masses[order]
        below = masses.cumsum() - masses * np.select([nodes == 0, nodes == 1], [0, 1], 0.5)
        return np.r_[0, nodes, 1], np.r_[0, below, 1]


@dataclass(frozen=True, kw_only=True)
class _Polynomial(Marginal):
    """A `base` density times a polynomial, which the masses determine: there are more nodes than its degree.

    On the prior's own nodes it could not be interpolated where data and a sharp prior disagree.
    """

    base: Beta

    @cached_property
    def distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """The base's exact mass in each bin, times the polynomial at the bin's middle."""
        from scipy.special import betainc

        a, b = self.base.a, self.base.b
        rule = self.base.rule(len(self.nodes))
        middles = (_EDGES[1:] + _EDGES[:-1]) / 2
        prior = np.where(middles < 0.5, np.diff(betainc(a, b, _EDGES)), -np.diff(betainc(b, a, 1 - _EDGES)))
        # Lagrange's formula in barycentric form, Π gaps · Σ term / gap. Its weights for a Gauss–Jacobi rule are
        # ±√(p·q·mass), by turns (Wang, Huybrechs & Vandewalle 2014).
        gaps = middles[:, None] - rule.p
        gaps[gaps == 0] = np.finfo(float).eps ** 2
        with np.errstate(divide="ignore"):
            log_terms = np.log(self.masses) + (np.log(rule.p * rule.q) - rule.log_mass) / 2
            terms = (-1.0) ** np.arange(len(rule.p)) * np.exp(log_terms - log_terms.max())
            log_bins = np.log(prior) + np.log(abs(gaps)).sum(1) + np.log(abs((terms / gaps).sum(1)))
        bins = np.exp(log_bins - log_bins.max())
        return _EDGES, np.r_[0, bins.cumsum()] / bins.sum()


class Marginals(NamedTuple):
    weights: list[Marginal]
    generative: np.ndarray
    """`[unknown polarity]`: its probability of being generative."""


def _normalised(logs: np.ndarray) -> np.ndarray:
    return np.exp(logs - log_sum_exp(logs, 0))


def exactly(structure: Structure, cells: Cells, priors: Sequence[Beta], most_points: float = MAX_POINTS) -> Marginals:
    """One data set's exact marginals. The kept weight has a node for each trial, and the others half as many."""
    degrees = exact.degrees(structure, cells)[:, 0].astype(int)
    nodes = degrees + np.array([math.ceil(prior.a) + math.ceil(prior.b) for prior in priors], int)
    check_cost("weights", len(nodes), MAX_WEIGHTS)
    check_cost("nodes for one weight", nodes.max(initial=0), MAX_NODES)
    check_work((weights_on(structure, cells.on) @ np.log2(nodes)).max(initial=0), most_points)
    rules = [prior.rule(degree // 2 + 1 + (degree < 2)) for prior, degree in zip(priors, degrees.tolist(), strict=True)]
    marginals: list[Marginal] = []
    for weight, prior in enumerate(priors):
        # What is left of the prior when whole powers of w and 1 − w are taken out has shapes in (0, 1].
        base = Beta(prior.a - (math.ceil(prior.a) - 1), prior.b - (math.ceil(prior.b) - 1))
        p, q, log_mass = base.rule(int(nodes[weight]))
        own = Rule(p, q, log_mass + (prior.a - base.a) * np.log(p) + (prior.b - base.b) * np.log(q))
        logs = exact.with_rules(
            structure, cells, [*rules[:weight], own, *rules[weight + 1 :]], (weight,), 4 * most_points
        )
        marginals.append(_Polynomial(p, _normalised(logs[0]), base=base))
    coins = range(len(priors), len(priors) + len(structure.unknown))
    generative = [_normalised(exact.with_rules(structure, cells, rules, (coin,))[0])[1] for coin in coins]
    return Marginals(marginals, np.array(generative))


class _Cases(NamedTuple):
    """The choices of polarities under one product of priors."""

    log_masses: np.ndarray
    errors: np.ndarray
    polarities: np.ndarray
    nodes: list[np.ndarray]
    """For each weight, `[node or its log mass, node]`, over all the cases."""


def on_windows(mixture: Sequence[Component], cells: Cells, seed: int) -> Marginals:
    """One data set's marginals. Shifted grids put a weight's nodes so close that they give its quantiles too."""
    parts = [_weighted_nodes(part, cells, seed) for part in mixture]
    log_masses = np.concatenate([part.log_masses for part in parts])
    shares = _normalised(log_masses)
    error = shares @ np.concatenate([part.errors for part in parts])
    check_cost("error, on a ridge or with several modes", error, _FINE_ERROR)
    marginals = []
    for of_parts in zip(*(part.nodes for part in parts), strict=True):
        nodes, logs = np.concatenate(of_parts, axis=1)
        own_error = abs(log_sum_exp(logs, 0) - log_sum_exp(log_masses, 0))
        check_cost("error", own_error, _FINE_ERROR)
        marginal = Marginal(nodes, _normalised(logs))
        marginals.append(replace(marginal, error=_MISPLACED_SDS * max(error, own_error) * marginal.sd))
    return Marginals(marginals, shares @ np.concatenate([part.polarities for part in parts]))


def _weighted_nodes(part: Component, cells: Cells, seed: int) -> _Cases:
    log_share, structure, priors, settled = part
    widest = weights_on(structure, cells.on).sum(1).max(initial=0)
    check_work(widest * math.log2(WINDOW_NODES), MARGINALS_BUDGET / _FINE_POINTS)
    check_cost("unknown polarities", len(structure.unknown), laplace.MOST_POLARITIES)
    modes, left_out = heaviest(laplace.gaussians(structure, cells.likelihood(structure), priors))
    matters = modes.log_share(modes.data_set) > -_FAINT
    modes = modes.select(matters)
    left_out = left_out[matters]
    check_cost("error, with several modes", np.exp(modes.log_share(modes.data_set)) @ left_out, _FINE_ERROR)

    keeping = [Windows.of(structure, cells, priors, modes, seed, (weight,)) for weight in range(len(priors))]
    work = len(left_out) * sum(windows.plan.work for windows in keeping)
    check_cost("evaluations", _FINE_POINTS * work, MARGINALS_BUDGET)
    whole = Windows.of(structure, cells, priors, modes, seed).refine(left_out + _MASS_GOAL, MARGINALS_BUDGET / 4)
    check_cost("error, on a ridge", _normalised(whole.log_integrals) @ whole.errors, _FINE_ERROR)

    affordable = 2 ** int(math.log2(MARGINALS_BUDGET / (work + 1)))
    points = int(np.clip(whole.points.max(), _FINE_POINTS, affordable))
    mode, point = np.indices((len(left_out), points)).reshape(2, -1)
    nodes = []
    for weight, windows in enumerate(keeping):
        offsets = windows.offsets(0 * point, point)
        logs = windows.log_sums(mode, offsets) + log_share - np.log(points)
        nodes.append(np.stack([windows.rule(weight, mode, offsets)[0].ravel(), logs.ravel()]))
    polarities = np.tile(np.array(settled, float), (len(left_out), 1)) if settled else modes.polarities
    return _Cases(whole.log_integrals + log_share, whole.errors + left_out, polarities, nodes)
