"""How a fit and a posterior list a model's weights."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.io.table import Groups, repeated, with_results
from nlj.likelihood.gates import Gate, is_generative
from nlj.model.graph import Graph
from nlj.model.structure import GATE_NAMES
from nlj.model.ties import FIXED

_GATE_WORDS = np.array([GATE_NAMES[Gate(gate)] for gate in range(len(GATE_NAMES))], object)


class WeightTable:
    """One formula has a record for each weight. Several have one for each free weight, or if none is, each fixed one.

    Unknown polarities are `[group, polarity]`, numbered as in the graph.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = graph.result_names
        """The free weights'."""

    @cached_property
    def _features(self) -> list[list[int]]:
        """For each record, the features that have its weight."""
        free = self.graph.features_of_weights
        if free and not self.graph.is_one_formula:
            return free
        return sorted([*free, *([feature] for feature in np.flatnonzero(self.graph.weight_of == FIXED).tolist())])

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.array([features[0] for features in self._features])

    @property
    def size(self) -> int:
        """The number of records in each group."""
        return len(self._features)

    def by_name(self, values: np.ndarray, name: str, groups: Groups) -> Any:
        """`values[group, free weight]` as a Series by weight, or with `by=` a frame of groups by weights."""
        names = pd.Index(self.names, name="term")
        return pd.DataFrame(values, groups.index(), names) if groups.labels else pd.Series(values[0], names, name=name)

    def by_record(self, values: np.ndarray, if_fixed: Any = None) -> np.ndarray:
        """A column, from `[group, free weight]`. A fixed weight gets `if_fixed`, by default its value."""
        weights = self.graph.weight_of[self._firsts]
        if not (is_fixed := weights == FIXED).any():
            return values[:, weights].ravel()
        of_fixed = self.graph.fixed[self._firsts[is_fixed]] if if_fixed is None else np.full(is_fixed.sum(), if_fixed)
        every = np.hstack([values, np.tile(of_fixed, (len(values), 1))])
        return every[:, np.where(is_fixed, values.shape[1] + is_fixed.cumsum() - 1, weights)].ravel()

    def generative(self, chances: np.ndarray) -> np.ndarray:
        """A column of each record's chance of being generative, from those of the unknown polarities."""
        by_gate = np.tile(is_generative(self._gates) * 1.0, (len(chances), 1))
        by_gate[:, self._gates == Gate.EITHER] = chances
        return by_gate[:, self.graph.first_gates[self._firsts]].ravel()

    def records(self, polarities: np.ndarray, columns: dict[str, Any], groups: Groups) -> pd.DataFrame:
        """A row for each group and record: its labels, any `effect`, the `term`, its `gate`, and these columns."""
        graph = self.graph
        labels = [label for node in graph.nodes for label in node.labels]
        terms = [tie if isinstance(tie := graph.ties[first], str) else labels[first] for first in self._firsts.tolist()]
        names = {"term": terms} if graph.is_one_formula else {"effect": self._effects(), "term": terms}
        first = {name: np.tile(np.array(own, object), groups.size) for name, own in names.items()}
        first["gate"] = self._gate_words(polarities).ravel()
        return with_results(repeated(groups.labels, self.size), first | columns)

    def _effects(self) -> list[str]:
        """A shared weight lists all of its own."""
        graph = self.graph
        of_feature = np.repeat(np.array(graph.names[: len(graph.nodes)], object), np.diff(graph.starts))
        return [", ".join(dict.fromkeys(of_feature[features])) for features in self._features]

    @cached_property
    def _gates(self) -> np.ndarray:
        return np.concatenate([node.gate for node in self.graph.nodes])

    def _gate_words(self, polarities: np.ndarray) -> np.ndarray:
        """`[group, record]`. Where the terms that share a weight have different gates, it lists them in turn."""
        gates = np.tile(self._gates, (len(polarities), 1))
        gates[:, self._gates == Gate.EITHER] = np.where(polarities, Gate.OR, Gate.AND_NOT)
        by_feature = _GATE_WORDS[gates[:, self.graph.first_gates]]
        words = by_feature[:, self._firsts]
        for record, features in enumerate(self._features):
            if len(features) > 1:
                words[:, record] = [own[0] if len(set(own)) == 1 else ", ".join(own) for own in by_feature[:, features]]
        return words
