"""The background as a NumPyro model, for many trials of the same objects.

To extend it, write a function like `mixture` that draws the `Weights` in its own way and hands them to `observe`.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from nlj.background.hyperparameters import CIRCUIT, Gamma, Hyperparameters
from nlj.background.panel_kernel import effect_chances, mix_preventers
from nlj.background.partition_moves import FeatureModel, log_seats, membership
from nlj.background.partitions import log_crp
from nlj.likelihood.gates import Chance, hidden_state
from nlj.model.priors import Beta, Fixed
from nlj.util.backend import Number
from nlj.util.operations import matmul

TINY = 1e-300
"""Stands for a probability of 0, which only weights fixed at 0 or 1 give: moves subtract log-likelihoods."""


class Hidden(NamedTuple):
    """Counts that sum up one draw of every trial's hidden causes."""

    states: Array
    """`[present or absent, prevented or not, scenario, effect]`: how often an effect was seen so."""
    preventers: Array
    """`[2]`: how often a category's preventer was absent and present, on trials with the cause."""
    generative: Array
    """`[2]`: the same for the generative cause, on all trials."""
    categories: Array
    """How many there are."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Trials:
    on: Number
    """`[trial, effect]`: 1 where the effect was seen present."""
    off: Number
    cause_prior: Number
    """`[state, trial]`: the chance of each of `causes` before the effects are seen."""
    features: FeatureModel
    categories: Number | None
    """The partition, if it is known."""
    causes: tuple[int, ...] = field(metadata={"static": True})
    slots: int = field(metadata={"static": True})
    """Room for categories."""
    is_collapsed: bool = field(default=False, metadata={"static": True})
    """Whether the weights move with the hidden causes summed out. A step then costs more, and goes further."""
    hidden: Hidden | None = None
    """Set by the sampler while it moves the weights: a gradient then costs the same for any number of trials."""


class Weights(NamedTuple):
    base_rate: Array
    """`[effect]`"""
    cause_strength: Array
    preventer_strength: Array
    preventer_rate: Array
    generative_rate: Array | None = None
    generative_strength: Array | None = None
    alpha: Array | None = None


class ChineseRestaurant(dist.Distribution):
    """Partitions of `size` objects, each written as the slot of its category. Slots' numbers carry no meaning."""

    arg_constraints: ClassVar[dict[str, Any]] = {"alpha": constraints.positive}  # type: ignore[misc]
    pytree_aux_fields = ("slots",)

    def __init__(self, alpha: Number, size: int, slots: int) -> None:
        self.alpha, self.slots = alpha, slots
        super().__init__(event_shape=(size,))

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.integer_interval(0, self.slots - 1), 1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        def seat(sizes: Array, noise: Array) -> tuple[Array, Array]:
            slot = jnp.argmax(log_seats(sizes, self.alpha) + noise)
            return sizes.at[slot].add(1), slot

        noise = jax.random.gumbel(key, (*sample_shape, *self.event_shape, self.slots))
        return jnp.vectorize(lambda x: lax.scan(seat, jnp.zeros(self.slots), x)[1], signature="(n,k)->(n)")(noise)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return log_crp(jax.nn.one_hot(value, self.slots).sum(-2), self.alpha)


def mixture(trials: Trials, hyperparameters: Hyperparameters) -> None:
    """Independent priors on the weights, and then the data."""
    observe(trials, draw_weights(trials, hyperparameters))


def draw_weights(trials: Trials, hyperparameters: Hyperparameters) -> Weights:
    def draw(name: str, prior: Beta | Fixed, shape: tuple[int, ...]) -> Array:
        if isinstance(prior, Fixed):
            return jnp.full(shape, prior.mean)
        return numpyro.sample(name, dist.Beta(jnp.full(shape, prior.a), jnp.full(shape, prior.b)).to_event())

    shapes = {"base_rate": trials.on.shape[1:]}
    weights = {
        name: draw(name, getattr(hyperparameters, name), shapes.get(name, ())) for name in hyperparameters.weights
    }
    if trials.categories is None:
        alpha = hyperparameters.alpha
        weights["alpha"] = numpyro.sample("alpha", dist.Gamma(*alpha)) if isinstance(alpha, Gamma) else jnp.array(alpha)
    return Weights(**weights)


def observe(trials: Trials, weights: Weights) -> None:
    """The partition, the features and the effects, with each trial's hidden causes summed out."""
    numpyro.deterministic("weights", weights)
    if trials.hidden is not None:
        numpyro.factor("effects", _log_given(trials.hidden, trials, weights))
        return
    partition = trials.categories
    if partition is None:
        partition = numpyro.sample("partition", ChineseRestaurant(weights.alpha, trials.on.shape[1], trials.slots))
    members = membership(partition, trials.slots, trials.on)
    numpyro.factor("features", trials.features.mix(trials.features.by_category(members))[0])
    numpyro.factor("effects", explain(trials, weights, partition).log_trials.sum())


def _log_given(hidden: Hidden, trials: Trials, weights: Weights) -> Array:
    """The log-probability of the hidden causes, the partition and the effects, less what no weight changes."""
    if_on, if_off = _chances(trials, weights)[0]
    total = (hidden.states[0] * safe_log(if_on) + hidden.states[1] * safe_log(if_off)).sum()
    causes = (hidden.preventers, weights.preventer_rate), (hidden.generative, weights.generative_rate)
    for (absent, present), rate in causes:
        if rate is not None:
            total += absent * safe_log(1 - rate) + present * safe_log(rate)
    if trials.categories is None and (alpha := weights.alpha) is not None:
        total += hidden.categories * jnp.log(alpha) + gammaln(alpha) - gammaln(alpha + trials.on.shape[1])
    return total


class Explanation(NamedTuple):
    """The trials given the weights and the partition. A scenario is a state of the cause and of the generative one."""

    chances: Chance
    """`[prevented or not, scenario, effect]`"""
    log_rates: Array
    """`[2]`: of a preventer's absence and presence."""
    log_joint: Array
    """`[scenario, trial]`"""
    prevented: Array
    """`[scenario, slot, trial]`"""
    scenarios: Array
    """`[2, scenario]`: the cause and the generative cause, 0 or 1."""

    @property
    def log_trials(self) -> Array:
        return self.log_joint[0] if len(self.log_joint) == 1 else jax.nn.logsumexp(self.log_joint, axis=0)

    def beliefs(self, partition: Array) -> tuple[Array, Array, Array]:
        """`[trial, effect]`: the chance of the effect and of its preventer; and `[2, trial]`, of the two causes."""
        posterior = jax.nn.softmax(self.log_joint, axis=0)
        prevented = self.prevented[:, partition]
        free, blocked = self.chances.p[..., None]
        effect = (1 - prevented) * free + prevented * blocked
        effect, prevented = ((posterior[:, None] * x).sum(0).T for x in (effect, prevented))
        return effect, prevented, matmul(self.scenarios, posterior)


def safe_log(x: Array, tiny: float = TINY) -> Array:
    return jnp.log(jnp.maximum(x, tiny))


def _log_rates(rate: Array, tiny: float = TINY) -> Array:
    return safe_log(jnp.stack([1 - rate, rate]), tiny)


def _chances(trials: Trials, weights: Weights) -> tuple[Chance, Array]:
    """`Explanation.chances` and `Explanation.scenarios`."""

    def chance(weight: Array | None) -> Chance:
        p = jnp.reshape(0.0 if weight is None else weight, (1, -1))
        return Chance(p, 1 - p)

    hidden = (0,) if weights.generative_rate is None else (0, 1)
    scenarios = jnp.array([(cause, g) for cause in trials.causes for g in hidden], trials.on.dtype).T
    cause = hidden_state(scenarios[0, :, None], chance(weights.cause_strength))
    generative = hidden_state(scenarios[1, :, None], chance(weights.generative_strength))
    base, preventer = chance(weights.base_rate), chance(weights.preventer_strength)
    return effect_chances(CIRCUIT, base, cause, preventer, generative), scenarios


def explain(trials: Trials, weights: Weights, partition: Array, tiny: float = TINY) -> Explanation:
    chances, scenarios = _chances(trials, weights)
    log_prior = safe_log(trials.cause_prior, tiny)
    rates = _log_rates(weights.preventer_rate, tiny)
    if weights.generative_rate is not None:
        log_prior = log_prior[:, None] + _log_rates(weights.generative_rate, tiny)[None, :, None]
    if_on, if_off = (safe_log(x, tiny)[:, :, None] for x in chances)
    by_effect = trials.on[None, None] * if_on + trials.off[None, None] * if_off
    sums = jnp.einsum("pstn,kn->pskt", by_effect, membership(partition, trials.slots, trials.on), precision="highest")
    log_slots, prevented = mix_preventers(sums, rates[:, None, None, None])
    return Explanation(chances, rates, log_prior.reshape(-1, len(trials.on)) + log_slots.sum(1), prevented, scenarios)
