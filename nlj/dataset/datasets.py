"""One model on the rows of a table."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nlj.dataset.blocks import Block, blocks_of
from nlj.dataset.cells import Cells, Design
from nlj.dataset.completions import first_lacking_cause, how_to_supply
from nlj.dataset.descriptions import Description
from nlj.dataset.tallies import DataSets
from nlj.dataset.trials import Trials
from nlj.io.table import Groups, Table
from nlj.model.graph import Graph
from nlj.util.errors import InputError


@dataclass(frozen=True)
class Dataset:
    model: Description
    trials: Trials
    table: Table
    groups: Groups

    @property
    def graph(self) -> Graph:
        return self.trials.graph

    def data_sets(self, by_trial: bool = False) -> DataSets:
        return DataSets.by_trial(self.groups) if by_trial else DataSets.of_groups(self.groups)

    def blocks(self, kinds: Sequence[Hashable], by_trial: bool = False, for_fit: bool = False) -> Iterator[Block]:
        """See `blocks_of`."""
        return blocks_of(self.trials, self.data_sets(by_trial), kinds, for_fit)

    def cells(self) -> Iterator[Cells]:
        """The groups of a single formula in order, as many at a time as keeps their tables small."""
        for block in self.blocks(kinds=()):
            assert isinstance(block.counts, Cells)
            yield block.counts

    def design(self, node: int = 0) -> Design:
        """A node's cells. Its parents must be known in every row."""
        return Design.of(self.graph.nodes[node], self.trials.features_on(node))

    def check_causes_known(self) -> None:
        """A cause that has no formula cannot be summed over."""
        if not self.trials.has_unknown_parents:
            return
        graph = self.graph
        cases, case, row, _ = self.trials.distinct
        if lacking := first_lacking_cause(graph, cases):
            cause, example = lacking
            label = self.table.frame.index[row[np.argmax(case == example)]]
            raise InputError(f"row {label}: {how_to_supply(graph, cause)}")
