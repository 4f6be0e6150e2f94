"""A circuit or a network as a NumPyro distribution."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions import Binomial, Distribution, constraints
from numpyro.distributions.util import validate_sample

from nlj.dataset.causes import read_causes
from nlj.model.circuits import Circuit, checked_binary
from nlj.model.graph import Graph
from nlj.model.logits import leaf_of, with_leaf
from nlj.queries.findings import reader_of
from nlj.queries.network import Network
from nlj.queries.traced_findings import as_arrays
from nlj.util.backend import is_traced
from nlj.util.errors import InputError


class NoisyLogical(Distribution):
    """The effect of a circuit, 0 or 1, at the states `x[..., cause]`, or at a data frame's rows by column name.

    In a model: `numpyro.sample("y", NoisyLogical(circuit.with_weights(weights), x), obs=y)`. With a `total_count`, it
    is the number of events in so many trials. For a network, see `NoisyLogicalNetwork`, which this then gives.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "leaf": constraints.real_vector,
        "x": constraints.independent(constraints.boolean, 1),
    }
    pytree_data_fields = ("leaf", "x", "total_count")
    pytree_aux_fields = ("structure", "is_logits")

    def __new__(cls, circuit: Any = None, *arguments: Any, **options: Any) -> Any:
        if isinstance(circuit, Network):
            return NoisyLogicalNetwork(circuit, *arguments, **options)
        return super().__new__(cls)

    def __init__(
        self, circuit: Circuit, x: ArrayLike, *, total_count: ArrayLike | None = None, validate_args: bool | None = None
    ) -> None:
        if not isinstance(circuit, Circuit):
            raise InputError(f"NoisyLogical takes a Circuit or a Network, not {type(circuit).__name__}")
        circuit.check_determined("a distribution")
        self.structure, self.is_logits = circuit.structure, circuit.logits is not None
        if hasattr(x, "columns") or isinstance(x, Mapping):
            causes = read_causes(Graph.of([circuit.structure]), x)
            self.structure, (x, _) = circuit.structure.with_gap_states(causes.with_gaps), causes.of_node(0)
        leaf, x = jnp.asarray(leaf_of(circuit)), checked_binary(x, "a cause")
        x = x if is_traced(x) else np.asarray(x) != 0
        # With equal ranks, the axis that `scan` or `vmap` puts in front of each is the same axis.
        trials: Any = total_count if total_count is None or is_traced(total_count) else np.asarray(total_count)
        rank = max(leaf.ndim, x.ndim, np.ndim(trials) + 1)
        self.leaf, self.x = (each.reshape((1,) * (rank - each.ndim) + each.shape) for each in (leaf, x))
        self.total_count: Any = (
            None if trials is None else trials.reshape((1,) * (rank - 1 - trials.ndim) + trials.shape)
        )
        super().__init__(batch_shape=self.batch_shape, validate_args=validate_args)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.broadcast_shapes(self.leaf.shape[:-1], self.x.shape[:-1], np.shape(self.total_count))

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:  # type: ignore[override]
        return constraints.boolean if self.total_count is None else constraints.nonnegative_integer

    @property
    def has_enumerate_support(self) -> bool:  # type: ignore[override]
        return self.total_count is None

    @property
    def circuit(self) -> Circuit:
        return with_leaf(Circuit(self.structure, None), self.leaf, self.is_logits)

    @property
    def weights(self) -> Array:
        return self.circuit.weights

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if self.total_count is None:
            return self.circuit.sample(key, self.x, sample_shape)
        return jnp.asarray(Binomial(self.total_count, self.circuit(self.x)).sample(key, sample_shape))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        if self.total_count is None:
            return self.circuit.log_prob(self.x, value)
        events, trials = jnp.broadcast_arrays(1.0 * jnp.asarray(value), self.total_count)
        found = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
        is_possible = self.circuit(self.x) > 0
        for effect, count in ((1, events), (0, trials - events)):
            # With no trials of this outcome, ask about one that is possible: its log is then finite, and counts for 0.
            count, otherwise = jnp.broadcast_arrays(count, is_possible)
            found += count * self.circuit.log_prob(self.x, jnp.where(count > 0, bool(effect), otherwise))
        return jnp.where(events > trials, -jnp.inf, found)

    @property
    def mean(self) -> Array:
        return self.circuit(self.x) * (1 if self.total_count is None else self.total_count)

    @property
    def variance(self) -> Array:
        return self.mean * (1 - self.circuit(self.x))

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.arange(2).reshape(2, *[1] * len(self.batch_shape))
        return jnp.broadcast_to(values, (2, *self.batch_shape)) if expand else values


class NoisyLogicalNetwork(Distribution):
    """A case of a network, as a vector over its `effects`: each one's place in `net.states`, or NaN to sum over it.

    `given` has the causes with no formula and `do` what was set, each as one value or an array of cases. With a
    `total_count`, a case stands for so many.
    """

    support = constraints.dependent(is_discrete=True, event_dim=1)
    pytree_data_fields = ("net", "given", "do", "total_count")

    def __init__(
        self, net: Network, given: Any = None, *, do: Any = None, total_count: ArrayLike = 1, validate_args: Any = None
    ) -> None:
        self.net, self.total_count = net, total_count
        self.given, self.do = (as_arrays(reader_of(net.graph), values) for values in (given, do))
        shape = jnp.broadcast_shapes(*(x.shape for x in (*self.given.values(), *self.do.values())))
        super().__init__(shape, (len(self.effects),), validate_args=False)

    @property
    def effects(self) -> list[str]:
        return list(dict.fromkeys(node.effect.column for node in self.net.graph.nodes))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        drawn = _draw(self.net, self.given, self.do, key, int(np.prod(sample_shape)))
        return jnp.stack([drawn[name] for name in self.effects], -1).reshape(self.shape(sample_shape))

    def log_prob(self, value: ArrayLike) -> Array:
        value = jnp.asarray(value)
        if value.shape[-1:] != self.event_shape:
            raise InputError(f"a case needs a last axis of {len(self.effects)}, and the shape is {value.shape}")
        batch = jnp.broadcast_shapes(value.shape[:-1], self.batch_shape)
        # A threshold's own truth is given, and not its column's value.
        graph = self.net.graph
        is_named = [graph.indicators[graph.indicators_of[name][0]].has_named_level for name in self.effects]
        names = [
            name if own else graph.names[graph.indicators_of[name][0]]
            for name, own in zip(self.effects, is_named, strict=True)
        ]
        seen = self.given | dict(zip(names, jnp.moveaxis(value, -1, 0), strict=True))
        given, do = jax.tree.map(lambda x: jnp.broadcast_to(x, batch).ravel(), (seen, self.do))
        return _log_prob(self.net, given, do).reshape(batch) * self.total_count


@jax.jit
def _log_prob(net: Network, given: dict[str, Array], do: dict[str, Array]) -> Array:
    return net.log_prob(given, do=do)


@partial(jax.jit, static_argnames="size")
def _draw(net: Network, given: dict[str, Array], do: dict[str, Array], key: Array, size: int) -> dict[str, Array]:
    return net.sample(size, given, do=do, key=key)
