"""A circuit with its weights."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from nlj.model import dense, rowwise
from nlj.model.alternatives import Frozen, disagree, frozen, thawed
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.logits import as_weights, checked_logits, leaf_of, with_leaf
from nlj.model.structure import Structure
from nlj.model.ties import Tie
from nlj.model.variables import term_parts
from nlj.model.wiring import wire_formula
from nlj.util.backend import compiled, is_traced, nan_where, run
from nlj.util.blocks import block_length, bucket, split
from nlj.util.costs import CALLS_FOR_A_COMPILE, is_small
from nlj.util.display import as_html
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_DEVICE_TABLE_CAUSES
from nlj.util.messages import excerpt, listing

SHOWN_GATES = 40
EXACT = 1e-13
"""Probabilities this close differ by rounding alone."""


@jax.tree_util.register_pytree_node_class
class Circuit:
    """A noisy-logical distribution of one effect. Make one with `circuit`, `represent` or `load`.

    It is a pytree whose only leaf is `weights`, so its methods work under `jit`, `vmap` and `grad`. Given NumPy's
    arrays alone they compute in float64 and return NumPy's; given any of JAX's they follow the weights' dtype.
    The weights may have leading axes, which broadcast with those of the causes. After `with_logits`, the leaf is their
    logits.
    """

    logits: Any = None
    error: float | None = None
    """The largest difference from the table that `represent` was given, if it made this circuit."""

    def __init__(
        self,
        structure: Structure,
        weights: Any,
        ties: tuple[Tie, ...] | None = None,
        alternatives: np.ndarray | None = None,
    ) -> None:
        self.structure = structure
        """It has no ties, so that circuits which differ in their numbers alone share their compiled kernels."""
        self.weights = weights
        self.ties = ties
        """Which weights a fit would leave fixed, or shared."""
        self.alternatives = alternatives
        """Other weights that fit as well, `[alternative, weight]`, if a fit left some open."""

    @classmethod
    def of(cls, structure: Structure, weights: Any, alternatives: np.ndarray | None = None) -> "Circuit":
        """The circuit of a structure that may have ties, with a weight for each of its features."""
        return cls(structure.with_ties(None), weights, structure.ties, alternatives)

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Structure, Frozen, bool]]:
        """An optimiser that updates the leaf moves every weight, so what comes back has no ties."""
        return (leaf_of(self),), (self.structure, frozen(self.alternatives), self.logits is not None)

    @classmethod
    def tree_unflatten(cls, static: tuple[Structure, Frozen, bool], leaves: Sequence[Any]) -> "Circuit":
        structure, alternatives, is_logits = static
        return with_leaf(cls(structure, None, alternatives=thawed(alternatives)), leaves[0], is_logits)

    @property
    def effect(self) -> str:
        return str(self.structure.effect)

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(map(str, self.structure.inputs))

    @property
    def terms(self) -> list[str]:
        """One for each weight."""
        return self.structure.terms()

    @property
    def formula(self) -> str:
        """The right side; `0` if there are no gates."""
        return self.structure.write(self.terms)

    @property
    def open_terms(self) -> list[str]:
        """Those whose weights the fitted data did not identify."""
        if self.alternatives is None:
            return []
        return [term for term, is_open in zip(self.terms, disagree(self.alternatives), strict=True) if is_open]

    def left_open(self, probabilities: Callable[["Circuit"], Any]) -> Any:
        """Which of these probabilities differ among the `alternatives`."""
        each = [] if self.alternatives is None else [Circuit(self.structure, w) for w in self.alternatives]
        return disagree(list(map(probabilities, each))) if each else False

    def check_determined(self, what: str) -> None:
        if terms := self.open_terms:
            raise InputError(
                f"{what} needs every weight of {self.effect}, and the data left open: {listing(terms)}. These "
                "are not identified: leave them out of the formula, fix their weights, or fit more data"
            )

    def with_weights(self, weights: ArrayLike | Sequence[float] | Mapping[str, float]) -> "Circuit":
        """The same structure with other weights: an array in the order of `terms`, or a mapping by term."""
        return Circuit(self.structure, checked_weights(weights, self.structure.size, self.structure.terms), self.ties)

    def with_logits(self, logits: ArrayLike | Sequence[float] | Mapping[str, float]) -> "Circuit":
        """As `with_weights` of their sigmoid. Values and gradients stay right where a weight would round to 1."""
        in_order = _in_order(logits, self.terms) if hasattr(logits, "keys") else logits
        checked = checked_logits(in_order, self.structure.size, self.structure.terms)
        return with_leaf(Circuit(self.structure, None, self.ties), checked, is_logits=True)

    def marginal(self, chances: ArrayLike) -> Any:
        """The effect's exact probability, if its causes are independent and present with `chances[..., cause]`.

        >>> round(float(circuit("A + A:B", [0.5, 0.8]).marginal([0.5, 0.25])), 3)
        0.3
        """
        from nlj.queries.uncertain_causes import marginal

        self.check_determined("a marginal probability")
        return marginal(self, chances)

    def on_host(self) -> "Circuit":
        """The same circuit with NumPy's weights, so that it computes in float64."""
        return Circuit(self.structure, np.asarray(self.weights, float), self.ties, self.alternatives)

    def with_gap_states(self, columns: Collection[str]) -> "Circuit":
        """See `Structure.with_gap_states`."""
        return Circuit(self.structure.with_gap_states(columns), self.weights, self.ties, self.alternatives)

    def __call__(self, x: ArrayLike) -> Any:
        """P(effect) for `x[..., cause]`, each 0 or 1."""
        x = self._checked_causes(x)
        if self._is_plain(x):
            return self._blanked(self._in_blocks(rowwise.probability, x), x)
        return self._blanked(self._broadcast(x, None), x)

    def log_prob(self, x: ArrayLike, effect: ArrayLike = 1) -> Any:
        """The log-probability that the effect is as given, 0 or 1. It does not underflow, and is −∞ only at 0."""
        x, y = self._checked_causes(x), checked_binary(effect, "an effect")
        if not self._is_plain(x, y):
            return self._blanked(self._broadcast(x, y), x)
        y, present, absent = np.broadcast_arrays(y, *self._in_blocks(rowwise.log_probabilities, x))
        return self._blanked(np.where(y == 1, present, absent), x)

    def _blanked(self, values: Any, x: ArrayLike) -> Any:
        if self.alternatives is None:
            return values
        return nan_where(self.left_open(lambda other: other(x)), values)

    def sample(self, key: Array, x: ArrayLike, shape: tuple[int, ...] = ()) -> Array:
        """Effects drawn at `x`, as 0 or 1, with `shape` in front."""
        p = jnp.asarray(self(x))
        if not is_traced(p) and jnp.isnan(p).any():
            self.check_determined("a sample at these causes")
        return jax.random.bernoulli(key, jnp.broadcast_to(p, (*shape, *p.shape)), mode="high").astype(int)

    def table(self) -> Array:
        """`nlj.table` as a JAX array, which stays on the device, follows the weights' dtype and can be traced."""
        if len(self.structure.inputs) > MAX_DEVICE_TABLE_CAUSES:
            raise TooLargeError(
                f"a table of 2^{len(self.causes)} states is past the limit, 2^{MAX_DEVICE_TABLE_CAUSES}"
            )
        return nan_where(self.left_open(_table), _table(self)) if self.open_terms else _table(self)

    def log_likelihood(self, events: ArrayLike, trials: ArrayLike) -> Any:
        """The log-likelihood of counts in every state: arrays shaped as `table(circuit)`, or one number of trials."""
        size = len(self.structure.inputs)
        self.check_determined("a likelihood over all states")
        if size > MAX_DEVICE_TABLE_CAUSES:
            raise TooLargeError(
                f"counts over 2^{size} states are past the limit, 2^{MAX_DEVICE_TABLE_CAUSES}: use log_prob on rows"
            )
        if np.shape(events) != (2,) * size or np.shape(trials) not in ((), (2,) * size):
            raise InputError(
                f"events and trials need {size} axes of length 2, not {np.shape(events)} and {np.shape(trials)}"
            )
        if not _has_jax((events, trials)) and not (np.greater_equal(events, 0) & np.less_equal(events, trials)).all():
            raise InputError("events must be from 0 to the number of trials")
        if _has_jax((self.weights, events, trials)):
            return _log_likelihood(self, jnp.asarray(events), jnp.asarray(trials))
        return run(_log_likelihood, False, self, np.asarray(events), np.asarray(trials))[()]

    def _checked_causes(self, x: Any) -> Any:
        size = len(self.structure.inputs)
        if hasattr(x, "columns"):
            raise InputError("a circuit takes an array in the order of its causes; for a data frame, use nlj.predict")
        x = checked_binary(x, "a cause")
        if x.shape[-1:] != (size,):
            raise InputError(f"x needs a last axis of {size}, one for each cause, but its shape is {x.shape}")
        return x

    def _is_plain(self, *arrays: Any) -> bool:
        """Whether it has one vector of weights, and they and these arrays are NumPy's."""
        return np.ndim(self.weights) == 1 and self.logits is None and not _has_jax((self.weights, arrays))

    def _broadcast(self, x: Any, effect: Any) -> Any:
        kernel = rowwise.broadcasting(self.structure, self.logits is not None)
        if not _has_jax((leaf_of(self), x, effect)):
            return run(kernel, False, leaf_of(self), x, effect)[()]
        # What is not traced has been checked, and as Booleans is not checked again.
        x, effect = (each if each is None or is_traced(each) else np.asarray(each) != 0 for each in (x, effect))
        return compiled(kernel)(leaf_of(self), x, effect)

    def _in_blocks(self, kernel: Callable[[Structure, Array, Array], Any], x: np.ndarray) -> Any:
        """Run a kernel from the host. If it is compiled, rows are repeated to fill a block, so that shapes recur."""
        batch, size = x.shape[:-1], x.shape[-1]
        rows = x.reshape(math.prod(batch), size)
        at_least_one = max(len(rows), 1)
        gates = len(self.structure.gate)
        step = min(bucket(at_least_one), block_length(1 + gates))
        blocks = (block != 0 for block in split(rows, step))
        work = CALLS_FOR_A_COMPILE * at_least_one * max(gates, size) * 2 ** len(self.structure.repeated)
        runs_in_numpy = kernel is rowwise.probability and gates > 0 and len(rows) > 0
        small = runs_in_numpy and is_small(work)
        own = rowwise.bound(kernel, self.structure)
        results = [
            run(own, small, self.weights, block if small else np.resize(block, (step, size))) for block in blocks
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)].reshape(batch)[()], *results)

    def written(self, most: int | None = None) -> str:
        """The formula with its weights, which `circuit` reads back. A plain chain stops after `most` gates."""
        shown = slice(most if self.structure.tree is None else None)
        terms = self.structure.terms(shown)
        labels = self.structure.readable(terms)
        if isinstance(self.weights, np.ndarray | jax.Array) and not is_traced(self.weights) and self.weights.ndim == 1:
            unknown = set(self.open_terms)
            braces = (f"{{{weight_text(weight)}}}" for weight in self.weights[shown].tolist())
            labels = [
                label + own * (term not in unknown) for term, label, own in zip(terms, labels, braces, strict=True)
            ]
        text = self.structure.write(labels)
        more = self.structure.size - len(labels)
        return f"{text} … and {more:,} more gates" if more else text

    def __str__(self) -> str:
        return self.written()

    def __repr__(self) -> str:
        return f"Circuit({self.effect} ~ {self.written(SHOWN_GATES)})"

    def _repr_html_(self) -> str:
        return as_html(f"{self.effect} ~ {self.written(SHOWN_GATES)}")


def weight_text(weight: float, digits: int = 6) -> str:
    """A weight just under 1 keeps enough digits to stay under it."""
    text = f"{weight:.{digits}g}"
    return repr(weight) if text == "1" and weight < 1 - EXACT else text


def circuit(
    formula: str, weights: ArrayLike | Sequence[float] | Mapping[str, float] = (), causes: Sequence[str] | None = None
) -> Circuit:
    """The circuit of a formula.

    >>> model = circuit("1 + A - P", {"1": 0.1, "A": 0.8, "P": 0.5})
    >>> model
    Circuit(effect ~ 1{0.1} + A{0.8} - P{0.5})
    >>> model([[1, 0], [1, 1]]).round(3)
    array([0.82, 0.41])

    Args:
        formula: with or without its effect. `0` is the circuit of no gates.
        weights: those that the formula does not fix, in order of first appearance, or a mapping by term or name.
        causes: their order, by default that of appearance. It may include causes that have no gate.
    """
    structure = wire_formula(formula, None if causes is None else cause_names(causes))
    free = checked_weights(weights, len(structure.weight_names), lambda: structure.weight_names)
    return Circuit.of(structure, structure.by_feature(free))


def cause_names(causes: Sequence[str]) -> list[str]:
    if isinstance(causes, str) or not all(isinstance(name, str) and name for name in causes):
        raise InputError(f"causes must be a sequence of names, not {excerpt(causes)}")
    return list(causes)


def checked_weights(weights: Any, size: int, names: Callable[[], list[str]]) -> Any:
    """An array, from one in the order of the weights' `names` or from a mapping by name."""
    if hasattr(weights, "keys"):
        weights = _in_order(weights, names())
    array = as_weights(weights, size, names)
    if not is_traced(array):
        seen = np.asarray(array)
        if not (is_inside := (seen >= 0) & (seen <= 1)).all():
            place = tuple(np.argwhere(~is_inside)[0])
            raise InputError(f"the weight of {names()[place[-1]]} must be from 0 to 1, not {seen[place]}")
    return array


def _in_order(weights: Any, terms: list[str]) -> list[Any]:
    places = {term_parts(term): place for place, term in enumerate(terms)}
    found = {}
    for term, weight in dict(weights).items():
        place = places.get(term_parts(str(term)))
        if place is None or place in found:
            problem = "has no term" if place is None else "was given two weights for"
            raise InputError(f"the model {problem} {term!r}: its terms are {listing(terms) or 'all fixed'}")
        found[place] = weight
    if absent := [term for place, term in enumerate(terms) if place not in found]:
        raise InputError(f"there is no weight for {absent[0]}: give it one among the weights, or fix it in the formula")
    return [found[place] for place in range(len(terms))]


def _has_jax(tree: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree))


def checked_binary(values: Any, what: str) -> Any:
    """Values that are traced cannot be refused, and give NaN instead."""
    values = jnp.asarray(values) if _has_jax(values) else np.asarray(values)
    if values.dtype != bool and not is_traced(values):
        seen = np.asarray(values)
        if not (binary := (seen == 0) | (seen == 1)).all():
            raise InputError(f"{what} must be 0 or 1, not {seen[~binary].tolist()[0]!r}")
    return values


@jax.jit
def _log_likelihood(circuit: Circuit, events: Array, trials: Array) -> Array:
    return dense.log_likelihood(circuit.structure, _one_vector(circuit), events, trials)


@jax.jit
def _table(circuit: Circuit) -> Array:
    return dense.table(circuit.structure, _one_vector(circuit))


def _one_vector(circuit: Circuit) -> Array:
    if np.ndim(circuit.weights) > 1:
        raise InputError("a table is of one vector of weights: for several, use jax.vmap")
    return circuit.weights


def with_levels_in_order(circuits: Sequence[Circuit]) -> list[Circuit]:
    """A level's circuit gives its chance where no earlier state holds, so it needs theirs, in the column's order."""
    found, places = list(circuits), defaultdict(list)
    for place, each in enumerate(circuits):
        if (effect := each.structure.effect).has_named_level and effect.states:
            places[effect.column, effect.states].append(place)
    for (column, states), own in places.items():
        own_circuits = sorted((circuits[place] for place in own), key=lambda x: states.index(x.structure.effect.level))
        named = [state for state in states if state != OTHER_LEVEL]
        for place, state, each in zip(own, named, own_circuits, strict=False):
            if states.index(each.structure.effect.level) > states.index(state):
                raise InputError(f"{each.effect} is tried only where {column}[{state}] is not: add that one's circuit")
            found[place] = each
    return found
