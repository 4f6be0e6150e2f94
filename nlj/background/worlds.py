"""Draws from the background model: a world of categories and weights, and trials in it."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from nlj.background.exact import all_partitions
from nlj.background.hyperparameters import CIRCUIT, WEIGHTS, Gamma, Hyperparameters
from nlj.background.partition_moves import FeatureModel, membership
from nlj.background.partitions import Features, log_crp
from nlj.likelihood.gates import Chance, evaluate, hidden_state
from nlj.model.priors import Beta
from nlj.util.backend import Number, on_device
from nlj.util.errors import InputError
from nlj.util.limits import MAX_EFFECTS_AS_PRINTED
from nlj.util.random_counts import data_set_key

_PARTITIONS_AT_ONCE = 1024
_KEYS, _KEYS_A_FEATURE = 6, 3


class Law(NamedTuple):
    """One setting as arrays, so that all settings share a kernel."""

    weights: Number
    """`[3, weight]`, in the order of `WEIGHTS`: a Beta's shapes, and a fixed value or NaN."""
    alpha: Number
    """A Gamma's shape and rate, and a fixed value or NaN."""
    concentration: Number
    relevance: Number
    cause_rate: Number
    partitions: Number
    """`[partition, effect]`: those that are possible; None to draw one from the Chinese restaurant process."""
    cumulative: Number
    """Their distribution function."""


class World(NamedTuple):
    category: Number
    """`[effect]`"""
    features: Number
    """Each effect's level, as `[effect]` for each feature that is drawn."""
    cause: Number
    """`[trial]`"""
    states: Number
    """`[trial, effect]`"""


def law_of(setting: Hyperparameters, features: Features, categories: np.ndarray | None, cause_rate: float) -> Law:
    """With features given and categories not, a partition is drawn from its posterior given those features."""
    priors = [getattr(setting, name) for name in WEIGHTS]
    weights = np.array([(p.a, p.b, np.nan) if isinstance(p, Beta) else (1, 1, p.mean) for p in priors]).T
    if not setting.generative:
        weights[2, WEIGHTS.index("generative_rate")] = 0
    alpha = np.array([*setting.alpha, np.nan] if isinstance(setting.alpha, Gamma) else [1, 1, setting.alpha])
    relevance = 1.0 if setting.relevance is None else setting.relevance
    law = Law(weights, alpha, setting.concentration, relevance, cause_rate, None, None)
    if categories is not None:
        return law._replace(partitions=categories[None], cumulative=np.ones(1))
    if not features.has.size:
        return law
    if len(features.has) > MAX_EFFECTS_AS_PRINTED or isinstance(setting.alpha, Gamma):
        raise InputError(
            f"categories can be drawn from given features for up to {MAX_EFFECTS_AS_PRINTED} effects and a known "
            "alpha: name the categories, or have the features drawn too by declaring their levels"
        )
    partitions = all_partitions(len(features.has))
    with on_device():
        shares = np.asarray(_given_features(partitions, features, alpha[2], setting.concentration, relevance))
    return law._replace(partitions=partitions, cumulative=shares.cumsum())


@jax.jit
def _given_features(
    partitions: Array, features: Features, alpha: float, concentration: float, relevance: float
) -> Array:
    model = FeatureModel(features, concentration, relevance)

    def log_weight(partition: Array) -> Array:
        members = membership(partition, len(partition), features.has)
        of_features, _ = model.mix(model.by_category(members))
        return log_crp(members.sum(1), alpha) + of_features

    return jax.nn.softmax(lax.map(log_weight, partitions, batch_size=_PARTITIONS_AT_ONCE))


@partial(jax.jit, static_argnames=("effects", "trials", "levels"))
def draw_worlds(
    law: Law, seed: Array, condition: Array, replicates: Array, effects: int, trials: int, levels: tuple[int, ...]
) -> World:
    """Draw worlds, with the replicates on the first axis. `levels` counts those of each feature that is to be drawn."""

    def one(replicate: Array) -> World:
        keys = iter(jax.random.split(data_set_key(seed, condition, replicate), _KEYS + _KEYS_A_FEATURE * len(levels)))
        shared = len(WEIGHTS) - 1
        a, b, fixed = law.weights[:, [*range(1, 1 + shared), *[0] * effects]]  # and then a base rate for each effect
        drawn = jnp.where(jnp.isnan(fixed), jax.random.beta(next(keys), a, b), fixed)
        cause_strength, preventer_strength, preventer_rate, generative_rate, generative_strength = drawn[:shared]
        category = _partition(next(keys), next(keys), law, effects)
        features = []
        for count in levels:
            shares = jax.random.loggamma(next(keys), law.concentration, (effects, count))
            follows = jax.random.bernoulli(next(keys), law.relevance)
            features.append(jax.random.categorical(next(keys), shares[category * follows]))
        rates = jnp.stack([law.cause_rate, generative_rate])
        cause, generative = jax.random.uniform(next(keys), (2, trials, 1)) < rates[:, None, None]
        prevented = jax.random.bernoulli(next(keys), preventer_rate, (trials, effects))[:, category]
        pairs = (
            (1, drawn[None, shared:]),
            (cause, cause_strength),
            (prevented, preventer_strength),
            (generative, generative_strength),
        )
        chance = evaluate(CIRCUIT, [hidden_state(on * 1.0, Chance(w, 1 - w)) for on, w in pairs])
        return World(category, features, cause[:, 0], jax.random.bernoulli(next(keys), chance.p))

    return jax.vmap(one)(replicates)


def _partition(alpha_key: Array, key: Array, law: Law, effects: int) -> Array:
    if law.partitions is not None:
        return law.partitions[jnp.searchsorted(law.cumulative[:-1], jax.random.uniform(key))]
    shape, rate, fixed = law.alpha
    alpha = jnp.where(jnp.isnan(fixed), jax.random.gamma(alpha_key, shape) / rate, fixed)
    # Each effect joins a random earlier one, or with weight alpha founds a category, which is named after it.
    place = jnp.arange(effects)
    joins = jnp.minimum(jnp.floor(jax.random.uniform(key, (effects,)) * (place + alpha)), place).astype(int)
    for _ in range(effects.bit_length()):  # pointer jumping, to each founder
        joins = joins[joins]
    return (jnp.cumsum(joins == place) - 1)[joins]
