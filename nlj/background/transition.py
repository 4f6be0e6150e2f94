"""One chain's step on the mixture: moves on the partition, then NUTS on the weights.

The partition moves with the preventers summed out, so that an object is never held in place by them. They are then
drawn afresh, and NUTS sees only their counts; or in a collapsed chain they stay summed out.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo, constrain_fn, potential_energy

from nlj.background.hyperparameters import Hyperparameters
from nlj.background.mixture import Explanation, Hidden, Trials, Weights, explain, safe_log
from nlj.background.partition_moves import Target, membership, move
from nlj.util.backend import Number

WARM_UP = 200
BATCH = 25
_FIRST_STEP, _TREE_DEPTH = 0.2, 8
_VISITS = 24
"""Objects reseated in one step, or a quarter of them if that is more: about as much work as the rest of the step."""

Model = Callable[[Trials, Hyperparameters], None]


class State(NamedTuple):
    partition: Number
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
        # NUTS moves one vector: over a dict of sites, it would compile each of its operations once for each site.
        self.centre, self.unravel = ravel_pytree(self._centres())

    def _centres(self) -> dict[str, Array]:
        """The centres of the continuous sites' priors, unconstrained."""
        model = self.given(jnp.zeros(self.trials.on.shape[1], int))
        sites = handlers.trace(handlers.substitute(model, substitute_fn=_centre)).get_trace()
        free = [site for site in sites.values() if site["type"] == "sample" and not site["is_observed"]]
        return {site["name"]: biject_to(site["fn"].support).inv(site["value"]) for site in free}

    def given(self, partition: Array, hidden: Hidden | None = None) -> Callable[[], None]:
        model = partial(self.model, replace(self.trials, hidden=hidden), self.hyperparameters)
        return handlers.condition(model, {"partition": partition})

    def energy(self, partition: Array, hidden: Hidden | None = None) -> Callable[[Array], Array]:
        return lambda position: potential_energy(self.given(partition, hidden), (), {}, self.unravel(position))

    def start(self, key: Array) -> State:
        """A state at the priors' centres, with one category. Nothing is random, but NumPyro's state holds keys."""
        partition = jnp.zeros(self.trials.on.shape[1], int)
        if not len(self.centre):
            return State(partition, None)
        # Every step finds its own energy and gradient, so none is compiled here.
        point = ParamInfo(self.centre, jnp.zeros(()), jnp.zeros_like(self.centre))
        nuts = self.init_nuts(
            point, WARM_UP, step_size=_FIRST_STEP, max_tree_depth=_TREE_DEPTH, model_args=(partition,), rng_key=key
        )
        return State(partition, _with_key(nuts, key)._replace(energy=jnp.zeros(())))

    def sites(self, state: State) -> dict[str, Any]:
        position = {} if state.nuts is None else self.unravel(state.nuts.z)
        return constrain_fn(self.given(state.partition), (), {}, position, return_deterministic=True)

    def step(self, state: State, explanation: Explanation, weights: Weights, keys: Array) -> State:
        trials, (partition, nuts) = self.trials, state
        hidden_key, move_key, nuts_key = keys
        uniforms = jax.random.uniform(hidden_key, (1 + trials.slots, len(trials.on)))
        # Given each trial's cause and generative cause, categories are independent.
        cumulative = jax.nn.softmax(explanation.log_joint, axis=0).cumsum(0)
        scenario = (cumulative[:-1] <= uniforms[:1]).sum(0)
        if_on, if_off = (jnp.diff(safe_log(x), axis=0)[0, scenario] for x in explanation.chances)
        log_ratios = trials.on * if_on + trials.off * if_off
        target = Target(log_ratios.T, explanation.log_rates, weights.alpha, trials.features)
        if trials.categories is None and len(partition) > 1:
            visits = min(len(partition), max(_VISITS, len(partition) // 4))
            partition = move(move_key, target, partition, trials.slots, visits)
        if nuts is not None:
            hidden = None
            if not trials.is_collapsed:
                hidden = self.draw_hidden(uniforms[1:], target, partition, scenario, explanation.scenarios)
            given = partition, hidden
            energy, gradient = jax.value_and_grad(self.energy(*given))(nuts.z)
            nuts = self.step_nuts(_with_key(nuts, nuts_key)._replace(potential_energy=energy, z_grad=gradient), given)
            nuts = _with_key(nuts, nuts_key)
        return State(partition, nuts)

    def draw_hidden(
        self, uniforms: Array, target: Target, partition: Array, scenario: Array, scenarios: Array
    ) -> Hidden:
        trials = self.trials
        members = membership(partition, trials.slots, trials.on)
        present = uniforms < jax.nn.sigmoid(target.log_odds(members))
        preventers = jnp.stack([~present, present]).astype(members.dtype)
        in_scenario = membership(scenario, scenarios.shape[1], members)
        cause, generative = scenarios[:, scenario]
        situations = preventers[:, None] * in_scenario[None, :, None]
        by_slot = jnp.einsum("pskt,otn->opskn", situations, jnp.stack([trials.on, trials.off]), precision="highest")
        is_used = members.sum(1) > 0
        return Hidden(
            states=(by_slot * members[None, None, None]).sum(3),
            preventers=(preventers * jnp.outer(is_used, cause)[None]).sum((1, 2)),
            generative=jnp.stack([1 - generative, generative]).sum(1),
            categories=is_used.sum(),
        )

    def record(self, state: State) -> tuple[Draw, Explanation]:
        sites = self.sites(state)
        features = self.trials.features
        weights = sites.pop("weights")
        explanation = explain(self.trials, weights, state.partition)
        members = membership(state.partition, self.trials.slots, self.trials.on)
        sites["log_likelihood"] = explanation.log_trials.sum()
        sites["categories"] = (members.sum(1) > 0).sum()
        sites["relevant"] = features.mix(features.by_category(members))[1]
        diverging = jnp.array(False) if state.nuts is None else state.nuts.diverging
        return Draw(sites, weights, state.partition, diverging), explanation


def _with_key(nuts: Any, key: Array) -> Any:
    """In place of the keys that NumPyro splits off for the next step, which are then never computed."""
    return nuts._replace(rng_key=key, adapt_state=nuts.adapt_state._replace(rng_key=key))


def _centre(site: dict[str, Any]) -> Array | None:
    """A point well inside a free site's support: its mean if it has one."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    distribution = site["fn"]
    transform = biject_to(distribution.support)
    origin = transform(jnp.zeros(transform.inverse_shape(distribution.shape())))
    try:
        return jnp.where(jnp.isfinite(distribution.mean), distribution.mean, origin)
    except NotImplementedError:
        return origin


def _keys(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Drawn on the host: each place that splits a key would compile a loop of its own."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def batches(
    model: Model, hyperparameters: Hyperparameters, trials: Trials, rng: np.random.Generator
) -> Iterator[tuple[Draw, Any]]:
    """One chain's batches of draws, each with its mean beliefs. Chains start apart, in weights and partition."""
    partition, nuts = jax.device_get(_start(model, hyperparameters, trials, _keys(rng)))
    if nuts is not None:
        nuts = nuts._replace(z=nuts.z + rng.uniform(-1, 1, len(nuts.z)))
    scattered = rng.integers(max(1, trials.slots // 2), size=len(partition))
    state = State(scattered if trials.categories is None else np.asarray(trials.categories, int), nuts)
    while True:
        state, draws, means = jax.device_get(_advance(model, hyperparameters, trials, state, _keys(rng, BATCH, 3)))
        yield draws, means


@partial(jax.jit, static_argnums=(0, 1))
def _start(model: Model, hyperparameters: Hyperparameters, trials: Trials, key: Array) -> State:
    return Chain(model, hyperparameters, trials).start(key)


@partial(jax.jit, static_argnums=(0, 1))
def _advance(
    model: Model, hyperparameters: Hyperparameters, trials: Trials, state: State, keys: Array
) -> tuple[State, Draw, Any]:
    chain = Chain(model, hyperparameters, trials)
    jax.eval_shape(chain.start, keys[0, 0])  # NumPyro builds its stepper when it initialises a state

    def step(carry: tuple[State, Any], keys: Array) -> tuple[tuple[State, Any], Draw]:
        state, means = carry
        draw, explanation = chain.record(state)
        means = jax.tree.map(lambda mean, x: mean + x / BATCH, means, explanation.beliefs(state.partition))
        return (chain.step(state, explanation, draw.weights, keys), means), draw

    zeros = (jnp.zeros_like(trials.on), jnp.zeros_like(trials.on), jnp.zeros_like(trials.on, shape=(2, len(trials.on))))
    (state, means), draws = lax.scan(step, (state, zeros), keys)
    return state, draws, means
