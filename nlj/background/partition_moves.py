"""Markov moves on a partition: Gibbs updates (Neal 2000), and sequentially allocated split–merge (Dahl 2003).

A partition gives each object one of a fixed number of slots. Preventers, the categories' distributions of features and
the features' relevance are all summed out.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nlj.background.partitions import Features, log_crp, log_dirichlet
from nlj.util.backend import Number
from nlj.util.operations import matmul

_TRIALS_AT_ONCE = 8


class FeatureModel(NamedTuple):
    features: Features
    concentration: Number
    relevance: Number
    """The prior chance that a feature follows the categories, rather than one distribution for all objects."""

    def by_category(self, members: Array) -> Array:
        """`[feature]`: the log-probability of its values if it is relevant, for `members[slot, object]`."""
        counts = matmul(members, self.features.has)
        return log_dirichlet(counts, self.features.feature_of, self.concentration).sum(0)

    def mix(self, by_category: Array) -> tuple[Array, Array]:
        """The log-probability of all values, and each feature's chance of being relevant, from `[…, feature]`."""
        pooled = log_dirichlet(self.features.has.sum(0), self.features.feature_of, self.concentration)
        irrelevant = jnp.broadcast_to(jnp.log1p(-self.relevance) + pooled, by_category.shape)
        relevant = jnp.log(self.relevance) + by_category
        return jnp.logaddexp(relevant, irrelevant).sum(-1), jax.nn.sigmoid(relevant - irrelevant)

    def log_predictive(self, counts: Array, sizes: Array, has: Array) -> Array:
        """`[slot, feature]`: the log-probability of one more object's values in categories with these counts."""
        feature_of = self.features.feature_of
        alike = matmul(counts * has[None], feature_of)
        return jnp.log((alike + self.concentration) / (sizes[:, None] + self.concentration * feature_of.sum(0)[None]))


class Target(NamedTuple):
    """The distribution of the partition given everything else."""

    log_ratios: Array
    """`[object, trial]`: the log-likelihood of its state if it is prevented, less that if it is not."""
    log_rates: Array
    """`[2]`: of a preventer's absence and presence."""
    alpha: Number
    features: FeatureModel

    def log_odds(self, members: Array) -> Array:
        """`[slot, trial]`: the posterior log-odds of each category's preventer."""
        return self.log_rates[1] - self.log_rates[0] + matmul(members, self.log_ratios)

    def log_density(self, members: Array) -> Array:
        """The log-density, up to a constant."""
        trials = (jax.nn.softplus(self.log_odds(members)) + self.log_rates[0]).sum()
        return trials + log_crp(members.sum(1), self.alpha) + self.features.mix(self.features.by_category(members))[0]


class _Tally(NamedTuple):
    """Sums over each slot's members."""

    sizes: Array
    counts: Array
    log_odds: Array
    """`[slot, trial]`: of the preventer."""
    chances: Array
    """`[2, slot, trial]`: of the preventer's absence and presence."""

    def moved(self, target: Target, item: Array, slot: Array, sign: int) -> "_Tally":
        """The tally with an object added to a slot, or taken from it."""

        def put(x: Array, value: Array, axis: int = 0) -> Array:
            return lax.dynamic_update_index_in_dim(x, value, slot, axis)

        log_odds = self.log_odds[slot] + sign * target.log_ratios[item]
        counts = put(self.counts, self.counts[slot] + sign * target.features.features.has[item])
        sizes = put(self.sizes, self.sizes[slot] + sign)
        return _Tally(sizes, counts, put(self.log_odds, log_odds), put(self.chances, _both_chances(log_odds), 1))

    def log_trials(self, likelihoods: Array) -> Array:
        """`[slot]`: the log-probability of one more object's states, from its `likelihoods[2, trial]`."""
        factors = self.chances[0] * likelihoods[:1] + self.chances[1] * likelihoods[1:]
        # One logarithm for several trials. A product underflows only where a weight fixed at 0 or 1 rules it out.
        products = reduce(jnp.multiply, jnp.split(factors, _TRIALS_AT_ONCE, axis=1))
        return jnp.log(jnp.maximum(products, jnp.finfo(factors.dtype).tiny)).sum(1)


def _both_chances(log_odds: Array) -> Array:
    return jax.nn.sigmoid(jnp.stack([-log_odds, log_odds]))


def membership(partition: Array, slots: int, like: Array) -> Array:
    """`[slot, object]`, 0 or 1, in the dtype of `like`."""
    return jax.nn.one_hot(partition, slots, dtype=like.dtype, axis=0)


def _tally(target: Target, members: Array) -> _Tally:
    log_odds = target.log_odds(members)
    counts = matmul(members, target.features.features.has)
    return _Tally(members.sum(1), counts, log_odds, _both_chances(log_odds))


def log_seats(sizes: Array, alpha: Array) -> Array:
    """The restaurant's weight of each slot for one more object: its size, or α for the first empty one."""
    return jnp.log(jnp.where((sizes == 0) & (jnp.cumsum(sizes == 0) == 1), alpha, sizes))


def move(key: Array, target: Target, partition: Array, slots: int, visits: int) -> Array:
    """One split–merge proposal, then Gibbs updates of `visits` objects in a row, from a random start."""
    # Trials on which nothing is seen change no ratio of densities.
    padding = -target.log_ratios.shape[1] % _TRIALS_AT_ONCE
    target = target._replace(log_ratios=jnp.pad(target.log_ratios, ((0, 0), (0, padding))))
    # In one draw, since each compiles to a loop of its own.
    uniforms = jax.random.uniform(key, (2 * len(partition) + (visits + 1) * slots,), target.log_ratios.dtype)
    for_split, for_gibbs = jnp.split(uniforms, [2 * len(partition)])
    partition = split_or_merge(for_split.reshape(2, -1), target, partition, slots)
    return gibbs(for_gibbs.reshape(-1, slots), target, partition)


def gibbs(uniforms: Array, target: Target, partition: Array) -> Array:
    """`uniforms[visit, slot]` has one more row, which chooses the first object."""
    visits = len(uniforms) - 1
    slots = uniforms.shape[1]
    members = membership(partition, slots, target.log_ratios)
    features = target.features
    first = jnp.floor(uniforms[-1, 0] * len(partition)).astype(int)
    items = (first + jnp.arange(visits)) % len(partition)
    likelihoods = _both_chances(target.log_ratios[items]).swapaxes(0, 1)

    def reseat(state: tuple[_Tally, Array], step: Number) -> tuple[Number, Array]:
        (tally, by_category), (item, old, likelihood, noise) = state, step
        tally = tally.moved(target, item, old, -1)
        predictive = features.log_predictive(tally.counts, tally.sizes, features.features.has[item])
        options = (by_category - predictive[old])[None] + predictive
        scores = log_seats(tally.sizes, target.alpha) + tally.log_trials(likelihood) + features.mix(options)[0]
        new = jnp.argmax(scores + noise)
        return (tally.moved(target, item, new, 1), options[new]), new

    start = _tally(target, members), features.by_category(members)
    gumbel = -jnp.log(-jnp.log(uniforms[:-1]))
    _, seats = lax.scan(reseat, start, (items, partition[items], likelihoods, gumbel))
    return partition.at[items].set(seats.astype(partition.dtype))


def split_or_merge(uniforms: Array, target: Target, partition: Array, slots: int) -> Array:
    """Pick two objects. Propose to split their category around them if they share one, and else to merge the two.

    A split seats the other members one by one, with a probability q in all. It is accepted with the chance
    min(1, p(split) / (p(merged)·q)), and a merge with the inverse.
    `uniforms[2, object]` give the order and the choices.
    """
    size = len(partition)
    features = target.features
    like = target.log_ratios
    ranks, log_uniforms = jnp.log(uniforms)
    order = jnp.argsort(ranks)
    first, second = partition[order[:2]]
    splitting = first == second
    involved = (partition == first) | (partition == second)
    order = order[jnp.nonzero(involved[order], size=size)[0]]

    def allocate(position: Array, state: tuple[_Tally, Array, Array]) -> tuple[_Tally, Array, Array]:
        tally, sides, log_proposal = state
        item = order[position]
        alike = features.log_predictive(tally.counts, tally.sizes, features.features.has[item]).sum(1)
        scores = jnp.log(tally.sizes) + tally.log_trials(_both_chances(like[item])) + features.relevance * alike
        log_sides = jax.nn.log_sigmoid(scores - scores[::-1])
        side = jnp.where(splitting, log_uniforms[position] < log_sides[1], partition[item] == second).astype(int)
        return tally.moved(target, item, side, 1), sides.at[item].set(side), log_proposal + log_sides[side]

    anchors = _tally(target, membership(order[:2], size, like).T)
    start = anchors, jnp.zeros(size, int).at[order[1]].set(1), jnp.zeros((), like.dtype)
    _, sides, log_proposal = lax.fori_loop(2, involved.sum(), allocate, start)
    sizes = jnp.bincount(partition, length=slots)
    split = jnp.where(sides > 0, sizes.argmin(), partition).astype(partition.dtype)
    proposal = jnp.where(splitting, split, jnp.where(involved, first, partition))
    after, before = jax.vmap(lambda z: target.log_density(membership(z, slots, like)))(jnp.stack([proposal, partition]))
    log_accept = after - before + jnp.where(splitting, -log_proposal, log_proposal)
    lacks_room = splitting & (sizes.min() > 0)
    return jnp.where((log_uniforms[0] < log_accept) & ~lacks_room, proposal, partition)
