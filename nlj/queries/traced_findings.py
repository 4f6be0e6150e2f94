"""Findings among JAX's arrays, in which a state is its place among its variable's, and NaN is unobserved."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nlj.io.table import Marks
from nlj.model.cases import UNKNOWN, Cases
from nlj.queries.findings import Findings, Given, Reader, Values, as_dict
from nlj.queries.traced import TracedCases
from nlj.util.backend import Number, is_traced, namespace, put
from nlj.util.errors import InputError


class TracedFindings(NamedTuple):
    traced: TracedCases
    stand_in: Findings
    """The same findings, with some state for each value that is traced."""
    is_valid: Any
    """In the shape of a result: whether each case's values are states, can hold together, and give every cause."""


def has_traced_values(*named: Any) -> bool:
    return any(isinstance(each, Mapping) and is_traced(list(each.values())) for each in named)


def read_traced(reader: Reader, given: Given, do: Values, na: Marks = None, is_design: bool = False) -> TracedFindings:
    """Values may be traced or not, and may have one axis."""
    if not has_traced_values(given, do):
        findings = reader.read(given, do, na, is_design)
        every = np.ones(() if findings.table is None else findings.cases.size, bool)
        return TracedFindings(TracedCases(findings.cases, findings.cases), findings, every)
    if not (given is None or isinstance(given, Mapping)):
        raise InputError("beside values that JAX traces, what is given must be arrays by name, not a table")
    both = as_dict(given), as_dict(do)
    singles = [{name: x for name, x in named.items() if not (is_traced(x) or np.ndim(x))} for named in both]
    arrays = [
        as_arrays(reader, {name: x for name, x in named.items() if name not in own})
        for named, own in zip(both, singles, strict=True)
    ]
    shape = jnp.broadcast_shapes(*(array.shape for own in arrays for array in own.values()))
    if len(shape) > 1:
        raise InputError(f"a variable's values have one axis, not the shape {shape}: for more, use jax.vmap")
    case = reader.read(singles[0], singles[1]).cases
    seen, settings = (_Arrays(reader, own, case, sets) for sets, own in enumerate(arrays))

    def cases_at(of_seen: Number, of_settings: Number) -> Cases:
        xp = namespace(of_seen, of_settings)
        blank = Cases(*(xp.repeat(xp.asarray(field), of_seen.shape[1], axis=1) for field in case))
        return settings.imposed(seen.imposed(blank, of_seen), of_settings)

    places = [own.places(shape[0] if shape else 1) for own in (seen, settings)]
    cases = cases_at(*places)
    examples = cases_at(*map(np.column_stack, zip(*product(seen.examples, settings.examples), strict=True)))
    is_valid: Any = jnp.concatenate([own != _NO_STATE for own in places]).all(0)
    indicators = [*seen.indicators.tolist(), *settings.indicators.tolist()]
    is_valid &= (cases.values[np.array([x for x in indicators if x >= len(reader.graph.nodes)], int)] != UNKNOWN).all(0)
    for column in reader.partly_settled([*seen.named_alone, *settings.named_alone]):
        own = cases.values[np.array(reader.graph.indicators_of[column])][:, None]
        is_valid &= ((own == UNKNOWN) | (own == reader.truths(column)[..., None])).all(0).any(0)
    stand_in = Findings(examples.select(slice(1)), None)
    return TracedFindings(TracedCases(cases, examples), stand_in, is_valid.reshape(shape))


def as_arrays(reader: Reader, values: Values) -> dict[str, jax.Array]:
    """The values as JAX's arrays. One that is not yet so names its state, as it would in any other question."""
    arrays = {}
    for name, value in as_dict(values).items():
        if isinstance(value, jax.Array):
            arrays[name] = value
            continue
        truths = reader.read({name: np.ravel(value) if np.ndim(value) else value}, None).cases.values
        indicators = reader.places(name)
        if reader.names_places(name):
            column = reader.graph.indicators[indicators[0]].column
            own = truths[list(reader.graph.indicators_of[column])]
            is_state = (own[:, None] == reader.truths(column)[..., None]).all(0)
            found = {name: np.where(is_state.any(0), is_state.argmax(0), UNKNOWN)}
        else:
            found = {reader.graph.names[indicator]: truths[indicator] for indicator in indicators}
        for own_name, places in found.items():
            with_gaps = np.where(places == UNKNOWN, np.nan, places) if (places == UNKNOWN).any() else places
            arrays[own_name] = jnp.asarray(with_gaps.reshape(np.shape(value)))
    return arrays


_UNOBSERVED, _NO_STATE = -1, -2


class _Arrays:
    """The variables that are given as arrays, or those that are set so."""

    def __init__(self, reader: Reader, arrays: dict[str, jax.Array], case: Cases, sets: int) -> None:
        self._arrays = list(arrays.values())
        self._sets = bool(sets)
        self.named_alone = list[int]()
        """The indicators whose own truth is given, and not their column's state."""
        indicators, tables = list[int](), list[np.ndarray]()
        for name in arrays:
            if reader.names_places(name):
                column = reader.graph.indicators[reader.places(name)[0]].column
                indicators += reader.graph.indicators_of[column]
                tables.append(reader.truths(column))
                continue
            place = reader.place_of_bits(name)
            if sets and place in reader.graph.levels:
                raise InputError(f"do leaves it open which state {name} is in: give its column a value")
            indicators.append(place)
            self.named_alone.append(place)
            tables.append(np.array([[False, True]]))
        self.indicators = np.array(indicators, np.intp)
        if len(set(indicators)) < len(indicators) or (case.values[self.indicators] != UNKNOWN).any():
            raise InputError("a variable has two values, of which one is an array: give it once")
        self._counts = np.array([table.shape[1] for table in tables], int)[:, None]
        self._array_of = np.arange(len(tables)).repeat([len(table) for table in tables])
        self._truths = np.zeros((len(indicators), self._counts.max(initial=2)), np.int8)
        for own, truths in zip(self._truths, (row for table in tables for row in table), strict=True):
            own[: len(truths)] = truths

    def places(self, cases: int) -> jax.Array:
        """`[array, case]`: each value as a place, or as `_UNOBSERVED` or `_NO_STATE`."""
        if not self._arrays:
            return jnp.zeros((0, cases), jnp.int32)
        values = jax.lax.stop_gradient(jnp.stack([jnp.broadcast_to(array, cases) for array in self._arrays]) * 1.0)
        whole = jnp.nan_to_num(values).astype(jnp.int32)
        is_state = (whole == values) & (whole >= 0) & (whole < self._counts)
        return jnp.where(is_state, whole, jnp.where(jnp.isnan(values), _UNOBSERVED, _NO_STATE))

    @property
    def examples(self) -> list[np.ndarray]:
        """Places `[array]` that show all that the values may do to a plan. Only a float may be NaN."""
        first = np.zeros(len(self._arrays), int)
        may_lack = np.array([array.dtype.kind == "f" for array in self._arrays], bool)
        return [first, (first + 1) % self._counts[:, 0], np.where(may_lack, _UNOBSERVED, first)]

    def imposed(self, cases: Cases, places: Number) -> Cases:
        xp, rows = namespace(places), self.indicators
        own = places[self._array_of]
        states = xp.take_along_axis(xp.asarray(self._truths), own.clip(0), axis=1)
        values = put(cases.values, rows, xp.where(own >= 0, states, cases.values[rows]))
        return Cases(values, put(cases.is_set, rows, own >= 0) if self._sets else cases.is_set)
