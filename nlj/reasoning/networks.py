"""A network with its weights."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from nlj.data.cases import UNKNOWN
from nlj.data.columns import listing, suggestion
from nlj.data.table import Marks, Names
from nlj.display import as_html
from nlj.errors import InputError, check_seed
from nlj.kernels.backend import is_traced, namespace
from nlj.model.circuits import Circuit, checked_weights, disagree, weight_text
from nlj.model.graph import Graph
from nlj.model.primitives import primitives_of
from nlj.model.structure import FIXED, term_parts
from nlj.reasoning.engine import padded, traced_log_prob
from nlj.reasoning.evidence import Evidence, Given, Reader, Values
from nlj.reasoning.plan import Pattern
from nlj.reasoning.questions import Questions
from nlj.reasoning.samples import Sampler

logger = logging.getLogger(__name__)

BACKGROUND = "1"
_SHOWN_FORMULAS = 40
_NOTHING = np.zeros(0, np.intp)
_reader_of = lru_cache(maxsize=16)(Reader)


@jax.tree_util.register_pytree_node_class
class Network:
    """Noisy-logical effects that may cause one another. Make one with `network`.

    It is a pytree whose only leaf is `weights`: one for each of its `terms`, and NaN where a formula leaves it free.

    >>> import nlj
    >>> lawn = nlj.network("rain ~ 1{0.2}; sprinkler ~ 1{0.5}; wet ~ rain{0.9} + sprinkler{0.8}")
    >>> lawn.query({"wet": 1}).round(3).to_dict()
    {'rain': 0.37, 'sprinkler': 0.823, 'wet': 1.0}
    """

    alternatives: np.ndarray | None = None
    """From a fit that left weights open: `[alternative, term]`, all as good. Where they disagree, results are NaN."""
    from_tables: bool = False
    """Whether its circuits were found for a Bayes net's tables, which do not settle counterfactuals."""

    def __init__(self, graph: Graph, weights: Any) -> None:
        self.graph, self.weights = graph, weights

    def tree_flatten(self) -> tuple[tuple[Any], Graph]:
        return (self.weights,), self.graph

    @classmethod
    def tree_unflatten(cls, graph: Graph, leaves: Sequence[Any]) -> "Network":
        return cls(graph, *leaves)

    def __getstate__(self) -> dict[str, Any]:
        """For a worker process, which prepares its own plans."""
        return {name: value for name, value in vars(self).items() if name != "_questions"}

    @property
    def variables(self) -> list[str]:
        """The effects, and then the causes that have no formula."""
        return list(self.graph.names)

    @property
    def terms(self) -> list[str]:
        """As `wet ~ rain`."""
        return list(self.graph.terms)

    @property
    def weight_names(self) -> list[str]:
        """The weights that the formulas leave free, by name or else by term. If there are none, all the terms."""
        return list(self.graph.weight_names) or self.terms

    @property
    def circuits(self) -> dict[str, Circuit]:
        """By effect."""
        weights, found = self._known_weights("a circuit"), {}
        for node, structure in enumerate(self.graph.nodes):
            own = self.graph.features_of(node)
            circuit = Circuit(replace(structure, ties=None) if structure.ties else structure, weights[own])
            if self.alternatives is not None and disagree(self.alternatives[:, own]).any():
                circuit.alternatives = self.alternatives[:, own]
            found[self.graph.names[node]] = circuit
        return found

    def with_weights(self, weights: ArrayLike | Sequence[float] | Mapping[str, float]) -> "Network":
        """The same graph with other weights: an array in the order of `weight_names`, or some by name or term."""
        if hasattr(weights, "keys"):
            return self._with(self._updated(dict(weights)))  # type: ignore[arg-type]
        checked = checked_weights(weights, len(self.weight_names), lambda: self.weight_names)
        if checked.ndim > 1:
            raise InputError("a network has one vector of weights: for several, use jax.vmap")
        return self._with(self.graph.by_feature(checked) if self.graph.weight_names else checked)

    def _with(self, weights: Any) -> "Network":
        other = Network(self.graph, weights)
        other.from_tables = self.from_tables
        return other

    def _updated(self, named: dict[str, Any]) -> Any:
        values = checked_weights(list(named.values()), len(named), lambda: list(named))
        keys = [(effect.strip("` "), term_parts(term)) for effect, _, term in (t.partition(" ~ ") for t in self.terms)]
        source = np.full(len(keys), FIXED)
        for place, name in enumerate(named):
            effect, _, term = str(name).partition("~")
            key = effect.strip("` "), term_parts(term)
            if not any(found := [key == own or name == tie for own, tie in zip(keys, self.graph.ties, strict=True)]):
                known = [*self.graph.weight_names, *self.terms]
                raise InputError(f"the network has no weight {name!r}: {suggestion(str(name), known, 'weights')}")
            source[found] = place
        xp = namespace(values, self.weights)
        return xp.where(source == FIXED, self.weights, values[source]) if named else self.weights

    def links(self) -> pd.DataFrame:
        """A network of noisy-ORs as `cause, effect, weight`, in which the cause `1` is a background or a base rate."""
        causes, effects = [], []
        for node, (structure, parents) in enumerate(zip(self.graph.nodes, self.graph.parents, strict=True)):
            rows = structure.literals()
            if not structure.is_noisy_or or any(len(row) > 1 or min(row, default=1) < 0 for row in rows):
                raise InputError(f"links hold noisy-ORs of single causes, and {structure.effect} is not one")
            causes += [self.graph.names[parents[row[0] - 1]] if row else BACKGROUND for row in rows]
            effects += [self.graph.names[node]] * len(rows)
        return pd.DataFrame({"cause": causes, "effect": effects, "weight": self.settled_weights})

    def query(
        self, given: Given = None, *, do: Values = None, had: Values = None, ask: Names = None, na: Marks = None
    ) -> pd.Series | pd.DataFrame:
        """Each variable's exact probability: a Series for one case, and for a table a frame of its rows.

        Args:
            given: what was observed. In a table an empty cell is unobserved, and a column `do_A` sets A.
            do: variables that were set, whatever their causes.
            had: ask about the world in which these had been set so, and every hidden coin fell as it did.
            ask: the variables wanted, by default all. Only these are paid for.
            na: the marks of a gap in a table, if not the usual ones.
        """
        reader = _reader_of(self.graph)
        evidence = reader.read(given, do, na)
        asked, found = self.marginals(evidence, had, ask)
        index = reader.index if ask is None else reader.index[asked]
        if evidence.table is None:
            return pd.Series(found[:, 0], index, name="probability")
        return pd.DataFrame(found.T, evidence.table.frame.index, index)

    def query_records(
        self, cases: Given, given: Values, do: Values, had: Values, ask: Names, na: Marks = None
    ) -> pd.DataFrame:
        """`query` as the command line shows it: one answer a row, and by default none that the question states."""
        reader = _reader_of(self.graph)
        evidence = self._read(cases, given, do, na)
        asked, found = self.marginals(evidence, had, ask)
        values, is_set = evidence.cases
        is_stated = is_set if had else values != UNKNOWN
        is_stated[list(reader.states(had, "had"))] = True
        row, place = np.nonzero((~is_stated[asked] | (ask is not None)).T)
        records = pd.DataFrame({"variable": reader.index[asked[place]], "probability": found[place, row]})
        return _with_rows(records, evidence, row)

    def _read(self, cases: Given, given: Values, do: Values, na: Marks) -> Evidence:
        reader = _reader_of(self.graph)
        evidence = reader.read(cases, do, na)
        reader.impose(evidence, reader.states(given, "given"), sets=False)
        return evidence

    def marginals(self, evidence: Evidence, had: Values, ask: Names) -> tuple[np.ndarray, np.ndarray]:
        """`query` of cases that have been read: the numbers of the variables asked, and `[variable, case]`."""
        reader, nodes = _reader_of(self.graph), len(self.graph.nodes)
        asked, changed = reader.asked(ask), reader.states(had, "had")
        needed = asked if ask is not None else asked[:nodes]
        reader.check_causes_known(evidence, np.setdiff1d(needed, list(changed)) if changed else needed)
        if changed:
            self._note_counterfactuals()
        found = self._agreed(lambda questions: questions.marginals(evidence, asked, changed))
        if ask is None and len(asked) > nodes:  # a cause that nothing needed may be unknown
            is_unknown = (evidence.cases.values[nodes:] == UNKNOWN) & ~np.isin(asked[nodes:, None], list(changed))
            found[nodes:][is_unknown] = np.nan
        return asked, found

    def log_prob(self, given: Given = None, *, do: Values = None, na: Marks = None) -> Any:
        """The log-probability of what was observed: one value, or an array with one for each row of a table.

        Causes that have no formula, and variables that were set, are conditioned on. It works under `jit`, `vmap` and
        `grad`, in the weights and in values given by name, and then follows the weights' dtype.
        """
        reader = _reader_of(self.graph)
        if any(isinstance(named, Mapping) and is_traced(list(named.values())) for named in (given, do)):
            evidence, values, is_binary = reader.read_traced(given, do)
            found = self._traced_log_prob(evidence, values)
            return jnp.where(is_binary, found.reshape(is_binary.shape), np.nan)
        evidence = reader.read(given, do, na)
        if is_traced(self.weights):
            found = self._traced_log_prob(evidence, evidence.cases.values)
        else:
            reader.check_causes_known(evidence, _NOTHING)
            found = self._agreed(lambda questions: questions.log_prob(evidence))
        return found[0] if evidence.table is None else found

    def _traced_log_prob(self, evidence: Evidence, values: Any) -> Any:
        _reader_of(self.graph).check_causes_known(evidence, _NOTHING)
        net, weights = (
            primitives_of(self.graph),
            self.weights if is_traced(self.weights) else self.determined_weights("a trace"),
        )
        pattern = Pattern.of(padded(evidence.cases, net.size), np.zeros(net.size, bool))
        return traced_log_prob(net, pattern, weights, padded(evidence.cases._replace(values=values), net.size))

    def why(
        self,
        effect: str,
        given: Given = None,
        *,
        do: Values = None,
        ask: Names = None,
        stability: float | None = None,
        na: Marks = None,
    ) -> pd.DataFrame:
        """How much an observed effect owed to each of its ancestors: `cause, necessity`, and for a table `row`.

        Necessity is the chance that the effect would have been otherwise had the cause been otherwise (Pearl 1999).

        Args:
            ask: the causes wanted, by default every ancestor.
            stability: with it comes `effect_size` (Quillien & Lucas 2023), over worlds in which each hidden coin keeps
                its actual value with this chance.
        """
        return self.why_records(effect, given, None, do, ask, stability, na)

    def why_records(
        self, effect: str, cases: Given, given: Values, do: Values, ask: Names, stability: float | None, na: Marks
    ) -> pd.DataFrame:
        """`why`, with some values `given` in all of the cases."""
        if stability is not None and not 0 <= stability <= 1:
            raise InputError(f"the stability is a probability from 0 to 1, not {stability}")
        reader, evidence = _reader_of(self.graph), self._read(cases, given, do, na)
        node = reader.places(effect)[0]
        causes = self._causes_of(node, ask)
        if (unknown := evidence.cases.values[node] == UNKNOWN).any():
            where = evidence.where(int(unknown.argmax()))
            raise InputError(f"{where}the effect must be given, as in --given {self.graph.names[node]}=1")
        reader.check_causes_known(evidence, np.array(causes))
        self._note_counterfactuals()
        columns = {"necessity": self._agreed(lambda questions: questions.necessity(evidence, node, causes))}
        if stability is not None:
            columns["effect_size"] = self._agreed(lambda each: each.effect_size(evidence, node, causes, stability))
        row, place = np.divmod(np.arange(columns["necessity"].size), len(causes))
        names = reader.index.array[np.array(causes)[place]]
        return _with_rows(pd.DataFrame({"cause": names} | {k: x.T.ravel() for k, x in columns.items()}), evidence, row)

    def _causes_of(self, effect: int, ask: Names) -> list[int]:
        names, ancestors = self.graph.names, self.graph.ancestors([effect])
        causes = ancestors if ask is None else _reader_of(self.graph).asked(ask).tolist()
        if not causes:
            raise InputError(f"{names[effect]} has no causes in this network")
        if others := set(causes) - set(ancestors):
            raise InputError(f"{names[min(others)]} does not lead to {names[effect]}")
        if levels := [
            names[cause] for cause in causes if self.graph.variables[cause].level and cause >= len(self.graph.nodes)
        ]:
            # "Had it been otherwise" names no one world, where a column has many values.
            logger.warning("Left out, since a level has no one opposite: %s. Ask with --had.", listing(levels))
            causes = [cause for cause in causes if names[cause] not in levels]
        if not causes:
            raise InputError(f"{names[effect]} has no binary cause: for a level, use query with --had")
        return causes

    def sample(self, size: int | None = None, given: Given = None, *, do: Values = None, seed: int = 0) -> pd.DataFrame:
        """Random cases, as a table that `fit` and `query` read: a column for each variable, and `do_A` if A was set.

        Args:
            size: how many, of one case or of each row of a table.
            given: the causes that have no formula. A table of them may have `do_A` columns too.
        """
        check_seed(seed)
        if not isinstance(repeats := 1 if size is None else size, int | np.integer) or repeats < 0:
            raise InputError(f"the size of a sample is a whole number, not {size!r}")
        sampler = Sampler(_reader_of(self.graph), given, do)
        sampler.check_size(sampler.size * repeats)
        return sampler.table(np.repeat(np.arange(sampler.size), repeats), self.determined_weights("a sample"), [seed])

    def determined_weights(self, what: str) -> np.ndarray:
        if self.alternatives is not None:
            left_open = [
                term for term, weight in zip(self.terms, self.settled_weights, strict=True) if weight != weight
            ]
            raise InputError(f"{what} needs every weight, and the data left these not identified: {listing(left_open)}")
        return self._known_weights(what)

    def _known_weights(self, what: str = "a question") -> np.ndarray:
        if is_traced(self.weights):
            raise InputError(
                f"{what} cannot be traced by JAX: a probability is the ratio of two of log_prob, which can"
            )
        weights = np.asarray(self.weights, float)
        if (free := np.isnan(weights)).any():
            names = dict.fromkeys(str(self.graph.ties[i] or self.graph.terms[i]) for i in np.flatnonzero(free))
            raise InputError(
                f"{what} needs every weight, and these have no value: {listing(list(names))}. Write each after its "
                "term, as in A{0.8}, or fit them to data"
            )
        return weights

    def named(self, values: Values) -> list[str]:
        """The variables to which these give a value."""
        return [self.graph.names[place] for place in _reader_of(self.graph).states(values, "a case")]

    @property
    def settled_weights(self) -> np.ndarray:
        """With NaN also for those that a fit left open."""
        weights = np.asarray(self.weights, float)
        return weights if self.alternatives is None else np.where(disagree(self.alternatives), np.nan, weights)

    @cached_property
    def _questions(self) -> list[Questions]:
        others = [] if self.alternatives is None else list(self.alternatives)
        return [Questions(self.graph, weights) for weights in (self._known_weights().copy(), *others)]

    def _agreed(self, answer: Callable[[Questions], np.ndarray]) -> np.ndarray:
        if not np.array_equal(self._questions[0].weights, self.weights):  # they were changed in place
            del self._questions
        first, *others = map(answer, self._questions)
        if others and (is_open := disagree([first, *others])).any():
            logger.warning(
                "%s answers are empty: they depend on weights that are not identified.", f"{is_open.sum():,}"
            )
            return np.where(is_open, np.nan, first)
        return first

    def _note_counterfactuals(self) -> None:
        if self.from_tables:
            logger.warning(
                "A Bayes net's tables do not settle its counterfactuals. These are those of the circuits that "
                "`represent` finds for them."
            )

    def written(self, exact: bool = False, most: int | None = None) -> str:
        """A formula a line, which `network` reads back. Weights have six digits, unless they are to be `exact`."""
        graph, lines = self.graph, []
        is_known = isinstance(self.weights, np.ndarray | jax.Array) and not is_traced(self.weights)
        weights = self.settled_weights if is_known and self.weights.ndim == 1 else graph.fixed
        for node, structure in enumerate(graph.nodes[:most]):
            own = zip(
                structure.labels,
                weights[graph.features_of(node)].tolist(),
                graph.ties[graph.features_of(node)],
                strict=True,
            )
            values = (
                (term, tie if weight != weight else (repr if exact else weight_text)(weight))
                for term, weight, tie in own
            )
            labels = [term if value is None else f"{term}{{{value}}}" for term, value in values]
            lines.append(f"{structure.effect.literal(True)} ~ {structure.write(labels)}")
        more = len(graph.nodes) - len(lines)
        return "\n".join(lines + [f"… and {more:,} more formulas"] * (more > 0))

    def __str__(self) -> str:
        return self.written()

    def _repr_html_(self) -> str:
        return as_html(self.written(most=_SHOWN_FORMULAS))

    def __repr__(self) -> str:
        return "Network(\n    " + self.written(most=_SHOWN_FORMULAS).replace("\n", "\n    ") + "\n)"


def _with_rows(records: pd.DataFrame, evidence: Evidence, row: np.ndarray) -> pd.DataFrame:
    if evidence.table is not None:
        records.insert(0, "row", evidence.table.frame.index.to_flat_index()[row])
    return records
