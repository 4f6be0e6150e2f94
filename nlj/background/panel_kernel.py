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
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from nlj.background.partitions import HIGHEST, Features, Lattice, category_weights, partition_sums, share_a_category
from nlj.likelihood.gates import Chance, Expression, evaluate, hidden_state, log_likelihood, times_log
from nlj.util.backend import Number

_LOG_RANGE = 660
"""Float64 holds e^±708. The rest is room for the likelihoods that multiply these sums."""
_MOST_UNROLLED = 4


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


class Panel(NamedTuple):
    on: Number
    """`[effect]`: 1 where the effect was seen present."""
    off: Number
    cause: Number
    """`[1]` for a cause that is 0 or 1; `[2]`, the states that it may be in, for one that may be unknown."""


class Beliefs(NamedTuple):
    log_evidence: Number
    effect: Number
    """`[effect]`: the chance that it is present, which is a prediction only where it was not seen."""
    prevented: Number
    cause: Number
    generative: Number
    sets: Number
    """The posterior of the prevented set, if it was asked for."""


Given = Callable[[Array, Chance], tuple[Array, Array, Callable[[Array], Array]]]
"""Takes log-likelihoods `[prevented or not, effect, point]` and the preventer's rate at each point. Gives the panel's
log-likelihood, the chance that each effect is prevented, and the function from the points' weights to `sets`."""


def effect_chances(circuit: Expression, base: Chance, cause: Chance, preventer: Chance, generative: Chance) -> Chance:
    """The chance of an effect, with a new first axis: without its category's preventer, then with it."""
    present = jnp.arange(2, dtype=base.p.dtype).reshape(2, *[1] * base.p.ndim)
    base, cause, preventer, generative = jax.tree.map(lambda x: x[None], (base, cause, preventer, generative))
    return evaluate(circuit, [base, cause, hidden_state(present, preventer), generative])


def mix_preventers(log_likelihoods: Array, log_rates: Array) -> tuple[Array, Array]:
    """Sum a category's preventer, axis 0 of both arguments, out: the log-likelihood, and the chance that it is on."""
    absent, present = log_likelihoods + log_rates
    return jnp.logaddexp(absent, present), jax.nn.sigmoid(present - absent)


def _log(x: Array) -> Array:
    """With the stand-in for −∞ at 0, which keeps gradients finite."""
    return times_log(jnp.ones_like(x), x)


def _axes(setting: Setting, panel: Panel) -> list[Array]:
    """The grid's rules: of the cause, its strength, the preventer's strength and rate, and the generative strength."""
    log_cause = jnp.zeros(1, panel.on.dtype)
    if len(panel.cause) == 2:
        is_unknown = panel.cause[0] != panel.cause[1]
        # In a batch that has unknown causes, a known one is two equal nodes.
        log_cause = _log(jnp.where(is_unknown, jnp.array([1 - setting.cause_rate, setting.cause_rate]), 0.5))
    cause = jnp.stack([panel.cause, 1 - panel.cause, log_cause])
    # When the generative cause is absent its strength is moot, so that whole slice of the grid is one node.
    generative = jnp.array([[0.0], [1.0], [0.0]], panel.on.dtype)
    if setting.generative_rate is not None:
        log_absent, log_present = _log(jnp.array([1 - setting.generative_rate, setting.generative_rate]))
        generative = jnp.hstack([generative.at[2].add(log_absent), setting.generative_strength.at[2].add(log_present)])
    return [cause, setting.cause_strength, setting.preventer_strength, setting.preventer_rate, generative]


def integrate(circuit: Expression, given: Given, setting: Setting, panel: Panel, block: int) -> Beliefs:
    """Posterior means, Σ mass·likelihood·x / Σ mass·likelihood over the grid, summed `block` points at a time."""
    axes = _axes(setting, panel)
    shape = [axis.shape[1] for axis in axes]
    points = math.prod(shape)
    blocks = -(-points // block)
    block = -(-points // blocks)

    def one_block(start: Array) -> tuple[Array, Beliefs]:
        flat = start + jnp.arange(block)
        index = jnp.unravel_index(flat, shape)
        nodes = [axis[:, i] for axis, i in zip(axes, index, strict=True)]
        cause, cause_strength, preventer, rate, hidden = (Chance(node[0], node[1]) for node in nodes)
        base = Chance(setting.base_rate[None], 1 - setting.base_rate[None])
        chances = effect_chances(circuit, base, hidden_state(cause.p, cause_strength), preventer, hidden)
        chances = Chance(chances.p[:, None], chances.q[:, None])
        log_effects = log_likelihood(chances, panel.on[None, :, None], panel.off[None, :, None])
        log_panel, prevented, sets = given(log_effects, rate)
        log_masses = sum(node[2] for node in nodes)
        log_weights = jnp.where(flat < points, log_masses + log_panel, -jnp.inf)
        shift = lax.stop_gradient(jnp.maximum(log_weights.max(), jnp.finfo(log_weights.dtype).min))
        weights = jnp.exp(log_weights - shift)
        effect = (1 - prevented) * chances.p[0] + prevented * chances.p[1]
        is_generative = index[-1] > 0
        means = [jnp.matmul(x, weights, precision=HIGHEST) for x in (effect, prevented, cause.p, is_generative)]
        return shift, Beliefs._make([weights.sum(), *means, sets(weights)])

    shifts, sums = lax.map(one_block, jnp.arange(blocks) * block)
    scales = jnp.exp(shifts - shifts.max())
    total, *moments = (jnp.tensordot(scales, x, 1, precision=HIGHEST) for x in sums)
    return Beliefs(shifts.max() + jnp.log(total), *(moment / total for moment in moments))


def known_categories(
    circuit: Expression, setting: Setting, panel: Panel, category: Array, categories: int, block: int
) -> Beliefs:
    def given(log_likelihoods: Array, rate: Chance) -> tuple[Array, Array, Callable[[Array], Array]]:
        sums = jax.vmap(lambda x: jax.ops.segment_sum(x, category, categories))(log_likelihoods)
        log_rates = _log(jnp.stack([rate.q, rate.p]))
        log_categories, prevented = mix_preventers(sums, log_rates[:, None])
        return log_categories.sum(0), prevented[category], _nothing

    return integrate(circuit, given, setting, panel, block)


def _nothing(weights: Array) -> Array:
    return jnp.zeros(0, weights.dtype)


def unknown_categories(
    circuit: Expression,
    setting: Setting,
    panels: Panel,
    types: Features,
    lattice: Lattice,
    sizes: tuple[int, ...],
    block: int,
    together: bool,
) -> tuple[Beliefs, Array]:
    """Beliefs about a batch of panels whose effects are sorted by type, and whether the sums stayed in range.

    With `together`, `sets` is `[type, type]`: the chance that two objects of these types share a category.
    """
    weights = category_weights(lattice, types, setting.concentration, setting.alpha)
    # Categories with and without their preventer are two restaurants, which get shares ρ and 1 − ρ of α.
    rate = setting.preventer_rate
    shares, nodes = rate[:2].ravel(), rate.shape[1]
    sums = partition_sums(lattice, weights, shares)
    log_sums = _log(jnp.where(sums > 0, sums, 0))
    log_joint = log_sums[:, :nodes] + log_sums[::-1, nodes:] + rate[2][None]
    log_prior = _log_prior_of_one_set(lattice, jax.nn.logsumexp(log_joint, axis=1))
    span = jnp.ptp(jnp.where(shares[None] > 0, log_sums, 0))
    in_range = (span < _LOG_RANGE) & ((log_prior.min() > -_LOG_RANGE) | (shares == 0).any())
    prior = jnp.exp(log_prior)

    def given(log_likelihoods: Array, _: Chance) -> tuple[Array, Array, Callable[[Array], Array]]:
        shift = lax.stop_gradient(log_likelihoods.max(0))
        likelihoods = jnp.exp(log_likelihoods - shift[None])
        total, pull_back = jax.vjp(lambda x, prior: _sum_over_sets(x, prior, sizes), likelihoods, prior)
        safe = jnp.where(total > 0, total, 1)
        # The sum is linear in each likelihood, so its derivative there picks out the sets that have that effect.
        prevented = likelihoods[1] * pull_back(1 / safe)[0][1]
        sets = (lambda weights: prior * pull_back(weights / safe)[1]) if together else _nothing
        return jnp.where(total > 0, shift.sum(0) + jnp.log(safe), -jnp.inf), prevented, sets

    def one_panel(panel: Panel) -> Beliefs:
        beliefs = integrate(circuit, given, setting._replace(preventer_rate=jnp.zeros_like(rate[:, :1])), panel, block)
        if not together:
            return beliefs
        joint = beliefs.sets[:, None] * jax.nn.softmax(log_joint, axis=1)
        return beliefs._replace(sets=share_a_category(lattice, weights, shares, sums, jnp.hstack([joint, joint[::-1]])))

    return jax.vmap(one_panel)(panels), in_range


def _log_prior_of_one_set(lattice: Lattice, log_weights: Array) -> Array:
    """`[point]`, from the weights of the count vectors. Π C(size, count) sets of objects have the same counts."""
    counts = jnp.asarray(lattice.counts)
    log_sets = gammaln(counts[-1] + 1).sum() - (gammaln(counts + 1) + gammaln(counts[::-1] + 1)).sum(1)
    return jax.nn.log_softmax(log_weights) - log_sets


def _sum_over_sets(likelihoods: Array, prior: Array, sizes: tuple[int, ...]) -> Array:
    """`[point]`: Σ over prevented sets of the set's prior, which depends on its counts alone, times its likelihood."""
    points = likelihoods.shape[2]
    halves = [jnp.ones((1, points), prior.dtype)] * 2
    start = 0
    for position, size in enumerate(sizes):
        # The product of (free + prevented·t) over a type's effects: its coefficients sum the sets of each size.
        def multiply(product: Array, effect: Array) -> tuple[Array, None]:
            return product * effect[:1] + jnp.pad(product[:-1], ((1, 0), (0, 0))) * effect[1:], None

        effects = likelihoods[:, start : start + size].swapaxes(0, 1)
        product = jnp.pad(effects[0], ((0, size - 1), (0, 0)))
        if size > 1:
            product, _ = lax.scan(multiply, product, effects[1:], unroll=size <= _MOST_UNROLLED)
        half = int(2 * position >= len(sizes))
        halves[half] = (halves[half][:, None] * product[None]).reshape(-1, points)
        start += size
    left, right = halves
    return (left * jnp.matmul(prior.reshape(len(left), -1), right, precision=HIGHEST)).sum(0)
