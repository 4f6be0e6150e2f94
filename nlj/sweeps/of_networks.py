"""Experiments on a network: cases are drawn, and a shard's data sets are analysed as the groups of one table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nlj.comparison.models import compare
from nlj.data.table import DO_PREFIX, DataOptions
from nlj.errors import InputError, TooLargeError
from nlj.fitting.models import fit
from nlj.inference.results import METHODS
from nlj.model.graph import Graph
from nlj.model.structure import term_parts
from nlj.model.syntax import parse, split_formulas
from nlj.reasoning.evidence import Reader
from nlj.reasoning.networks import Network
from nlj.reasoning.observed import needs_networks, read_networks
from nlj.reasoning.samples import Sampler, uniforms
from nlj.reasoning.sources import network
from nlj.sweeps.experiments import MAX_SHARD, Columns
from nlj.sweeps.of_circuits import EVIDENCE, TRUTH
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import WeightGrid

FREE = "free"
"""In a design's column of interventions: the variable is left alone."""
_DATA_SET = "the data set"
_SHARD_CELLS, _MOST_IN_A_SHARD = 2**21, 2**9
_COINS, _WEIGHTS, _GAPS = range(3)
"""Streams of random numbers."""
_FIT_FIELDS = ("weight", "lower", "upper")


def is_about_networks(spec: Spec) -> bool:
    analysis, truths = spec["analysis"], [truth for truth in spec["truth"] if "formula" in truth]
    models = [*(truth["formula"] for truth in truths), *analysis.get("compare", []), *analysis.get("fit", [])]
    return any("missing" in truth for truth in truths) or needs_networks(models, "error", analysis.get("hidden"))


class NetworkExperiment:
    """One truth and one number of trials. Its conditions are the points of the truth's grid of weights."""

    def __init__(self, spec: Spec, given: dict[str, Any], trials: int, first_condition: int) -> None:
        self._spec, self._first, self._missing, analysis = (
            spec,
            first_condition,
            given.get("missing", 0),
            spec["analysis"],
        )
        for text in (given["formula"], *analysis["compare"], *analysis["fit"]):
            if "~" not in text or text.startswith("~"):  # a folder's results must follow from its spec alone
                raise InputError(f"a sweep's models are written out as formulas, and {text[:60]!r} is not")
        if spec["causes"]:
            raise InputError("causes is for a single formula: a network's design lists its cells")
        self._graph = graph = network(given["formula"]).graph
        self._weights = WeightGrid(given["weights"], graph.weight_names)
        design = pd.DataFrame(spec["design"]).replace([FREE, ""], None) if spec["design"] else None
        self._sampler = Sampler(Reader(graph), design, None)
        self._sampler.check_size(self._sampler.size * trials)
        self._rows = np.repeat(np.arange(self._sampler.size), trials)
        labels = {"truth": given["formula"], "trials": trials} | ({"missing": self._missing} if self._missing else {})
        self.conditions = pd.DataFrame(labels, self._weights.grid.index).join(self._weights.grid.add_prefix("true_"))
        self._tied = np.flatnonzero([tie is not None for tie in graph.ties])
        self.drawn = [
            f"true_{name}" for name in (*graph.weight_names, *(graph.terms[feature] for feature in self._tied))
        ]
        self._hidden = analysis.get("hidden", [])
        self.results = {text: list(EVIDENCE) for text in analysis["compare"]}
        example, self._fitted = self._draw(np.arange(1))[1], dict[str, Graph]()
        if analysis["compare"]:
            read_networks(
                analysis["compare"], example, DataOptions(missing="keep"), self._hidden_in(analysis["compare"]), None
            )
        for text in analysis["fit"]:
            self._fitted[text] = own = read_networks(
                [text], example, DataOptions(missing="keep"), self._hidden_in([text]), None
            )[0].graph
            fields = [*_FIT_FIELDS, "target"]
            self.results.setdefault(text, []).extend(
                ["log_likelihood", *(f"{f}_{name}" for name in own.weight_names for f in fields)]
            )
        if analysis["likelihood"]:
            self.results[TRUTH] = ["log_likelihood"]
        most = min(_SHARD_CELLS // (len(self._rows) * len(graph.variables)), _MOST_IN_A_SHARD, MAX_SHARD)
        self.shard_size = 1 << max(0, most.bit_length() - 1)

    def _hidden_in(self, models: list[str]) -> list[str]:
        """Those that these models have."""
        names = {parse(formula).effect.column for model in models for formula in split_formulas(model)}
        return [name for name in self._hidden if name in names]

    def _draw(self, data_sets: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        """Of consecutive data sets: their free `weights[data set, weight]`, and their cases."""
        points, replicates = np.divmod(data_sets, self._spec["replicates"])
        rows, all_weights, frames = len(self._rows), [], []
        for point in np.unique(points).tolist():
            own, key = replicates[points == point].tolist(), [self._spec["seed"], self._first + point]
            size = len(self._graph.weight_names)
            quantiles = uniforms([*key, _WEIGHTS], own[0] * size, len(own) * size).reshape(len(own), size)
            all_weights.append(weights := self._weights.at(point, quantiles))
            by_case = self._graph.by_feature(weights).T.repeat(rows, axis=1)
            frame = self._sampler.table(np.tile(self._rows, len(own)), by_case, [*key, _COINS], own[0] * rows)
            for node, effect in enumerate(self._graph.variables[: len(self._graph.nodes)] if self._missing else []):
                is_lost = uniforms([*key, _GAPS, node], own[0] * rows, len(frame)) < self._missing
                frame[effect.column] = frame[effect.column].convert_dtypes().mask(is_lost)
            frames.append(frame.drop(columns=self._hidden, errors="ignore"))
        return np.concatenate(all_weights), pd.concat(frames, ignore_index=True).assign(
            **{_DATA_SET: data_sets.repeat(rows)}
        )

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns:
        (weights, cases), analysis = self._draw(data_sets), self._spec["analysis"]
        by_feature, of_model = self._graph.by_feature(weights), dict[str, dict[str, np.ndarray]]()
        if texts := analysis["compare"]:
            options = {key: analysis[key] for key in ("prior", "combine", "tolerance")} | {"seed": self._spec["seed"]}
            found = compare(texts, cases, by=_DATA_SET, missing="keep", hidden=self._hidden_in(texts), **options)
            found["method"] = pd.Index(METHODS).get_indexer(found.method)
            of_model = {
                text: {name: found[name].to_numpy()[i :: len(texts)] for name in EVIDENCE}
                for i, text in enumerate(texts)
            }
        for text, graph in self._fitted.items():
            fits = self._fits(text, cases, len(data_sets))
            own = of_model.setdefault(text, {})
            own["log_likelihood"] = fits[0, :, 0]
            for weight, name in enumerate(graph.weight_names):
                own |= {
                    f"{field}_{name}": values[:, weight] for field, values in zip(_FIT_FIELDS, fits[1:], strict=True)
                }
                own[f"target_{name}"] = self._target(graph, weight, by_feature)
        if analysis["likelihood"]:
            each = (group.drop(columns=_DATA_SET).filter(self._columns) for _, group in cases.groupby(_DATA_SET))
            logs = [Network(self._graph, w).log_prob(own).sum() for w, own in zip(by_feature, each, strict=True)]
            of_model[TRUTH] = {"log_likelihood": np.array(logs)}
        return Columns(dict(zip(self.drawn, np.c_[weights, by_feature[:, self._tied]].T, strict=True)), of_model)

    @property
    def _columns(self) -> list[str]:
        return [prefix + variable.column for variable in self._graph.variables for prefix in ("", DO_PREFIX)]

    def _fits(self, text: str, cases: pd.DataFrame, size: int) -> np.ndarray:
        """`[log-likelihood or one of _FIT_FIELDS, data set, weight]`. A data set that cannot be fitted has NaN."""
        found = np.full((1 + len(_FIT_FIELDS), size, max(1, len(self._fitted[text].weight_names))), np.nan)
        try:
            result = fit(text, cases, by=_DATA_SET, missing="keep", hidden=self._hidden_in([text]))
            summary = result.summary(self._spec["analysis"]["level"])
        except TooLargeError:
            raise
        except InputError:
            if size == 1:
                return found
            cut = size // 2 * len(self._rows)
            return np.concatenate(
                [self._fits(text, cases[:cut], size // 2), self._fits(text, cases[cut:], size - size // 2)], 1
            )
        found[0] = result.log_likelihood.to_numpy()[:, None]
        if len(summary):
            found[1:] = summary[list(_FIT_FIELDS)].to_numpy().T.reshape(len(_FIT_FIELDS), size, -1)
        return found

    def _target(self, fitted: Graph, weight: int, true_weights: np.ndarray) -> np.ndarray:
        """What a weight estimates: 0 for a term that the truth lacks; NaN if its terms or their gates disagree."""
        true_features = {key: feature for feature, key in enumerate(_keys_of(self._graph))}
        true_gates, keys, gates = _gates_of(self._graph), _keys_of(fitted), _gates_of(fitted)
        values = []
        for feature in np.flatnonzero(fitted.weight_of == weight):
            true = true_features.get(keys[feature])
            is_alike = true is None or true_gates[true] == gates[feature]
            values.append(
                np.zeros(len(true_weights))
                if true is None
                else true_weights[:, true]
                if is_alike
                else np.full(len(true_weights), np.nan)
            )
        return np.where(np.ptp(values, axis=0) == 0, values[0], np.nan)

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        return pd.concat([self._draw(each)[1] for each in data_sets[:, None]], ignore_index=True).drop(
            columns=_DATA_SET
        )


def _keys_of(graph: Graph) -> list[tuple[str, frozenset[str]]]:
    return [(node.effect.column, term_parts(label)) for node in graph.nodes for label in node.labels]


def _gates_of(graph: Graph) -> list[int]:
    return [gate for node in graph.nodes for gate in node.gate[replace(node, ties=None).first_nodes].tolist()]
