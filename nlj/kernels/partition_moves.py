"""Markov moves on a partition: a Gibbs sweep, and Dahl's sequentially allocated split–merge.

A partition gives each object one of a fixed number of slots. Preventers, the categories' distributions of features and
the features' relevance are all summed out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from nlj.kernels.blocks import Leaf
from nlj.kernels.partitions import HIGHEST, Features, log_crp, log_dirichlet


class FeatureModel(NamedTuple):
    features: Features
    concentration: Leaf
    relevance: Leaf
    """The prior chance that a feature follows the categories, rather than one distribution for all objects."""

    def by_category(self, members: Array) -> Array:
        """`[feature]`: the log-probability of its values if it is relevant, for `members[slot, object]`."""
        counts = jnp.matmul(members, self.features.has, precision=HIGHEST)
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
        alike = jnp.matmul(counts * has[None], feature_of, precision=HIGHEST)
        return jnp.log((alike + self.concentration) / (sizes[:, None] + self.concentration * feature_of.sum(0)[None]))


class Target(NamedTuple):
    """The distribution of the partition given everything else."""

    log_ratios: Array
    """`[object, trial]`: the log-likelihood of its state if it is prevented, less that if it is not."""
    log_rates: Array
    """`[2]`: of a preventer's absence and presence."""
    alpha: Array
    features: FeatureModel

    def log_trials(self, sums: Array) -> Array:
        """`[slot]`: a category's log-likelihood, up to a constant, from its members' summed `log_ratios`."""
        return jnp.logaddexp(self.log_rates[0], self.log_rates[1] + sums).sum(-1)

    def log_density(self, partition: Array, slots: int) -> Array:
        members = membership(partition, slots, self.log_ratios)
        trials = self.log_trials(jnp.matmul(members, self.log_ratios, precision=HIGHEST)).sum()
        return trials + log_crp(members.sum(1), self.alpha) + self.features.mix(self.features.by_category(members))[0]


class _Tally(NamedTuple):
    """Sums over each slot's members."""

    sizes: Array
    log_ratios: Array
    counts: Array

    def moved(self, target: Target, item: Array, into: Array) -> "_Tally":
        """The tally with an object added to each slot `into[slot]` times."""
        own = target.log_ratios[item], target.features.features.has[item]
        return _Tally(self.sizes + into, *(x + jnp.outer(into, y) for x, y in zip(self[1:], own, strict=True)))


def membership(partition: Array, slots: int, like: Array) -> Array:
    """`[slot, object]`, 0 or 1, in the dtype of `like`."""
    return jax.nn.one_hot(partition, slots, dtype=like.dtype, axis=0)


def _tally(target: Target, members: Array) -> _Tally:
    sums = (jnp.matmul(members, x, precision=HIGHEST) for x in (target.log_ratios, target.features.features.has))
    return _Tally(members.sum(1), *sums)


def log_seats(sizes: Array, alpha: Array) -> Array:
    """The restaurant's weight of each slot for one more object: its size, or α for the first empty one."""
    return jnp.log(jnp.where((sizes == 0) & (jnp.cumsum(sizes == 0) == 1), alpha, sizes))


def gibbs_sweep(key: Array, target: Target, partition: Array, slots: int) -> Array:
    members, features = membership(partition, slots, target.log_ratios), target.features
    tally = _tally(target, members)

    def reseat(state: tuple[_Tally, Array, Array], step: tuple[Array, Array, Array]) -> tuple[tuple, Array]:
        (tally, log_trials, by_category), (item, old, noise) = state, step
        was = membership(old, slots, noise)
        # One pass over the trials gives every other category with the object, and its own without it.
        toggled = target.log_trials(tally.moved(target, item, 1 - 2 * was).log_ratios)
        with_it, without = jnp.where(was > 0, log_trials, toggled), jnp.where(was > 0, toggled, log_trials)
        tally = tally.moved(target, item, -was)
        predictive = features.log_predictive(tally.counts, tally.sizes, features.features.has[item])
        options = (by_category - predictive[old])[None] + predictive
        new = jnp.argmax(log_seats(tally.sizes, target.alpha) + with_it - without + features.mix(options)[0] + noise)
        now = membership(new, slots, noise)
        return (tally.moved(target, item, now), jnp.where(now > 0, with_it, without), options[new]), new

    noise = jax.random.gumbel(key, (len(partition), slots), members.dtype)
    start = tally, target.log_trials(tally.log_ratios), features.by_category(members)
    return lax.scan(reseat, start, (jnp.arange(len(partition)), partition, noise))[1].astype(partition.dtype)


def split_or_merge(key: Array, target: Target, partition: Array, slots: int) -> Array:
    """Pick two objects. Propose to split their category around them if they share one, and else to merge the two."""
    order_key, side_key, accept_key = jax.random.split(key, 3)
    order = jax.random.permutation(order_key, len(partition))
    first, second = partition[order[:2]]
    splitting, features = first == second, target.features
    involved = (partition == first) | (partition == second)

    def allocate(state: tuple[_Tally, Array], step: Leaf) -> tuple[Leaf, Leaf]:
        (tally, log_trials), (item, uniform) = state, step
        with_it = target.log_trials(tally.log_ratios + target.log_ratios[item][None])
        alike = features.log_predictive(tally.counts, tally.sizes, features.features.has[item]).sum(1)
        log_sides = jax.nn.log_softmax(jnp.log(tally.sizes) + with_it - log_trials + features.relevance * alike)
        side = jnp.where(splitting, jnp.log(uniform) < log_sides[1], partition[item] == second).astype(int)
        into = membership(side, 2, uniform) * involved[item]
        state = tally.moved(target, item, into), jnp.where(into > 0, with_it, log_trials)
        return state, (side * involved[item], jnp.where(involved[item], log_sides[side], 0))

    anchors = _tally(target, membership(order[:2], len(partition), target.log_ratios).T)
    uniforms = jax.random.uniform(side_key, (len(partition) - 2,), target.log_ratios.dtype)
    _, (sides, log_steps) = lax.scan(allocate, (anchors, target.log_trials(anchors.log_ratios)), (order[2:], uniforms))
    leaves = jnp.zeros(len(partition), bool).at[order[1]].set(True).at[order[2:]].set(sides > 0)
    sizes = jnp.bincount(partition, length=slots)
    split = jnp.where(leaves, sizes.argmin(), partition).astype(partition.dtype)
    proposal = jnp.where(splitting, split, jnp.where(involved, first, partition))
    after, before = jax.vmap(lambda z: target.log_density(z, slots))(jnp.stack([proposal, partition]))
    log_accept = after - before + jnp.where(splitting, -log_steps.sum(), log_steps.sum())
    accepted = (jnp.log(jax.random.uniform(accept_key)) < log_accept) & ~(splitting & (sizes.min() > 0))
    return jnp.where(accepted, proposal, partition)
