"""Experiments on a true model: their conditions, and the columns of their analyses."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from nlj.analysis.comparisons import support_and_probability
from nlj.dataset.descriptions import Description
from nlj.inference.results import Integrals
from nlj.likelihood.gates import Gate
from nlj.model.graph import Graph
from nlj.model.variables import term_parts
from nlj.sweeps.experiments import Columns
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Truth
from nlj.util.backend import Number
from nlj.util.errors import InputError
from nlj.util.values import fold

TRUTH = "truth"
"""The model under which the `likelihood` analysis is listed."""
_EVIDENCE = ["log_evidence", "error", "method", "support", "probability"]
_SIGNS = {Gate.OR: 1.0, Gate.AND_NOT: -1.0}


class Fitted(NamedTuple):
    """One model's fits. The last axis is the data sets'. A fit that is impossible or did not converge is NaN."""

    log_likelihood: Number
    weights: Number
    """`[weight, data set]`, as are the limits. NaN for a weight that is not identified."""
    lower: Number
    upper: Number
    polarities: Number
    """`[unknown polarity, data set]`: 1 or −1."""


class Analysed(NamedTuple):
    """What was drawn for some data sets, and what their analyses found."""

    weights: np.ndarray
    """The truth's free ones: `[data set, weight]`."""
    compared: list[Integrals]
    fitted: list[Fitted]
    log_likelihood: np.ndarray | None


class Draws(Protocol):
    """Draws an experiment's data sets, and analyses them. Stored sweeps depend on each kind's random streams."""

    fitted: list[Graph]
    """The graphs of the models that are fitted."""

    def shard_size(self, columns: int) -> int:
        """How many data sets a shard has, if their results have so many columns."""

    def analyse(self, data_sets: np.ndarray, batch: int | None, most: int) -> Analysed:
        """No call has more than the `most` data sets."""

    def data(self, data_sets: np.ndarray) -> pd.DataFrame: ...


def models_in(spec: Spec) -> list[Description]:
    """The true ones and those of the analysis."""
    analysis = spec["analysis"]
    texts = [*(truth["formula"] for truth in spec["truth"]), *analysis["compare"], *analysis["fit"]]
    for text in texts:
        if "~" not in text or text.startswith("~"):  # a folder's results must follow from its spec alone
            raise InputError(f"a sweep's models are written out as formulas, and {text[:60]!r} is not")
    return list(map(Description.of_text, texts))


class ModelExperiment:
    """One truth and one number of trials. Its conditions are the points of the truth's grid of weights."""

    def __init__(
        self,
        spec: Spec,
        truth: Truth,
        source: Callable[[Spec, Truth, int, int], Draws],
        trials: int,
        first_condition: int,
    ) -> None:
        self._truth = truth
        self._analysis = analysis = spec["analysis"]
        self._draws = source(spec, truth, trials, first_condition)
        self._fit_columns = [_FitColumns(graph, truth) for graph in self._draws.fitted]

        labels = {"truth": truth.text} | ({"causes": len(truth.cells.causes)} if spec["causes"] else {})
        labels |= {"trials": trials} | ({"missing": truth.missing} if truth.missing else {}) | truth.people
        grid = truth.weights.grid
        self.conditions = pd.DataFrame(labels, grid.index).join(grid.add_prefix("true_"))
        self.drawn = [f"true_{name}" for name in truth.reported]
        self.results = {text: list(_EVIDENCE) for text in analysis["compare"]}
        for text, columns in zip(analysis["fit"], self._fit_columns, strict=True):
            self.results.setdefault(text, []).extend(columns.names)
        if analysis["likelihood"]:
            self.results[TRUTH] = ["log_likelihood"]
        self.shard_size = self._draws.shard_size(2 * len(self.drawn) + sum(map(len, self.results.values())))

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns:
        found = self._draws.analyse(data_sets, batch, self.shard_size)
        of_model = _comparison(self._analysis["compare"], found.compared)
        true_weights = self._truth.graph.by_feature(found.weights)
        for text, columns, fitted in zip(self._analysis["fit"], self._fit_columns, found.fitted, strict=True):
            of_model.setdefault(text, {}).update(columns.of(fitted, true_weights))
        if found.log_likelihood is not None:
            of_model[TRUTH] = {"log_likelihood": found.log_likelihood}
        return Columns(dict(zip(self.drawn, self._truth.report(found.weights).T, strict=True)), of_model)

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        return self._draws.data(data_sets)


def _comparison(texts: list[str], integrals: list[Integrals]) -> dict[str, dict[str, np.ndarray]]:
    if not integrals:
        return {}
    support, probability = support_and_probability(np.array([each.log_evidence for each in integrals]).T)
    return {
        text: {**each._asdict(), "support": support[:, model], "probability": probability[:, model]}
        for model, (text, each) in enumerate(zip(texts, integrals, strict=True))
    }


class _FitColumns:
    """The columns of one model's fits, with what each weight is an estimate of."""

    def __init__(self, graph: Graph, truth: Truth) -> None:
        self._weight_names = truth.naming.weights(graph)
        true_features = {key: feature for feature, key in enumerate(_keys_of(truth.graph))}
        counterparts = [true_features.get(key) for key in _keys_of(graph)]
        gates, true_gates = _gates_of(graph), _gates_of(truth.graph)
        unknown = np.cumsum(np.concatenate([node.gate for node in graph.nodes]) == Gate.EITHER)[graph.first_gates] - 1

        self._signs: dict[str, float] = {}
        """The polarities that are known, by column."""
        self._unknown: dict[str, int] = {}
        """The places of those that are fitted."""
        self._targets: dict[str, list[int | None] | None] = {}
        """The true features that each weight estimates, if it estimates any. None is one that the truth lacks."""
        for name, features in zip(self._weight_names, graph.features_of_weights, strict=True):
            trues = [counterparts[feature] for feature in features]
            pairs = [
                (gates[own], None if true is None else true_gates[true])
                for own, true in zip(features, trues, strict=True)
            ]
            gate, true_gate = pairs[0]
            if gate == Gate.EITHER:
                self._unknown[f"polarity_{name}"] = unknown[features[0]]
            elif _is_reversed(gate, true_gate):
                self._signs[f"polarity_{name}"] = _SIGNS[gate]
            if gate == Gate.EITHER or _is_reversed(gate, true_gate):
                self._signs[f"truth_polarity_{name}"] = _SIGNS.get(true_gate, 1.0)  # type: ignore[arg-type]
            if truth.naming.has_effects or isinstance(graph.ties[features[0]], str):
                self._targets[f"target_{name}"] = trues if _act_alike(pairs) else None

        fields = [f"{field}_{name}" for name in self._weight_names for field in ("weight", "lower", "upper")]
        self.names = ["log_likelihood", *fields, *self._unknown, *self._signs, *self._targets]

    def of(self, fitted: Fitted, true_weights: np.ndarray) -> dict[str, np.ndarray]:
        """`true_weights` is `[data set, feature]`."""
        size = len(true_weights)
        columns = {"log_likelihood": fitted.log_likelihood}
        for name, weight, lower, upper in zip(self._weight_names, *fitted[1:4], strict=True):
            columns |= {f"weight_{name}": weight, f"lower_{name}": lower, f"upper_{name}": upper}
        columns |= {name: fitted.polarities[place] for name, place in self._unknown.items()}
        columns |= {name: np.full(size, sign) for name, sign in self._signs.items()}
        for name, features in self._targets.items():
            values = [np.zeros(size) if feature is None else true_weights[:, feature] for feature in features or ()]
            columns[name] = (
                np.where(np.ptp(values, axis=0) == 0, values[0], np.nan) if values else np.full(size, np.nan)
            )
        return columns


def _is_reversed(gate: Gate, true_gate: Gate | None) -> bool:
    return {gate, true_gate} == _SIGNS.keys()


def _act_alike(pairs: list[tuple[Gate, Gate | None]]) -> bool:
    """Whether a weight's gates are all the true ones, or all their opposites."""
    is_comparable = all(
        true in (gate, None) or (true in _SIGNS and gate in (*_SIGNS, Gate.EITHER)) for gate, true in pairs
    )
    return is_comparable and len({_is_reversed(*pair) for pair in pairs}) == 1


def _keys_of(graph: Graph) -> list[tuple[str, frozenset[str]]]:
    """For each feature, in any letter case, as columns are matched."""
    return [
        (fold(node.effect.column), frozenset(map(fold, term_parts(label))))
        for node in graph.nodes
        for label in node.labels
    ]


def _gates_of(graph: Graph) -> list[Gate]:
    """Each feature's gate."""
    return list(map(Gate, np.concatenate([node.gate for node in graph.nodes])[graph.first_gates]))
