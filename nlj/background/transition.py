"""One chain's step on the mixture: moves on the partition, then NUTS on the weights.

The partition moves with the preventers summed out, so that an object is never held in place by them. They are then
drawn afresh, and NUTS sees only their counts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy

from nlj.background.hyperparameters import Hyperparameters
from nlj.background.mixture import Explanation, Hidden, Trials, Weights, explain, safe_log
from nlj.kernels.backend import Number
from nlj.kernels.partition_moves import Target, membership, move
from nlj.kernels.partitions import HIGHEST

WARM_UP = 200
BATCH = 25
_VISITS = 24
"""Objects reseated in one step, or a quarter of them if that is more: about as much work as the rest of the step."""

Model = Callable[[Trials, Hyperparameters], None]


class State(NamedTuple):
    key: Array
    partition: Array
    nuts: Any


class Draw(NamedTuple):
    sites: dict[str, Number]
    """The model's continuous sites, and `log_likelihood`, `categories` and `relevant`."""
    weights: Weights
    partition: Number
    diverging: Number


class Chain:
    """A model bound to its data, inside a trace."""

    def __init__(self, model: Model, hyperparameters: Hyperparameters, trials: Trials) -> None:
        self.model, self.hyperparameters, self.trials = model, hyperparameters, trials
        self.init_nuts, self.step_nuts = hmc(potential_fn_gen=self.energy, algo="NUTS")

    def given(self, partition: Array, hidden: Hidden | None = None) -> Callable[[], None]:
        model = partial(self.model, replace(self.trials, hidden=hidden), self.hyperparameters)
        return handlers.condition(model, {"partition": partition})

    def energy(self, partition: Array, hidden: Hidden | None = None) -> Callable[[dict[str, Array]], Array]:
        return partial(potential_energy, self.given(partition, hidden), (), {})

    def start(self, key: Array) -> State:
        """Weights scattered around their prior means and a partition at random, so that chains start apart."""
        key, prior_key, partition_key, nuts_key = jax.random.split(key, 4)
        partition, size = self.trials.categories, self.trials.on.shape[1]
        if partition is None:
            partition = jax.random.randint(partition_key, (size,), 0, max(1, self.trials.slots // 2))
        sites = handlers.trace(handlers.seed(self.given(partition), prior_key)).get_trace()
        free = [site for site in sites.values() if site["type"] == "sample" and not site["is_observed"]]
        keys = jax.random.split(prior_key, len(free))
        position = {}
        for site, site_key in zip(free, keys, strict=True):
            centre = biject_to(site["fn"].support).inv(_centre(site["fn"]))
            position[site["name"]] = centre + jax.random.uniform(site_key, jnp.shape(centre), minval=-1, maxval=1)
        if not position:
            return State(key, partition, None)
        nuts = self.init_nuts(
            position, WARM_UP, step_size=0.2, max_tree_depth=8, model_args=(partition,), rng_key=nuts_key
        )
        return State(key, partition, nuts)

    def sites(self, state: State) -> dict[str, Any]:
        position = {} if state.nuts is None else state.nuts.z
        return constrain_fn(self.given(state.partition), (), {}, position, return_deterministic=True)

    def step(self, state: State, explanation: Explanation, weights: Weights) -> State:
        trials, partition, nuts = self.trials, state.partition, state.nuts
        key, scenario_key, move_key, preventer_key = jax.random.split(state.key, 4)
        # Given each trial's cause and generative cause, categories are independent.
        scenario = jax.random.categorical(scenario_key, explanation.log_joint, axis=0)
        if_on, if_off = (jnp.diff(safe_log(x), axis=0)[0, scenario] for x in explanation.chances)
        target = Target(
            (trials.on * if_on + trials.off * if_off).T, explanation.log_rates, weights.alpha, trials.features
        )
        if trials.categories is None and len(partition) > 1:
            visits = min(len(partition), max(_VISITS, len(partition) // 4))
            partition = move(move_key, target, partition, trials.slots, visits)
        if nuts is not None:
            given = partition, self.draw_hidden(preventer_key, target, partition, scenario, explanation.scenarios)
            energy, gradient = jax.value_and_grad(self.energy(*given))(nuts.z)
            nuts = self.step_nuts(nuts._replace(potential_energy=energy, z_grad=gradient), model_args=given)
        return State(key, partition, nuts)

    def draw_hidden(self, key: Array, target: Target, partition: Array, scenario: Array, scenarios: Array) -> Hidden:
        trials = self.trials
        members = membership(partition, trials.slots, trials.on)
        present = jax.random.bernoulli(key, jax.nn.sigmoid(target.log_odds(members)))
        preventers = jnp.stack([~present, present]).astype(members.dtype)
        in_scenario, (cause, generative) = membership(scenario, scenarios.shape[1], members), scenarios[:, scenario]
        situations = preventers[:, None] * in_scenario[None, :, None]
        by_slot = jnp.einsum("pskt,otn->opskn", situations, jnp.stack([trials.on, trials.off]), precision=HIGHEST)
        matter = jnp.outer(members.sum(1) > 0, cause)[None]
        generative_counts = jnp.stack([1 - generative, generative]).sum(1)
        return Hidden(
            (by_slot * members[None, None, None]).sum(3), (preventers * matter).sum((1, 2)), generative_counts
        )

    def record(self, state: State) -> tuple[Draw, Explanation]:
        sites, features = self.sites(state), self.trials.features
        weights = sites.pop("weights")
        explanation = explain(self.trials, weights, state.partition)
        members = membership(state.partition, self.trials.slots, self.trials.on)
        sites["log_likelihood"] = explanation.log_trials.sum()
        sites["categories"] = (members.sum(1) > 0).sum()
        sites["relevant"] = features.mix(features.by_category(members))[1]
        diverging = jnp.array(False) if state.nuts is None else state.nuts.diverging
        return Draw(sites, weights, state.partition, diverging), explanation


def _centre(distribution: Any) -> Array:
    """A point well inside a distribution's support: its mean if it has one."""
    origin = biject_to(distribution.support)(
        jnp.zeros(biject_to(distribution.support).inverse_shape(distribution.shape()))
    )
    try:
        return jnp.where(jnp.isfinite(distribution.mean), distribution.mean, origin)
    except NotImplementedError:
        return origin


@partial(jax.jit, static_argnums=(0, 1))
def start(model: Model, hyperparameters: Hyperparameters, trials: Trials, key: Array) -> State:
    return Chain(model, hyperparameters, trials).start(key)


@partial(jax.jit, static_argnums=(0, 1))
def advance(model: Model, hyperparameters: Hyperparameters, trials: Trials, state: State) -> tuple[State, Draw, Any]:
    """`BATCH` more draws of a chain, and the batch's mean beliefs."""
    chain = Chain(model, hyperparameters, trials)
    jax.eval_shape(chain.start, state.key)  # NumPyro builds its stepper when it initialises a state

    def step(carry: tuple[State, Any], _: None) -> tuple[tuple[State, Any], Draw]:
        state, means = carry
        draw, explanation = chain.record(state)
        means = jax.tree.map(lambda mean, x: mean + x / BATCH, means, explanation.beliefs(state.partition))
        return (chain.step(state, explanation, draw.weights), means), draw

    zeros = (jnp.zeros_like(trials.on), jnp.zeros_like(trials.on), jnp.zeros_like(trials.on, shape=(2, len(trials.on))))
    (state, means), draws = lax.scan(step, (state, zeros), length=BATCH)
    return state, draws, means
