"""A network on data, as its fit and its posterior list it: a record for each free weight, or else each fixed one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.blocks import Block
from nlj.data.table import Groups, repeated, with_results
from nlj.errors import InputError
from nlj.fitting.problem import Listing, gate_words
from nlj.kernels.gates import is_generative
from nlj.model.priors import Prior
from nlj.reasoning.networks import Network
from nlj.reasoning.observed import Observed


class NetworkProblem(Listing):
    """The unknown polarities of all the nodes are numbered in one sequence."""

    def __init__(self, observed: Observed) -> None:
        self.observed = observed
        self.graph = observed.graph
        self.text = observed.text
        self.groups = observed.groups
        self.trials_of_row = observed.counts
        self.weight_names = observed.graph.weight_names
        self.weight_of = self.graph.weight_of
        self.fixed = self.graph.fixed
        self._features = self.graph.features_of_weights or [[feature] for feature in range(len(self.fixed))]
        """Of each record."""
        self.listed = np.array([features[0] for features in self._features])
        self._unknown_starts = np.cumsum([0, *(len(node.unknown) for node in self.graph.nodes)])
        self.unknown = int(self._unknown_starts[-1])

    def blocks(self, priors: Sequence[Prior]) -> list[Block]:
        blocks = list(self.observed.blocks(priors))
        if any(block.counts.impossible(block.structure).any() for block in blocks):
            raise InputError(self.observed.why_impossible())
        return blocks

    def polarities_of(self, block: Block) -> np.ndarray:
        """`[member, unknown]`: the places of a block's unknown polarities among the network's."""

        def of_member(nodes: np.ndarray) -> list[int]:
            return [place for node in nodes for place in range(*self._unknown_starts[node : node + 2])]

        return np.array(list(map(of_member, block.nodes)), int)

    def _by_node(self, polarities: np.ndarray) -> list[np.ndarray]:
        return np.split(polarities, self._unknown_starts[1:-1], axis=-1)

    def network(self, weights: np.ndarray, polarities: np.ndarray) -> Network:
        """At these free weights, with its unknown polarities settled."""
        graph = self.graph
        if self.unknown:
            nodes = (node.settled(own) for node, own in zip(graph.nodes, self._by_node(polarities), strict=True))
            graph = replace(graph, nodes=tuple(nodes))
        return Network(graph, graph.by_feature(weights))

    def generative(self, unknown: np.ndarray) -> np.ndarray:
        """For each record, the chance that its gate is generative, from those of the `unknown[group, polarity]`."""
        by_gate = []
        for node, own in zip(self.graph.nodes, self._by_node(unknown), strict=True):
            chances = np.tile(is_generative(node.gate).astype(float), (len(unknown), 1))
            chances[:, node.unknown] = own
            by_gate.append(chances)
        return np.hstack(by_gate)[:, self.graph.first_gates[self.listed]].ravel()

    def records(self, polarities: np.ndarray, columns: dict[str, Any], groups: Groups) -> pd.DataFrame:
        """A shared weight lists its effects, and its gates if they differ."""
        graph = self.graph
        effect_of = np.repeat(np.array(graph.names[: len(graph.nodes)], object), np.diff(graph.starts))
        effects = [", ".join(dict.fromkeys(effect_of[features])) for features in self._features]
        labels = [label for node in graph.nodes for label in node.labels]
        terms = [tie if isinstance(tie := graph.ties[feature], str) else labels[feature] for feature in self.listed]
        names = {
            "effect": np.tile(np.array(effects, object), groups.size),
            "term": np.tile(np.array(terms, object), groups.size),
            "gate": self._gate_words(polarities).ravel(),
        }
        return with_results(repeated(groups.labels, len(terms)), names | columns)

    def _gate_words(self, polarities: np.ndarray) -> np.ndarray:
        """`[group, weight]`"""
        gates = [node.gates_given(own) for node, own in zip(self.graph.nodes, self._by_node(polarities), strict=True)]
        by_feature = gate_words(np.hstack(gates)[:, self.graph.first_gates])
        words = by_feature[:, self.listed]
        for weight, features in enumerate(self._features):
            if len(features) > 1:
                words[:, weight] = [row[0] if len(set(row)) == 1 else ", ".join(row) for row in by_feature[:, features]]
        return words
