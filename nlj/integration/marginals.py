"""Each weight's posterior, as the derivative of the log evidence in the masses of that weight's nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.integration import exact
from nlj.integration.adaptive import Grids
from nlj.integration.dense import log_joint, masses_by_axis
from nlj.integration.limits import TooCostlyError
from nlj.integration.peaks import find_peaks
from nlj.integration.plan import Axis
from nlj.kernels.blocks import bucket, log_sum_exp
from nlj.kernels.compiling import COMPILE_WORK, MOST_ENTRIES
from nlj.kernels.elimination import Rows, Step, eliminate
from nlj.kernels.quadrature import Rule
from nlj.model.named_priors import Component
from nlj.model.priors import Beta
from nlj.model.wiring import Wiring

MAX_WEIGHTS = 12
MAX_NODES = 2048
MAX_WORK = 2**26
"""A derivative keeps the whole grid, so this is lower than for the evidence alone."""
_EDGES = np.sin(np.linspace(0, np.pi / 2, 8001)) ** 2
"""Of the bins in which an exact marginal is summed: closest at the ends, where a posterior can be narrowest."""
_FINE_POINTS, _FINE_WORK, _FINE_ERROR = 64, 2**29, 1e-3
"""Lattice points for smooth quantiles; the work that a posterior may take; and the error past which it is sampled."""


@dataclass(frozen=True)
class Marginal:
    """Masses at nodes, which give the moments."""

    nodes: np.ndarray
    masses: np.ndarray
    error: float = 0.0
    """Of the mean."""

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

        rule, a, b, middles = self.base.rule(len(self.nodes)), self.base.a, self.base.b, (_EDGES[1:] + _EDGES[:-1]) / 2
        prior = np.where(middles < 0.5, np.diff(betainc(a, b, _EDGES)), -np.diff(betainc(b, a, 1 - _EDGES)))
        # Lagrange's formula, whose weights for a Gauss–Jacobi rule are ±√(p·q·mass), in logarithms.
        gaps = middles[:, None] - rule.p
        log_gaps = np.log(np.maximum(np.abs(gaps), 1e-300))
        with np.errstate(divide="ignore"):
            log_nodes = np.log(self.masses) + (np.log(rule.p * rule.q) - rule.log_mass) / 2
            logs = (log_gaps.sum(1) + np.log(prior))[:, None] - log_gaps + log_nodes
        signs = (-1.0) ** (np.arange(len(rule.p)) + (gaps < 0).sum(1)[:, None]) * np.where(gaps < 0, -1, 1)
        bins = np.abs((signs * np.exp(logs - logs.max())).sum(1))
        return _EDGES, np.r_[0, bins.cumsum()] / bins.sum()


@dataclass(frozen=True)
class _Own:
    """A prior that equals no other weight's, so that steps are not merged and each weight keeps its own masses."""

    prior: Beta
    weight: int

    @property
    def base(self) -> Beta:
        """What is left of the prior when whole powers of w and 1 − w are taken out: its shapes are in (0, 1]."""
        return Beta(self.prior.a - (math.ceil(self.prior.a) - 1), self.prior.b - (math.ceil(self.prior.b) - 1))

    def rule(self, size: int) -> Rule:
        p, q, log_mass = self.base.rule(size)
        log_mass = log_mass + (self.prior.a - self.base.a) * np.log(p) + (self.prior.b - self.base.b) * np.log(q)
        return Rule(p, q, log_mass - np.logaddexp.reduce(log_mass))


def exactly(wiring: Wiring, cells: Cells, priors: Sequence[Beta], may_compile: bool = True) -> list[Marginal]:
    """For one data set. Among many, each size would need a kernel of its own, where windows share one."""
    nodes = exact.trials_on(cells)[:, 0] + [math.ceil(prior.a) + math.ceil(prior.b) for prior in priors]
    too_large = TooCostlyError("the posterior's grid would be too large")
    if len(nodes) > MAX_WEIGHTS or nodes.max() > MAX_NODES or (cells.on @ np.log2(nodes) > np.log2(MAX_WORK)).any():
        raise too_large
    dense = nodes.prod() <= MOST_ENTRIES and nodes.prod() * len(cells.on) <= COMPILE_WORK
    axes = [Axis(_Own(priors[j], j), int(size) if dense else bucket(int(size), 4)) for j, size in enumerate(nodes)]
    rules = [axis.prior.rule(axis.size) for axis in axes]
    if dense:
        masses = [own[0] for own in masses_by_axis(log_joint(wiring, cells, dict(enumerate(rules))))]
    else:
        if (
            not may_compile
            or (plan := exact.plan_for(exact.expressions_of(wiring, cells), tuple(axes))).work > MAX_WORK
        ):
            raise too_large
        rows, _ = exact.distinct_rows(plan, cells.events.astype(int), (cells.trials - cells.events).astype(int))
        with jax.enable_x64(True):
            found = _masses(plan.steps, [np.stack(rules[a.prior.weight]) for a in plan.axes], rows)[1] if rows else []
        read = dict(zip(plan.axes, map(np.asarray, found), strict=True))
        masses = [read.get(axis, np.exp(rule.log_mass)) for axis, rule in zip(axes, rules, strict=True)]
    return [_Polynomial(rule.p, own, base=axis.prior.base) for axis, rule, own in zip(axes, rules, masses, strict=True)]


def on_windows(mixture: Sequence[Component], cells: Cells, seed: int) -> list[Marginal]:
    """For one data set. Shifted grids put a weight's nodes so close together that they give its quantiles too."""
    parts = [_weighted_nodes(part, cells, seed) for part in mixture]
    totals, errors = (np.array([part[i] for part in parts]) for i in (1, 2))
    shares = np.exp(totals - log_sum_exp(totals, 0))
    if (error := shares @ errors) > _FINE_ERROR:
        raise TooCostlyError("the posterior is a ridge, too thin for a grid")
    marginals = []
    for own in zip(*(part[0] for part in parts), strict=True):
        masses = np.concatenate([share * each.masses for share, each in zip(shares, own, strict=True)])
        marginal = Marginal(np.concatenate([each.nodes for each in own]), masses)
        marginals.append(replace(marginal, error=3 * error * marginal.sd))
    return marginals


def _weighted_nodes(part: Component, cells: Cells, seed: int) -> tuple[list[Marginal], float, float]:
    """The marginals under one product of priors; its log evidence, with its share; and the error of that."""
    log_share, wiring, priors = part
    exact.check_grid(wiring, cells, np.full(len(priors), 16))
    peaks = find_peaks(wiring, cells, priors)
    grids = Grids.of(wiring, cells, priors, peaks._replace(thin=~np.ones_like(peaks.thin)), seed, all_windows=True)
    if not peaks.alone[0] or not grids.plan.stages or 3 * _FINE_POINTS * grids.plan.work > _FINE_WORK:
        raise TooCostlyError("the posterior's grid would be too large")
    (total, error), used = grids.refine(np.array([1e-6]), _FINE_WORK)
    pieces: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {weight: [] for weight in range(len(priors))}
    with jax.enable_x64(True):
        for cases, offsets in grids.blocks(np.zeros(1, int), 0, max(_FINE_POINTS, int(used[0]))):
            rules, rows = grids.arguments(cases, offsets)
            results, found = jax.device_get(_masses(grids.plan.steps, rules, rows))
            shares = np.exp(sum(x.reshape(-1, len(cases)).sum(0) for x in results) - total)[:, None]
            for states, rule, masses in zip(grids.states, rules, found, strict=True):
                by_state = (x.reshape(len(states), len(cases), -1) for x in (rule[0], masses))
                for state, nodes, own in zip(states.tolist(), *by_state, strict=True):
                    pieces[state].append((nodes.ravel(), (own * shares).ravel()))
    marginals = []
    for prior, own_pieces in zip(priors, pieces.values(), strict=True):
        unread = prior.rule(2 if prior.is_boolean else 512)
        nodes, masses = map(np.concatenate, zip(*own_pieces or [(unread.p, np.exp(unread.log_mass))], strict=True))
        marginals.append(Marginal(nodes, masses / masses.sum()))
    return marginals, log_share + total[0], error[0]


@partial(jax.jit, static_argnums=0)
def _masses(steps: tuple[Step, ...], rules: list[Array], rows: list[Rows]) -> tuple[list[Array], list[Array]]:
    """The results of the last steps, and the posterior masses of each rule's nodes."""

    def log_evidence(log_masses: list[Array]) -> tuple[Array, list[Array]]:
        results = eliminate(steps, [rule.at[2].set(new) for rule, new in zip(rules, log_masses, strict=True)], rows)
        last = [result for step, result in zip(steps, results, strict=True) if not step.kept]
        return jnp.concatenate(last).sum(), last

    masses, last = jax.grad(log_evidence, has_aux=True)([rule[2] for rule in rules])
    return last, masses
