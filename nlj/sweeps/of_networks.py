"""Experiments on a network: cases are drawn, and a shard's data sets are analysed as the groups of one table."""

from typing import Any

import numpy as np
import pandas as pd

from nlj.comparison.models import compare
from nlj.data.notation import FREE
from nlj.data.table import DO_PREFIX, DataOptions
from nlj.errors import InputError, TooLargeError
from nlj.fitting.models import fit
from nlj.inference.results import METHODS
from nlj.messages import suggestion
from nlj.model.descriptions import needs_networks
from nlj.model.graph import Graph
from nlj.model.structure import term_parts
from nlj.model.syntax import parse, split_formulas
from nlj.reasoning.networks import Network
from nlj.reasoning.observed import read_networks
from nlj.reasoning.samples import Sampler, check_sample_size, every_state, uniforms
from nlj.reasoning.sources import network
from nlj.sweeps.experiments import Columns, shard_size
from nlj.sweeps.of_circuits import EVIDENCE, TRUTH
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import WeightGrid
from nlj.values import fold

"""In a design's column of interventions: the variable is left alone."""
_DATA_SET = "the data set"
_SHARD_CELLS, _MOST_IN_A_SHARD = 2**21, 2**9
_COINS, _WEIGHTS, _GAPS = range(3)
"""Streams of random numbers."""
_FIT_FIELDS = ("weight", "lower", "upper")

_Results = dict[str, np.ndarray]
"""Of one model: each column, by data set."""


def is_about_networks(spec: Spec) -> bool:
    analysis = spec["analysis"]
    truths = [truth for truth in spec["truth"] if "formula" in truth]
    models = [*(truth["formula"] for truth in truths), *analysis.get("compare", []), *analysis.get("fit", [])]
    return any("missing" in truth for truth in truths) or needs_networks(models, "error", analysis.get("hidden"))


class NetworkExperiment:
    """One truth and one number of trials. Its conditions are the points of the truth's grid of weights."""

    def __init__(self, spec: Spec, given: dict[str, Any], trials: int, first_condition: int) -> None:
        _check_spec(spec, given["formula"])
        self._spec = spec
        self._analysis = spec["analysis"]
        self._first_condition = first_condition
        self._missing = given.get("missing", 0)
        self._hidden = set(map(fold, self._analysis.get("hidden", [])))
        self._graph = graph = network(given["formula"]).graph
        self._weights = WeightGrid(given["weights"], graph.weight_names)
        design = (
            pd.DataFrame(spec["design"]).replace([FREE, ""], None) if spec["design"] else every_state(graph, trials)
        )
        self._sampler = Sampler(graph, design)
        check_sample_size(graph, self._sampler.size * trials)
        self._rows = np.repeat(np.arange(self._sampler.size), trials)
        """For each case of a data set, its row of the design."""
        self._tied = np.flatnonzero([tie is not None for tie in graph.ties])
        self._fitted = self._read_models()

        labels = {"truth": given["formula"], "trials": trials} | ({"missing": self._missing} if self._missing else {})
        grid = self._weights.grid
        self.conditions = pd.DataFrame(labels, grid.index).join(grid.add_prefix("true_"))
        self.drawn = [f"true_{name}" for name in (*graph.weight_names, *(graph.terms[i] for i in self._tied))]
        self.results = self._result_names()
        self.shard_size = shard_size(min(_SHARD_CELLS // (len(self._rows) * len(graph.variables)), _MOST_IN_A_SHARD))

    def _read_models(self) -> dict[str, Graph]:
        """On one data set, so that a bad model is refused before the sweep starts. Returns those to be fitted."""
        _, example = self._draw(np.arange(1))
        options = DataOptions(by=_DATA_SET, missing="keep")

        def first_graph(texts: list[str]) -> Graph:
            return read_networks(texts, example, options, self._hidden_in(texts), None)[0].graph

        if self._analysis["compare"]:
            first_graph(self._analysis["compare"])
        return {text: first_graph([text]) for text in self._analysis["fit"]}

    def _result_names(self) -> dict[str, list[str]]:
        names = {text: list(EVIDENCE) for text in self._analysis["compare"]}
        for text, graph in self._fitted.items():
            of_weights = [f"{field}_{name}" for name in graph.weight_names for field in (*_FIT_FIELDS, "target")]
            names.setdefault(text, []).extend(["log_likelihood", *of_weights])
        if self._analysis["likelihood"]:
            names[TRUTH] = ["log_likelihood"]
        return names

    def _hidden_in(self, models: list[str]) -> list[str]:
        """Those that these models have."""
        return [name for name in _effects_of(models) if fold(name) in self._hidden]

    def _draw(self, data_sets: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        """Of consecutive data sets: their free `weights[data set, weight]`, and their cases."""
        points, replicates = np.divmod(data_sets, self._spec["replicates"])
        drawn = [self._draw_at(point, replicates[points == point]) for point in np.unique(points).tolist()]
        weights, frames = zip(*drawn, strict=True)
        cases = pd.concat(frames, ignore_index=True)
        cases = cases.drop(columns=[name for name in cases if fold(name) in self._hidden])
        cases[_DATA_SET] = data_sets.repeat(len(self._rows))
        return np.concatenate(weights), cases

    def _draw_at(self, point: int, replicates: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        """Consecutive replicates of one condition. Each has its own stretch of each stream, whatever the shard."""
        key = [self._spec["seed"], self._first_condition + point]
        first = int(replicates[0])
        count = len(replicates)
        size = len(self._graph.weight_names)
        quantiles = uniforms([*key, _WEIGHTS], first * size, count * size).reshape(count, size)
        weights = self._weights.at(point, quantiles)

        start = first * len(self._rows)
        by_case = self._graph.by_feature(weights).T.repeat(len(self._rows), axis=1)
        cases = self._sampler.table(np.tile(self._rows, count), by_case, [*key, _COINS], start)
        if self._missing:
            for node, structure in enumerate(self._graph.nodes):
                is_lost = uniforms([*key, _GAPS, node], start, len(cases)) < self._missing
                cases[structure.effect.column] = cases[structure.effect.column].convert_dtypes().mask(is_lost)
        return weights, cases

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns:
        weights, cases = self._draw(data_sets)
        by_feature = self._graph.by_feature(weights)
        of_model = self._compared(cases) if self._analysis["compare"] else {}
        for text in self._fitted:
            of_model[text] = of_model.get(text, {}) | self._estimates(text, cases, by_feature)
        if self._analysis["likelihood"]:
            of_model[TRUTH] = {"log_likelihood": self._true_log_likelihoods(cases, by_feature)}
        drawn = np.hstack([weights, by_feature[:, self._tied]])
        return Columns(dict(zip(self.drawn, drawn.T, strict=True)), of_model)

    def _compared(self, cases: pd.DataFrame) -> dict[str, _Results]:
        texts = self._analysis["compare"]
        options = {key: self._analysis[key] for key in ("prior", "combine", "tolerance")}
        hidden = self._hidden_in(texts)
        found = compare(texts, cases, by=_DATA_SET, missing="keep", hidden=hidden, seed=self._spec["seed"], **options)
        found["method"] = pd.Index(METHODS).get_indexer(found.method)
        by_model = {name: found[name].to_numpy().reshape(-1, len(texts)).T for name in EVIDENCE}
        return {text: {name: by_model[name][place] for name in EVIDENCE} for place, text in enumerate(texts)}

    def _estimates(self, text: str, cases: pd.DataFrame, true_weights: np.ndarray) -> _Results:
        graph = self._fitted[text]
        log_likelihood, estimates = self._fits(text, cases, len(true_weights))
        targets = _targets(graph, self._graph, true_weights)
        results = {"log_likelihood": log_likelihood}
        for weight, name in enumerate(graph.weight_names):
            results |= {f"{field}_{name}": estimates[:, weight, place] for place, field in enumerate(_FIT_FIELDS)}
            results[f"target_{name}"] = targets[weight]
        return results

    def _fits(self, text: str, cases: pd.DataFrame, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Log-likelihoods, and `[data set, weight, field]`. Halving finds those that cannot be fitted: NaN."""
        shape = size, len(self._fitted[text].weight_names), len(_FIT_FIELDS)
        try:
            result = fit(text, cases, by=_DATA_SET, missing="keep", hidden=self._hidden_in([text]))
            summary = result.summary(self._analysis["level"])
        except TooLargeError:
            raise
        except InputError:
            if size == 1:
                return np.full(1, np.nan), np.full(shape, np.nan)
            cut = size // 2 * len(self._rows)
            halves = self._fits(text, cases[:cut], size // 2), self._fits(text, cases[cut:], size - size // 2)
            log_likelihoods, estimates = map(np.concatenate, zip(*halves, strict=True))
            return log_likelihoods, estimates
        # With no free weight, the summary lists the fixed ones.
        estimates = summary[list(_FIT_FIELDS)].to_numpy(float).reshape(size, -1, len(_FIT_FIELDS))
        return result.log_likelihood.to_numpy(), estimates[:, : shape[1]]

    def _true_log_likelihoods(self, cases: pd.DataFrame, true_weights: np.ndarray) -> np.ndarray:
        wanted = {fold(prefix + variable.column) for variable in self._graph.variables for prefix in ("", DO_PREFIX)}
        columns = [name for name in cases if fold(name) in wanted]
        pairs = zip(true_weights, cases.groupby(_DATA_SET), strict=True)
        return np.array([Network(self._graph, weights).log_prob(own[columns]).sum() for weights, (_, own) in pairs])

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        frames = [self._draw(np.array([data_set]))[1] for data_set in data_sets]
        return pd.concat(frames, ignore_index=True).drop(columns=_DATA_SET)


def _check_spec(spec: Spec, truth: str) -> None:
    analysis = spec["analysis"]
    for text in (truth, *analysis["compare"], *analysis["fit"]):
        if "~" not in text or text.startswith("~"):  # a folder's results must follow from its spec alone
            raise InputError(f"a sweep's models are written out as formulas, and {text[:60]!r} is not")
    if spec["causes"]:
        raise InputError("causes is for a single formula: a network's design lists its cells")
    truths = [each["formula"] for each in spec["truth"] if "formula" in each]
    effects = _effects_of([*truths, *analysis["compare"], *analysis["fit"]])
    for name in analysis.get("hidden", []):
        if fold(name) not in map(fold, effects):
            raise InputError(f"the hidden variable {name} has no formula: {suggestion(name, effects, 'effects')}")


def _effects_of(models: list[str]) -> list[str]:
    formulas = (formula for model in models for formula in split_formulas(model))
    return list(dict.fromkeys(str(parse(formula).effect.column) for formula in formulas))


def _targets(fitted: Graph, truth: Graph, true_weights: np.ndarray) -> list[np.ndarray]:
    """What each free weight estimates in each data set, from `true_weights[data set, feature]`.

    That is 0 for a term that the truth lacks, and NaN if its gate differs or if terms that share it disagree.
    """
    true_features = {key: feature for feature, key in enumerate(_keys_of(truth))}
    keys = _keys_of(fitted)
    gates = _gates_of(fitted)
    true_gates = _gates_of(truth)

    def of_feature(feature: int) -> np.ndarray:
        if (true := true_features.get(keys[feature])) is None:
            return np.zeros(len(true_weights))
        return np.where(true_gates[true] == gates[feature], true_weights[:, true], np.nan)

    def of_weight(features: list[int]) -> np.ndarray:
        values = list(map(of_feature, features))
        return np.where(np.ptp(values, axis=0) == 0, values[0], np.nan)

    return list(map(of_weight, fitted.features_of_weights))


def _keys_of(graph: Graph) -> list[tuple[str, frozenset[str]]]:
    """Of each feature, in any letter case, as columns are matched."""
    return [
        (fold(node.effect.column), frozenset(map(fold, term_parts(label))))
        for node in graph.nodes
        for label in node.labels
    ]


def _gates_of(graph: Graph) -> np.ndarray:
    return np.concatenate([node.gate for node in graph.nodes])[graph.first_gates]
