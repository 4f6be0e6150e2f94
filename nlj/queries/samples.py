"""Random cases of a network, as a table that `fit` and `query` read."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from nlj.io.notation import intervened_on
from nlj.io.table import DO_PREFIX, Marks
from nlj.likelihood.circuits import Weights
from nlj.model.cases import UNKNOWN, first_true
from nlj.model.conditions import OTHER_LEVEL
from nlj.model.graph import Graph
from nlj.queries.findings import Findings, Given, Values, as_dict, reader_of
from nlj.queries.skipped import check_none_needed
from nlj.queries.traced_findings import TracedFindings
from nlj.queries.worlds import Mechanism, drawn_worlds
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_SAMPLE_CELLS
from nlj.util.values import fold


def uniforms(key: Sequence[int], start: int, size: int) -> np.ndarray:
    """A stretch of the stream that `key` names. A case's coins are then the same in any batch."""
    return np.random.Generator(np.random.PCG64(list(key)).advance(start)).random(size)


def check_sample_size(graph: Graph, rows: int) -> None:
    if rows * len(graph.indicators) > MAX_SAMPLE_CELLS:
        raise TooLargeError(f"the limit for a sample is {MAX_SAMPLE_CELLS:,} cells: draw it in parts, by seed")


def every_state(graph: Graph, repeats: int, do: Values = None) -> pd.DataFrame | None:
    """The default design, to be drawn so many times: each state of the causes that have no formula and are not set."""
    settings = reader_of(graph).states(do, "do")
    inputs = range(len(graph.nodes), len(graph.indicators))
    causes = [graph.indicators[place] for place in inputs if place not in settings]
    if not causes:
        return None
    if any(cause.level is not None for cause in causes):
        raise InputError("this network has causes with levels, so it needs a design: a table of its cells")
    if 2 ** len(causes) * repeats * len(graph.indicators) > MAX_SAMPLE_CELLS:
        raise TooLargeError(
            f"{len(causes):,} causes have no formula, and a sample in all of their states is past the limit of "
            f"{MAX_SAMPLE_CELLS:,} cells: give a design, or base rates"
        )
    states = np.indices((2,) * len(causes), np.int8).reshape(len(causes), -1)
    return pd.DataFrame({cause.column: own for cause, own in zip(causes, states, strict=True)})


def check_design(graph: Graph, findings: Findings) -> None:
    """It must give every cause that has no formula, and observe no effect."""
    values, is_set = findings.cases
    nodes = len(graph.nodes)
    if observed := first_true((values[:nodes] != UNKNOWN) & ~is_set[:nodes]):
        node, case = observed
        name = graph.indicators[node].column
        raise InputError(
            f"{findings.where(case)}{name} has a formula, so it is drawn. To set it, use {DO_PREFIX}{name}"
        )
    check_none_needed(graph, findings.cases, range(nodes))
    reader_of(graph).check_causes_known(findings, range(nodes))


def traced_sample(
    graph: Graph, weights: Weights, findings: TracedFindings, size: int | None, key: jax.Array
) -> dict[str, jax.Array]:
    """Each effect's places among its states, `[draw, case]` less the axes that were not asked for; −1 in a bad case."""
    check_design(graph, findings.stand_in)
    cases, draws = findings.traced.cases, 1 if size is None else size
    check_sample_size(graph, draws * cases.size)
    states = drawn_worlds(graph, weights, jax.tree.map(lambda field: jnp.tile(field, (1, draws)), cases), key)
    shape = (*([] if size is None else [size]), *findings.is_valid.shape)
    found = {}
    for column, own in graph.indicators_of.items():
        if own[0] < len(graph.nodes):
            truths = reader_of(graph).truths(column)
            places = (states[np.array(own)][:, None] == truths[..., None]).all(0).argmax(0)
            found[column] = jnp.where(findings.is_valid.reshape(1, -1), places.reshape(draws, -1), -1).reshape(shape)
    return found


class WorldSampler:
    """Draws worlds under a design: one case or a table of them, which give causes with no formula and set others."""

    def __init__(self, graph: Graph, design: Given, do: Values = None, na: Marks = None) -> None:
        reader = reader_of(graph)
        self.graph = graph
        self.findings = reader.read(design, do, na, is_design=True)
        self.size = self.findings.cases.values.shape[1]
        check_design(graph, self.findings)
        self._design = self._repeated_columns(design, do)

    def _repeated_columns(self, design: Given, do: Values) -> pd.DataFrame:
        """What a sample repeats of its design: all but the effects and their settings, which it writes itself."""
        if self.findings.table is None:
            columns = [(name, [value]) for name, value in as_dict(design).items()]
        else:
            columns = [(name, cells.array) for name, cells in self.findings.table.own_columns()]
        settings = as_dict(do)
        replaced = set(map(fold, settings))
        columns = [(name, cells) for name, cells in columns if fold(name) not in replaced]
        columns += [(name, [value] * self.size) for name, value in settings.items()]
        effects = [node.effect for node in self.graph.nodes]
        drawn = {fold(name) for effect in effects for name in (effect.column, effect)}
        kept = {name: cells for name, cells in columns if fold(intervened_on(name) or name) not in drawn}
        return pd.DataFrame(kept, range(self.size))

    def table(self, rows: np.ndarray, weights: np.ndarray, key: Sequence[int], start: int = 0) -> pd.DataFrame:
        """A case for each of these rows of the design, from `weights[feature]` or `weights[feature, case]`."""
        cases = self.findings.cases.select(rows)

        def coin(feature: int, row: np.ndarray | int = 0) -> np.ndarray:
            is_by_case = weights.ndim > 1 and np.ndim(row)
            chance = weights[feature + row, np.arange(len(rows))] if is_by_case else weights[feature + row]
            return uniforms([*key, feature], start, len(rows)) < chance

        graph, effects, settings = self.graph, {}, {}
        states = Mechanism(graph, cases, range(len(graph.nodes)), looks_up=True).play_out(coin, len(rows))
        for node in (node for node in range(len(graph.nodes)) if not graph.earlier(node)):
            effect, siblings = graph.indicators[node], graph.siblings(node)
            name = effect.column
            if effect.level is None:
                effects[name] = states[node].astype(np.int8)
            else:
                levels = np.array([*(graph.indicators[each].level for each in siblings), OTHER_LEVEL], object)
                has_level = [*(states[each] != effect.negated for each in siblings), np.ones(len(rows), bool)]
                effects[name] = levels[np.argmax(has_level, axis=0)]
            if self.findings.cases.is_set[node].any():
                settings[DO_PREFIX + name] = pd.Series(effects[name]).convert_dtypes().where(cases.is_set[node])
        design = self._design.iloc[rows].reset_index(drop=True)
        return pd.concat([design, pd.DataFrame(effects | settings)], axis=1)
