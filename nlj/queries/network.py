"""A network with its weights."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from nlj.elimination.primitives import primitives_of
from nlj.io.links import links_of
from nlj.io.table import Marks, Names
from nlj.likelihood.circuits import Weights
from nlj.model.alternatives import Frozen, disagree, frozen, thawed
from nlj.model.circuits import Circuit, checked_weights, weight_text
from nlj.model.graph import Graph, term_key
from nlj.model.logits import checked_logits, leaf_of, logit, sigmoid, with_leaf
from nlj.model.ties import FIXED
from nlj.queries.answers import Answerer
from nlj.queries.findings import Findings, Given, Values, reader_of
from nlj.queries.options import EXACTLY, SAMPLED, Route
from nlj.queries.samples import WorldSampler, check_sample_size, traced_sample
from nlj.queries.skipped import check_none_needed, check_none_observed
from nlj.queries.traced import Tracing
from nlj.queries.traced_findings import has_traced_values, read_traced
from nlj.util.backend import is_traced, namespace, nan_where
from nlj.util.display import as_html
from nlj.util.errors import InputError, check_seed
from nlj.util.messages import listing, suggestion
from nlj.util.sums import log_sum_exp

logger = logging.getLogger(__name__)

_SHOWN_FORMULAS = 40
_UNCHANGED = -1


@jax.tree_util.register_pytree_node_class
class Network:
    """Noisy-logical effects that may cause one another. Make one with `network`.

    It is a pytree whose only leaf is `weights`: one for each of its `terms`, and NaN where a formula leaves it free.
    After `with_logits`, the leaf is their logits.

    >>> import nlj
    >>> lawn = nlj.network("rain ~ 1{0.2}; sprinkler ~ 1{0.5}; wet ~ rain{0.9} + sprinkler{0.8}")
    >>> lawn.query({"wet": 1}).round(3).to_dict()
    {'rain': 0.37, 'sprinkler': 0.823, 'wet': 1.0}
    """

    logits: Any = None
    _answerer: Answerer | None = None

    def __init__(
        self, graph: Graph, weights: Any, alternatives: np.ndarray | None = None, from_tables: bool = False
    ) -> None:
        self.graph = graph
        self.weights = weights
        self.alternatives = alternatives
        """Other weights that fit as well, `[alternative, term]`, if a fit left some open."""
        self.from_tables = from_tables
        """Whether its circuits were found for a Bayes net's tables, which do not settle counterfactuals."""

    def tree_flatten(self) -> tuple[tuple[Any], tuple[Graph, Frozen, bool, bool]]:
        return (leaf_of(self),), (self.graph, frozen(self.alternatives), self.from_tables, self.logits is not None)

    @classmethod
    def tree_unflatten(cls, static: tuple[Graph, Frozen, bool, bool], leaves: Sequence[Any]) -> "Network":
        graph, alternatives, from_tables, is_logits = static
        return with_leaf(cls(graph, None, thawed(alternatives), from_tables), leaves[0], is_logits)

    def __getstate__(self) -> dict[str, Any]:
        """The state for a worker process, which prepares its own plans."""
        return {name: value for name, value in vars(self).items() if name != "_answerer"}

    @property
    def variables(self) -> list[str]:
        """The effects, and then the causes that have no formula."""
        return list(self.graph.names)

    @property
    def states(self) -> dict[str, tuple[str, ...]]:
        """Each column's states. In a JAX array, a state is its place here."""
        return {column: self.graph.variable(column).states for column in self.graph.indicators_of}

    @property
    def terms(self) -> list[str]:
        """The terms with their effects, as `wet ~ rain`."""
        return list(self.graph.terms)

    @property
    def weight_names(self) -> list[str]:
        """The weights that the formulas leave free, by name or else by term. If there are none, all the terms."""
        return list(self.graph.weight_names) or self.terms

    @property
    def settled_weights(self) -> np.ndarray:
        """`weights`, with NaN also for those that a fit left open."""
        weights = np.asarray(self.weights, float)
        return weights if self.alternatives is None else np.where(disagree(self.alternatives), np.nan, weights)

    @property
    def circuits(self) -> dict[str, Circuit]:
        """Each effect's circuit, by the effect's name."""
        _known_weights(self, "a circuit")
        return {self.graph.names[node]: self.circuit_of(node) for node in range(len(self.graph.nodes))}

    def circuit_of(self, node: int) -> Circuit:
        own = self.graph.features_of(node)
        if np.isnan(weights := np.asarray(self.weights[own], float)).any():
            _known_weights(self, "a circuit")
        is_open = self.alternatives is not None and disagree(self.alternatives[:, own]).any()
        alternatives = self.alternatives[:, own] if self.alternatives is not None and is_open else None
        return Circuit.of(self.graph.nodes[node], weights, alternatives)

    def with_gap_states(self, columns: Collection[str]) -> "Network":
        """See `Structure.with_gap_states`."""
        graph = self.graph.with_gap_states(columns) if columns else self.graph
        return self if graph is self.graph else Network(graph, self.weights, self.alternatives, self.from_tables)

    def with_weights(self, weights: ArrayLike | Sequence[float] | Mapping[str, float]) -> "Network":
        """The same graph with other weights: an array in the order of `weight_names`, or some by name or term."""
        return self._changed(*self._with_places(weights, checked_weights))

    def with_logits(self, logits: ArrayLike | Sequence[float] | Mapping[str, float]) -> "Network":
        """As `with_weights` of their sigmoid. Values and gradients stay right where a weight would round to 1."""
        values, places = self._with_places(logits, checked_logits)
        places[self.graph.last_resorts] = _UNCHANGED
        other = self._changed(sigmoid(values), places)
        xp = namespace(values, self.weights)
        kept = self.logits if self.logits is not None else logit(self.weights)
        other.logits = (
            xp.where(places == _UNCHANGED, xp.asarray(kept, values.dtype), values[places]) if len(values) else kept
        )
        return other

    def _with_places(self, values: Any, checked: Callable[..., Any]) -> tuple[Any, np.ndarray]:
        """The values as an array, and each feature's place in it."""
        if hasattr(values, "keys"):
            named: dict[str, Any] = dict(values)
            return checked(list(named.values()), len(named), lambda: list(named)), self._places_among(list(named))
        array = checked(values, len(self.weight_names), lambda: self.weight_names)
        if array.ndim > 1:
            raise InputError("a network has one vector of weights: for several, use jax.vmap")
        if not self.graph.weight_names:
            return array, np.arange(len(array))
        return array, np.where(self.graph.weight_of == FIXED, _UNCHANGED, self.graph.weight_of)

    def _places_among(self, names: list[str]) -> np.ndarray:
        """`[feature]`: which of the names means it, or `_UNCHANGED`."""
        graph = self.graph
        by_term = {term_key(term): feature for feature, term in enumerate(graph.terms)}
        if graph.is_one_formula:
            by_term |= {("", term): feature for (_, term), feature in by_term.items()}
        by_name = dict(zip(graph.weight_names, graph.features_of_weights, strict=True))
        places = np.full(len(graph.terms), _UNCHANGED)
        for place, name in enumerate(map(str, names)):
            features = by_name.get(name, by_term.get(term_key(name)))
            if features is None:
                advice = suggestion(name, [*graph.weight_names, *graph.terms], "weights")
                raise InputError(f"the network has no weight {name!r}: {advice}")
            places[features] = place
        return places

    def _changed(self, values: Any, places: np.ndarray) -> "Network":
        """A copy in which each feature has `values[places[feature]]`. Open weights that are not changed stay open."""
        graph = self.graph
        is_kept = places == _UNCHANGED
        for last in graph.last_resorts:
            if not (is_kept[last] or is_traced(values) or values[places[last]] == 1):
                raise InputError(f"{graph.terms[last]} is what holds if no other level does, so its weight stays 1")
            is_kept[last] = True
        weights = self.weights
        if len(values):
            xp = namespace(values, weights)
            weights = xp.where(is_kept, xp.asarray(weights, xp.result_type(values, 0.0)), values[places])
        other = Network(self.graph, weights, from_tables=self.from_tables)
        if self.alternatives is not None and disagree(self.alternatives)[is_kept].any():
            other.alternatives = np.where(is_kept, self.alternatives, _known_weights(other, "a fit with open weights"))
        return other

    def links(self) -> pd.DataFrame:
        """A network of noisy-ORs as `cause, effect, weight`, in which the cause `1` is a background or a base rate."""
        return links_of(self.graph, self.settled_weights)

    def query(
        self,
        given: Given = None,
        *,
        do: Values = None,
        had: Values = None,
        ask: Names = None,
        na: Marks = None,
        method: str = "auto",
        tolerance: float = 0.03,
        seed: int = 0,
    ) -> Any:
        """Each variable's probability: a Series for one case, and for a table a frame of its rows.

        Under `jit`, `vmap` or `grad` it is exact, and gives a mapping of arrays by entry.

        If any was sampled, a note says so, and the result's `attrs["error"]` lists the standard errors in its shape.

        Args:
            given: what was observed. In a table an empty cell is unobserved, and a column `do_A` sets A.
            do: variables that were set, whatever their causes.
            had: ask about the world in which these had been set so, and every hidden coin fell as it did.
            ask: the variables wanted, by default all. Only these are paid for.
            na: the marks of a gap in a table, if not the usual ones.
            method: `exact`, `sampled`, or `auto` for exact where that is in reach.
            tolerance: three standard errors of each sampled probability are within this.
        """
        route = Route(method, tolerance, seed)
        if not (is_traced(self.weights) or has_traced_values(given, do, had)):
            return averaged_query([self], given, do, had, ask, na, route)
        if had or method == SAMPLED:
            raise InputError("a query that JAX traces is exact, and takes no had")
        reader = reader_of(self.graph)
        findings = read_traced(reader, given, do, na)
        asked = np.arange(len(self.graph.nodes)) if ask is None else reader.asked(ask)
        check_none_needed(self.graph, findings.stand_in.cases, asked)
        reader.check_causes_known(findings.stand_in, asked)

        def marginals(tracing: Tracing) -> Any:
            log_prob, found = tracing.marginals(findings.traced, asked)
            return nan_where(log_prob[None] == -np.inf, found)

        found = self._agreed(marginals).reshape(len(asked), *findings.is_valid.shape)
        found = nan_where(~findings.is_valid[None], found)
        return {self.graph.names[place]: own for place, own in zip(asked.tolist(), found, strict=True)}

    def explain(
        self,
        given: Given = None,
        *,
        do: Values = None,
        ask: Names = None,
        top: int = 5,
        na: Marks = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The `top` most probable joint states, best first: a column for each variable, and their `probability`.

        >>> import nlj
        >>> lawn = nlj.network("rain ~ 1{0.2}; sprinkler ~ 1{0.5}; wet ~ rain{0.9} + sprinkler{0.8}")
        >>> lawn.explain({"wet": 1}, top=2).round(3)
           rain  sprinkler  probability
        0     0          1        0.630
        1     1          1        0.193

        Args:
            ask: the variables wanted; the others are summed out. By default, every unknown that leads to the evidence.
        """
        findings = reader_of(self.graph).read(given, do, na)
        return answerer_of(self).explanations(findings, ask, top, Route(seed=seed))

    def next_test(
        self, given: Given, ask: Names, *, do: Values = None, na: Marks = None, seed: int = 0
    ) -> pd.DataFrame:
        """Each `variable` that is not known or asked, best first, with the `information` that it would give.

        That is its mutual information in bits with each variable of `ask`, given the evidence, summed over those.
        """
        return answerer_of(self).tests(reader_of(self.graph).read(given, do, na), ask, Route(seed=seed))

    def log_prob(self, given: Given = None, *, do: Values = None, na: Marks = None) -> Any:
        """The log-probability of what was observed: one value, or an array with one for each row of a table.

        Causes that have no formula, and variables that were set, are conditioned on. It works under `jit`, `vmap` and
        `grad`, in the weights and in values given by name, and then follows the weights' dtype.
        """
        reader = reader_of(self.graph)
        if not (is_traced(self.weights) or has_traced_values(given, do)):
            plain = reader.read(given, do, na)
            found = answerer_of(self).log_prob(plain)
            return found[0] if plain.table is None else found
        findings = read_traced(reader, given, do, na)
        check_none_observed(self.graph, findings.stand_in.cases)
        reader.check_causes_known(findings.stand_in)
        found = self._agreed(lambda tracing: tracing.log_prob(findings.traced))
        return nan_where(~findings.is_valid, found.reshape(findings.is_valid.shape))

    def _agreed(self, answer: Callable[[Tracing], Any]) -> Any:
        """A traced answer, which is NaN where it depends on weights that a fit left open."""
        if not is_traced(self.weights):
            _known_weights(self, "a trace")
        tracing = Tracing(primitives_of(self.graph), leaf_of(self), self.logits is not None)
        found = answer(tracing)
        if self.alternatives is None:
            return found
        others = [
            answer(tracing._replace(leaf=each.astype(found.dtype), is_logits=False)) for each in self.alternatives
        ]
        return nan_where(disagree(others), found)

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
        findings = reader_of(self.graph).read(given, do, na)
        return answerer_of(self).why_records(findings, effect, ask, stability)

    def sample(
        self, size: Any = None, given: Given = None, *, do: Values = None, seed: int = 0, key: Any = None
    ) -> Any:
        """Random cases, as a table that `fit` and `query` read: a column for each variable, and `do_A` if A was set.

        Args:
            size: how many, of one case or of each row of a table.
            given: the causes that have no formula. A table of them may have `do_A` columns too.
            key: one of JAX's, which may also come first. The sample can then be traced, and is a mapping of arrays
                by effect, of places in `states`.
        """
        if (
            key is None
            and isinstance(size, jax.Array)
            and (size.ndim or jnp.issubdtype(size.dtype, jax.dtypes.prng_key))
        ):
            size, key = None, size
        check_seed(seed)
        repeats = 1 if size is None else size
        if not isinstance(repeats, int | np.integer) or repeats < 0:
            raise InputError(f"the size of a sample is a whole number, not {size!r}")
        if key is not None:
            if not is_traced(self.weights) or self.alternatives is not None:
                determined_weights(self, "a sample")
            findings = read_traced(reader_of(self.graph), given, do, is_design=True)
            return traced_sample(self.graph, Weights.of(jnp.asarray(self.weights)), findings, size, key)
        if is_traced(self.weights) or has_traced_values(given, do):
            raise InputError("a sample that JAX traces needs a key, as in sample(100, key=jax.random.key(0))")
        sampler = WorldSampler(self.graph, given, do)
        check_sample_size(self.graph, sampler.size * int(repeats))
        rows = np.repeat(np.arange(sampler.size), repeats)
        return sampler.table(rows, determined_weights(self, "a sample"), [seed])

    def written(self, exact: bool = False, most: int | None = None) -> str:
        """A formula a line, which `network` reads back. Weights have six digits, unless they are to be `exact`."""
        graph = self.graph
        is_array = isinstance(self.weights, np.ndarray | jax.Array) and not is_traced(self.weights)
        weights = self.settled_weights if is_array and self.weights.ndim == 1 else graph.fixed
        as_text = repr if exact else weight_text

        def weighted(label: str, weight: float, tie: float | str | None) -> str:
            value = tie if math.isnan(weight) else as_text(weight)
            return label if value is None else f"{label}{{{value}}}"

        lines = []
        for node, structure in enumerate(graph.nodes[:most]):
            own = graph.features_of(node)
            labels = structure.readable(structure.labels)
            terms = list(map(weighted, labels, weights[own].tolist(), graph.ties[own]))
            lines.append(f"{structure.effect.left} ~ {structure.write(terms)}")
        if more := len(graph.nodes) - len(lines):
            lines.append(f"… and {more:,} more formulas")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.written()

    def _repr_html_(self) -> str:
        return as_html(self.written(most=_SHOWN_FORMULAS))

    def __repr__(self) -> str:
        return "Network(\n    " + self.written(most=_SHOWN_FORMULAS).replace("\n", "\n    ") + "\n)"


def averaged_query(
    networks: Sequence[Network], given: Given, do: Values, had: Values, ask: Names, na: Marks, route: Route = EXACTLY
) -> pd.Series | pd.DataFrame:
    """`Network.query` of a mixture of networks that have the same variables."""
    reader = reader_of(networks[0].graph)
    findings = reader.read(given, do, na)
    errors = None
    if len(networks) == 1:
        asked, (found, errors, _) = answerer_of(networks[0]).marginals(findings, had, ask, route)
    else:
        asked, found = averaged_marginals(networks, findings, had, ask)
    variables = reader.index if ask is None else reader.index[asked]
    if findings.table is None:
        result = pd.Series(found[:, 0], variables, name="probability")
    else:
        result = pd.DataFrame(found.T, findings.table.frame.index, variables, copy=False)
    if errors is not None:
        result.attrs = {"method": SAMPLED, "error": errors.T.reshape(result.shape).tolist()}
        level = logging.INFO if route.method == SAMPLED else logging.WARNING
        logger.log(
            level, "These probabilities are sampled, with standard errors of up to %.2g.", np.nanmax(errors, initial=0)
        )
    return result


def averaged_marginals(
    networks: Sequence[Network], findings: Findings, had: Values, ask: Names
) -> tuple[np.ndarray, np.ndarray]:
    """`Answerer.marginals` of a mixture in equal shares. By Bayes's rule, each counts by its chance of the findings."""
    if len(networks) == 1:
        asked, found = answerer_of(networks[0]).marginals(findings, had, ask)
        return asked, found.probabilities
    logs = np.array([answerer_of(net).log_prob(findings) for net in networks])
    if (is_impossible := logs.max(0) == -np.inf).any():
        answerer_of(networks[0]).marginals(findings.select(np.flatnonzero(is_impossible)), had, ask)  # refuses it
    shares = np.exp(logs - log_sum_exp(logs, 0, keepdims=True))

    asked = reader_of(networks[0].graph).asked(ask)
    total = np.zeros((len(asked), findings.cases.size))
    for net, share in zip(networks, shares, strict=True):
        if len(cases := np.flatnonzero(share)):
            own = findings if len(cases) == len(share) else findings.select(cases)
            total[:, cases] += share[None, cases] * answerer_of(net).marginals(own, had, ask)[1].probabilities
    return asked, total


def answerer_of(net: Network) -> Answerer:
    """A network keeps its answerer, and so its plans, until its weights are changed in place."""
    if net._answerer is None or not np.array_equal(net._answerer.weights, net.weights):
        weights = _known_weights(net, "a question").copy()
        logits = None if net.logits is None else np.asarray(net.logits, float)
        net._answerer = Answerer(net.graph, weights, logits, net.alternatives, net.from_tables)
    return net._answerer


def determined_weights(net: Network, what: str) -> np.ndarray:
    """For a job, called `what` in a message, that has no way to leave a result empty."""
    if net.alternatives is not None:
        left_open = listing([net.graph.terms[feature] for feature in np.flatnonzero(np.isnan(net.settled_weights))])
        raise InputError(f"{what} needs every weight, and the data left these not identified: {left_open}")
    return _known_weights(net, what)


def _known_weights(net: Network, what: str) -> np.ndarray:
    if is_traced(net.weights):
        raise InputError(f"{what} cannot be traced by JAX: log_prob, query and sample can")
    weights = np.asarray(net.weights, float)
    if len(free := np.flatnonzero(np.isnan(weights))):
        names = dict.fromkeys(str(net.graph.ties[feature] or net.graph.terms[feature]) for feature in free)
        raise InputError(
            f"{what} needs every weight, and these have no value: {listing(list(names))}. Write each after its "
            "term, as in A{0.8}, or fit them to data"
        )
    return weights
