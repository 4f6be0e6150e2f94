"""Exact beliefs about one panel of effects that share a cause and hidden preventers.

At each point of a Gauss grid over the shared weights, the effects are independent given which of them are prevented.
That set is summed over category by category when categories are known, and over a lattice of counts when they are not.
The model is that of Mayrhofer, Goodman, Waldmann & Tenenbaum (2008). Its likelihood is a polynomial in each weight, so
the grid is exact.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from nlj.background.partitions import Features, Lattice, category_weights, partition_sums, share_a_category
from nlj.background.prevented_sets import sum_over_sets
from nlj.likelihood.gates import Chance, Expression, evaluate, hidden_state, log_likelihood, times_log
from nlj.model.logits import sigmoid
from nlj.util.backend import Number, namespace, scan
from nlj.util.blocks import even_length
from nlj.util.operations import log_gamma, segment_sum, without_gradient
from nlj.util.sums import log_sum_exp

_LOG_RANGE = 660
"""Float64 holds e^±708. The rest is room for the likelihoods that multiply these sums."""


class Setting(NamedTuple):
    """One choice of hyperparameters. A rule is `[3, node]`: nodes, complements and log masses."""

    base_rate: Number
    """The mean: an effect is seen once, so nothing else about its base rate matters."""
    cause_strength: Number
    preventer_strength: Number
    preventer_rate: Number
    generative_strength: Number
    generative_rate: Number
    """The mean, or `None` for a model without the generative hidden cause."""
    cause_rate: Number
    alpha: Number
    concentration: Number


class Panels(NamedTuple):
    on: Number
    """`[panel, effect]`: 1 where the effect was seen present."""
    off: Number
    cause: Number
    """`[panel, 1]` for causes that are 0 or 1; `[panel, 2]`, the states that each may be in, if any is unknown."""


class Beliefs(NamedTuple):
    """Each field has the panels along its first axis."""

    log_evidence: Number
    effect: Number
    """`[panel, effect]`: the chance that it is present, which is a prediction only where it was not seen."""
    prevented: Number
    cause: Number
    generative: Number
    sets: Number
    """The posterior of the prevented set, if it was asked for."""


class AtPoints(NamedTuple):
    """The panels at some points of the grid, with the preventers summed out."""

    log_likelihood: Number
    """`[panel, point]`"""
    prevented: Number
    """`[effect, panel, point]`: the chance that it is."""
    sets: Callable[[Number], Number]
    """The function from the points' weights `[panel, point]` to `Beliefs.sets`."""


SumOut = Callable[[Number, Chance], AtPoints]
"""It takes log-likelihoods `[prevented or not, effect, panel, point]`, and the preventer's rate `[1, point]`."""


def effect_chances(circuit: Expression, base: Chance, cause: Chance, preventer: Chance, generative: Chance) -> Chance:
    """The chance of an effect, with a new first axis: without its category's preventer, then with it."""
    present = namespace(base.p).arange(2, dtype=base.p.dtype).reshape(2, *[1] * base.p.ndim)
    base, cause, preventer, generative = jax.tree.map(lambda x: x[None], (base, cause, preventer, generative))
    return evaluate(circuit, [base, cause, hidden_state(present, preventer), generative])


def mix_preventers(log_likelihoods: Number, log_rates: Number) -> tuple[Number, Number]:
    """Sum a category's preventer, axis 0 of both arguments, out: the log-likelihood, and the chance that it is on."""
    absent, present = log_likelihoods + log_rates
    return namespace(absent).logaddexp(absent, present), sigmoid(present - absent)


def _log(x: Number) -> Number:
    """The logarithm, with the stand-in for −∞ at 0, which keeps gradients finite."""
    return times_log(namespace(x).ones_like(x), x)


def _axes(setting: Setting, panels: Panels) -> list[Number]:
    """The grid's rules: of the cause, its strength, the preventer's strength and rate, and the generative strength.

    Each is `[3, panel, node]`, where only the cause's differs between panels.
    """
    xp = namespace(panels.on)
    log_cause = xp.zeros_like(panels.cause)
    if panels.cause.shape[1] == 2:
        is_unknown = panels.cause[:, :1] != panels.cause[:, 1:]
        # In a batch that has unknown causes, a known one is two equal nodes.
        log_cause = _log(xp.where(is_unknown, xp.array([[1 - setting.cause_rate, setting.cause_rate]]), 0.5))
    cause = xp.stack([panels.cause, 1 - panels.cause, log_cause])
    # When the generative cause is absent its strength is moot, so that whole slice of the grid is one node.
    generative = xp.array([[0.0], [1.0], [0.0]], panels.on.dtype)
    if setting.generative_rate is not None:
        log_absent, log_present = _log(xp.array([1 - setting.generative_rate, setting.generative_rate]))
        is_log_mass = xp.arange(3)[:, None] == 2
        present = setting.generative_strength + is_log_mass * log_present
        generative = xp.hstack([generative + is_log_mass * log_absent, present])
    shared = setting.cause_strength, setting.preventer_strength, setting.preventer_rate, generative
    return [cause, *(rule[:, None] for rule in shared)]


def integrate(circuit: Expression, sum_out: SumOut, setting: Setting, panels: Panels, block: int) -> Beliefs:
    """Posterior means, Σ mass·likelihood·x / Σ mass·likelihood over the grid, summed `block` points at a time."""
    xp = namespace(panels.on)
    axes = _axes(setting, panels)
    points = math.prod(axis.shape[-1] for axis in axes)
    block = even_length(points, block)

    def one_block(_: None, start: Number) -> tuple[None, tuple[Number, Beliefs]]:
        places = start + xp.arange(block)
        return None, _sums_at(_Points.of(axes, places), circuit, sum_out, setting, panels)

    _, (shifts, sums) = scan(one_block, None, xp.arange(0, points, block))
    return _means(shifts, sums)


class _Points(NamedTuple):
    """Some points of the grid. Each array is `[panel or 1, point]`."""

    cause: Chance
    cause_strength: Chance
    preventer_strength: Chance
    preventer_rate: Chance
    generative: Chance
    has_generative: Number
    log_mass: Number

    @classmethod
    def of(cls, axes: list[Number], places: Number) -> "_Points":
        """The points at these places. One past the end of the grid has no mass."""
        xp, shape = namespace(places), [axis.shape[-1] for axis in axes]
        size = math.prod(shape)
        index = xp.unravel_index(xp.minimum(places, size - 1), shape)
        nodes = [axis[..., own] for axis, own in zip(axes, index, strict=True)]
        log_mass = xp.where(places[None] < size, sum(log_mass for _, _, log_mass in nodes), -np.inf)
        return cls._make([*(Chance(p, q) for p, q, _ in nodes), index[-1][None] > 0, log_mass])


def _sums_at(
    at: _Points, circuit: Expression, sum_out: SumOut, setting: Setting, panels: Panels
) -> tuple[Number, Beliefs]:
    """Each panel's log scale, and its scaled sums over the points. Their `log_evidence` is the plain sum of weights."""
    xp = namespace(panels.on)
    base = Chance(setting.base_rate[None, None], (1 - setting.base_rate)[None, None])
    cause = hidden_state(at.cause.p, at.cause_strength)
    p, q = effect_chances(circuit, base, cause, at.preventer_strength, at.generative)
    on, off = (seen.T[None, :, :, None] for seen in (panels.on, panels.off))
    found = sum_out(log_likelihood(Chance(p[:, None], q[:, None]), on, off), at.preventer_rate)

    log_weights = at.log_mass + found.log_likelihood
    shift = without_gradient(xp.maximum(log_weights.max(1), xp.finfo(log_weights.dtype).min))
    weights = xp.exp(log_weights - shift[:, None])
    effect = (1 - found.prevented) * p[:1] + found.prevented * p[1:]
    return shift, Beliefs(
        log_evidence=weights.sum(1),
        effect=(effect * weights[None]).sum(2).T,
        prevented=(found.prevented * weights[None]).sum(2).T,
        cause=(at.cause.p * weights).sum(1),
        generative=(at.has_generative * weights).sum(1),
        sets=found.sets(weights),
    )


def _means(shifts: Number, sums: Beliefs) -> Beliefs:
    """The posterior means, from the results of `_sums_at` with the blocks along a first axis."""
    xp = namespace(shifts)
    largest = shifts.max(0)
    scales = xp.exp(shifts - largest[None])
    total = (scales * sums.log_evidence).sum(0)
    shares = scales / total[None]
    means = ((shares.reshape(shares.shape + (1,) * (x.ndim - 2)) * x).sum(0) for x in sums[1:])
    return Beliefs(largest + xp.log(total), *means)


def known_categories(
    circuit: Expression, setting: Setting, panels: Panels, category: Number, categories: int, block: int
) -> Beliefs:
    def sum_out(log_likelihoods: Number, rate: Chance) -> AtPoints:
        sums = segment_sum(log_likelihoods.swapaxes(0, 1), category, categories).swapaxes(0, 1)
        log_rates = _log(namespace(rate.p).stack([rate.q, rate.p]))
        log_categories, prevented = mix_preventers(sums, log_rates[:, None])
        return AtPoints(log_categories.sum(0), prevented[category], _no_sets)

    return integrate(circuit, sum_out, setting, panels, block)


def _no_sets(weights: Number) -> Number:
    return weights[:, :0]


def unknown_categories(
    circuit: Expression,
    setting: Setting,
    panels: Panels,
    types: Features,
    lattice: Lattice,
    sizes: tuple[int, ...],
    block: int,
    together: bool,
) -> tuple[Beliefs, Number]:
    """Beliefs about panels whose effects are sorted by type, and whether the sums stayed in range.

    With `together` there is one panel, and `sets` is `[1, type, type]`: the chance that two objects of these types
    share a category.
    """
    xp = namespace(panels.on)
    weights = category_weights(lattice, types, setting.concentration, setting.alpha)
    # Categories with and without their preventer are two restaurants, which get shares ρ and 1 − ρ of α.
    rate = setting.preventer_rate
    shares, nodes = rate[:2].ravel(), rate.shape[1]
    sums = partition_sums(lattice, weights, shares)
    log_sums = _log(xp.where(sums > 0, sums, 0))
    log_joint = log_sums[:, :nodes] + log_sums[::-1, nodes:] + rate[2][None]
    log_counts = log_sum_exp(log_joint, 1)
    log_prior = _log_prior_of_one_set(lattice, log_counts)
    span = xp.ptp(xp.where(shares[None] > 0, log_sums, 0))
    in_range = (span < _LOG_RANGE) & ((log_prior.min() > -_LOG_RANGE) | (shares == 0).any())
    prior = xp.exp(log_prior)

    def sum_out(log_likelihoods: Number, _: Chance) -> AtPoints:
        shift = without_gradient(log_likelihoods.max(0))
        likelihoods = xp.exp(log_likelihoods - shift[None])
        found = sum_over_sets(likelihoods.reshape(2, len(shift), -1), prior, sizes)
        total = found.total.reshape(shift.shape[1:])
        safe = xp.where(total > 0, total, 1)
        return AtPoints(
            xp.where(total > 0, shift.sum(0) + xp.log(safe), -np.inf),
            found.prevented.reshape(shift.shape) / safe[None],
            (lambda weights: (prior * found.by_counts(weights[0] / safe[0]))[None]) if together else _no_sets,
        )

    beliefs = integrate(circuit, sum_out, setting._replace(preventer_rate=xp.zeros_like(rate[:, :1])), panels, block)
    if together:
        joint = beliefs.sets[0, :, None] * xp.exp(log_joint - log_counts[:, None])
        pairs = share_a_category(lattice, weights, shares, sums, xp.hstack([joint, joint[::-1]]))
        beliefs = beliefs._replace(sets=pairs[None])
    return beliefs, in_range


def _log_prior_of_one_set(lattice: Lattice, log_weights: Number) -> Number:
    """`[point]`, from the weights of the count vectors. Π C(size, count) sets of objects have the same counts."""
    log_factorials = log_gamma(lattice.counts + 1).sum(1)
    log_sets = log_factorials[-1] - log_factorials - log_factorials[::-1]
    return log_weights - log_sum_exp(log_weights, 0) - log_sets
