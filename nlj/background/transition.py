"""One chain's step on the mixture: moves on the partition, then NUTS on the weights."""

from collections.abc import Callable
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
from nlj.background.mixture import Trials, Weights, explain, safe_log
from nlj.kernels.blocks import Leaf
from nlj.kernels.partition_moves import Target, gibbs_sweep, membership, split_or_merge

WARM_UP = 200
BATCH = 25
_SPLIT_MERGES = 2

Model = Callable[[Trials, Hyperparameters], None]


class State(NamedTuple):
    key: Array
    partition: Array
    nuts: Any


class Draw(NamedTuple):
    sites: dict[str, Leaf]
    """The model's continuous sites, and `log_likelihood`, `categories` and `relevant`."""
    weights: Weights
    partition: Leaf
    diverging: Leaf


class Chain:
    """A model bound to its data, inside a trace."""

    def __init__(self, model: Model, hyperparameters: Hyperparameters, trials: Trials) -> None:
        self.model, self.trials = partial(model, trials, hyperparameters), trials
        self.init_nuts, self.step_nuts = hmc(potential_fn_gen=self.energy, algo="NUTS")

    def given(self, partition: Array) -> Callable[[], None]:
        return handlers.condition(self.model, {"partition": partition})

    def energy(self, partition: Array) -> Callable[[dict[str, Array]], Array]:
        return partial(potential_energy, self.given(partition), (), {})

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

    def step(self, state: State) -> State:
        key, move_key = jax.random.split(state.key)
        partition, nuts = state.partition, state.nuts
        if self.trials.categories is None and len(partition) > 1:
            partition = self.move_partition(move_key, self.sites(state)["weights"], partition)
        if nuts is not None:
            energy, gradient = jax.value_and_grad(self.energy(partition))(nuts.z)
            nuts = self.step_nuts(nuts._replace(potential_energy=energy, z_grad=gradient), model_args=(partition,))
        return State(key, partition, nuts)

    def move_partition(self, key: Array, weights: Weights, partition: Array) -> Array:
        trials, (scenario_key, gibbs_key, split_key) = self.trials, jax.random.split(key, 3)
        explanation = explain(trials, weights, partition)
        # Given each trial's cause and generative cause, drawn here and then forgotten, categories are independent.
        scenario = jax.random.categorical(scenario_key, explanation.log_joint, axis=0)
        if_on, if_off = (jnp.diff(safe_log(x), axis=0)[0, scenario] for x in explanation.chances)
        assert weights.alpha is not None
        target = Target(
            (trials.on * if_on + trials.off * if_off).T, explanation.log_rates, weights.alpha, trials.features
        )
        keys = jax.random.split(split_key, _SPLIT_MERGES)
        partition, _ = lax.scan(lambda z, key: (split_or_merge(key, target, z, trials.slots), None), partition, keys)
        return gibbs_sweep(gibbs_key, target, partition, trials.slots)

    def record(self, state: State) -> tuple[Draw, tuple[Array, Array, Array]]:
        sites, features = self.sites(state), self.trials.features
        weights = sites.pop("weights")
        explanation = explain(self.trials, weights, state.partition)
        members = membership(state.partition, self.trials.slots, self.trials.on)
        sites["log_likelihood"] = explanation.log_trials.sum()
        sites["categories"] = (members.sum(1) > 0).sum()
        sites["relevant"] = features.mix(features.by_category(members))[1]
        diverging = jnp.array(False) if state.nuts is None else state.nuts.diverging
        return Draw(sites, weights, state.partition, diverging), explanation.beliefs(state.partition)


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
def start(model: Model, hyperparameters: Hyperparameters, trials: Trials, keys: Array) -> State:
    return jax.vmap(Chain(model, hyperparameters, trials).start)(keys)


@partial(jax.jit, static_argnums=(0, 1))
def advance(model: Model, hyperparameters: Hyperparameters, trials: Trials, states: State) -> tuple[State, Draw, Any]:
    """`BATCH` more draws of every chain, and the batch's mean beliefs."""
    chain = Chain(model, hyperparameters, trials)
    jax.eval_shape(chain.start, states.key[0])  # NumPyro builds its stepper when it initialises a state

    def run(state: State) -> tuple[State, Draw, Any]:
        def step(carry: tuple[State, Any], _: None) -> tuple[tuple[State, Any], Draw]:
            state = chain.step(carry[0])
            draw, beliefs = chain.record(state)
            return (state, jax.tree.map(lambda mean, x: mean + x / BATCH, carry[1], beliefs)), draw

        zeros = (
            jnp.zeros_like(trials.on),
            jnp.zeros_like(trials.on),
            jnp.zeros_like(trials.on, shape=(2, len(trials.on))),
        )
        (state, means), draws = lax.scan(step, (state, zeros), length=BATCH)
        return state, draws, means

    return jax.vmap(run)(states)
