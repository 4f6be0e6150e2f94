"""Random cases of a network, as a table that `fit` and `query` read."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nlj.data.cases import UNKNOWN
from nlj.data.table import DO_PREFIX, Marks, intervened_on
from nlj.errors import InputError, TooLargeError
from nlj.interop.nodes import OTHER_LEVEL
from nlj.reasoning.evidence import Given, Reader, Values
from nlj.reasoning.worlds import play_out
from nlj.values import fold

MAX_CELLS = 2**30


def uniforms(key: Sequence[int], start: int, size: int) -> np.ndarray:
    """A stretch of the stream that `key` names. A case's coins are then the same in any batch."""
    return np.random.Generator(np.random.PCG64(list(key)).advance(start)).random(size)


class Sampler:
    """Under a design: one case or a table of them, which give the causes that have no formula and set others."""

    def __init__(self, reader: Reader, design: Given, do: Values, na: Marks = None) -> None:
        self.graph = graph = reader.graph
        self.evidence = evidence = reader.read(design, do, na, is_design=True)
        (values, is_set), nodes = evidence.cases, len(graph.nodes)
        for node, case in np.argwhere((values[:nodes] != UNKNOWN) & ~is_set[:nodes])[:1].tolist():
            name = graph.variables[node].column
            raise InputError(
                f"{evidence.where(case)}{name} has a formula, so it is drawn. To set it, use {DO_PREFIX}{name}"
            )
        reader.check_causes_known(evidence, np.arange(nodes))
        self.size = values.shape[1]
        stated = (
            {name: [value] for name, value in dict({} if design is None else design).items()}
            if evidence.table is None
            else {}
        )
        stated |= {name: [value] * self.size for name, value in dict({} if do is None else do).items()}
        own = {} if evidence.table is None else {name: cells.array for name, cells in evidence.table.own_columns()}
        drawn = {fold(effect.column) for effect in graph.variables[:nodes]}
        self._design = pd.DataFrame(
            {name: x for name, x in (own | stated).items() if fold(intervened_on(name) or name) not in drawn},
            range(self.size),
        )

    def check_size(self, rows: int) -> None:
        if rows * len(self.graph.variables) > MAX_CELLS:
            raise TooLargeError(f"the limit for a sample is {MAX_CELLS:,} cells: draw it in parts, by seed")

    def table(self, rows: np.ndarray, weights: np.ndarray, key: Sequence[int], start: int = 0) -> pd.DataFrame:
        """A case for each of these rows of the design, from `weights[feature]` or `weights[feature, case]`."""
        graph, cases = self.graph, self.evidence.cases.select(rows)

        def coin(feature: int) -> np.ndarray:
            return uniforms([*key, feature], start, len(rows)) < weights[feature]

        effects, settings = {}, {}
        for node, present in enumerate(play_out(graph, coin, cases, np.arange(len(graph.nodes)))):
            name, level = graph.variables[node][:2]
            effects[name] = present.astype(np.int8) if level is None else np.where(present, level, OTHER_LEVEL)
            if self.evidence.cases.is_set[node].any():
                settings[DO_PREFIX + name] = pd.Series(effects[name]).convert_dtypes().where(cases.is_set[node])
        return pd.concat([self._design.iloc[rows].reset_index(drop=True), pd.DataFrame(effects | settings)], axis=1)
