"""A true circuit laid over a design, with its grid or its priors of weights."""

import math
import re
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from nlj.data.cells import Design, Trials, read_trials
from nlj.data.table import DataOptions
from nlj.errors import InputError, TooLargeError
from nlj.kernels.counts import weights_from_priors
from nlj.model import dense
from nlj.model.lowering import in_rows
from nlj.model.named_priors import parse_named
from nlj.model.structure import term_parts
from nlj.model.syntax import Formula, parse
from nlj.model.wiring import UNNAMED, check_polarities_known, wire_without_data
from nlj.sweeps.experiments import MAX_CONDITIONS
from nlj.sweeps.spec import MAX_CELLS
from nlj.values import fold

_WEIGHT_STREAM = 2**32 - 1
"""Folded into a data set's key. Stored sweeps depend on it."""
_TERMS_NAMED = 12


class CellTable:
    """A design's cells, crossed with every state of x1 … xN."""

    def __init__(self, columns: dict[str, list[Any]], causes: int, formula: Formula) -> None:
        self.columns = columns
        self.causes = [f"x{i}" for i in range(1, causes + 1)]
        self.size = len(next(iter(columns.values()), [0])) * 2**causes
        self.effect = str(formula.effect.column)
        self.trials = formula.trials
        names = [*columns, *self.causes, self.effect, *([self.trials] if self.trials else [])]
        if twice := [name for name in names if [*map(fold, names)].count(fold(name)) > 1]:
            raise InputError(f"{twice[0]!r} is named twice among the design's columns, the causes and the effect")
        if formula.effect.level is not None:
            raise InputError(f"the effect of {formula.text!r} is simulated, so it has no levels")

    @cached_property
    def frame(self) -> pd.DataFrame:
        if self.size > MAX_CELLS:
            raise TooLargeError(
                f"there are {self.size:,} cells; with a design, compare or fit the limit is {MAX_CELLS:,}"
            )
        own, state = np.divmod(np.arange(self.size), 2 ** len(self.causes))
        bits = {name: (state >> bit & 1).astype(np.int8) for bit, name in enumerate(self.causes[::-1])}
        columns = {name: pd.Series(values).to_numpy()[own] for name, values in self.columns.items()}
        return pd.DataFrame(columns | dict(reversed(bits.items())), index=pd.RangeIndex(1, self.size + 1))

    def read(self, formula: Formula) -> Trials:
        """With no effect yet."""
        empty = self.frame.assign(**dict.fromkeys([self.effect, *([self.trials] if self.trials else [])], 0))
        return read_trials([formula], empty, DataOptions(na=()), note_dot=False)

    def design(self, formula: Formula) -> Design:
        return self.read(formula).design(formula)


class WeightGrid:
    """A truth's free weights. Each is on an axis of the `grid`, or is `drawn` from a prior for every data set."""

    def __init__(self, given: dict[str, Any], names: list[str]) -> None:
        self.keys = _keys(given, names)
        values = {key: value for key, value in given.items() if key in self.keys}
        axes = {key: value for key, value in values.items() if not isinstance(value, str)}
        if (points := math.prod(map(len, axes.values()))) > MAX_CONDITIONS:
            raise TooLargeError(f"the weights make {points:,} conditions, and the limit is {MAX_CONDITIONS:,}")
        # A first axis of one value gives the grid one row even if there is no other.
        product = pd.MultiIndex.from_product([[0], *axes.values()], names=[None, *axes])
        self.grid = product.to_frame(index=False)[list(axes)].astype(float)
        self.drawn = np.array([key not in axes for key in self.keys])
        self.weights = self.grid.reindex(columns=self.keys, fill_value=0.0).to_numpy(float)
        """`[point, weight]`"""
        priors = [parse_named("uniform" if key in axes else values[key]).on_one_weight() for key in self.keys]
        self._priors = np.array([(prior.body.a, prior.body.b, *(prior.ends or (0, 0))) for prior in priors]).T

    def at(self, point: int, quantiles: np.ndarray) -> np.ndarray:
        """`[data set, weight]` at one point of the grid. Those that are drawn are at these quantiles."""
        from scipy.special import betaincinv

        if not self.keys:
            return quantiles
        a, b, zero, one = self._priors[:, None]
        inside = (quantiles - zero) / np.maximum(1 - zero - one, np.finfo(float).tiny)
        return np.where(self.drawn[None], betaincinv(a, b, inside.clip(0, 1)), self.weights[point][None])


class Truth(WeightGrid):
    def __init__(self, given: dict[str, Any], columns: dict[str, list[Any]], causes: int) -> None:
        formula = parse(given["formula"])
        self.text = formula.text
        self.cells = CellTable(columns, causes, formula)
        self._design = self.cells.design(formula) if columns or not causes else None
        structure = self._design.structure if self._design else wire_without_data(formula, UNNAMED, self.cells.causes)
        self.structure = check_polarities_known(structure)
        super().__init__(given["weights"], structure.weight_names)
        labels = structure.labels
        self._tied = np.flatnonzero([tie not in (None, labels[i]) for i, tie in enumerate(structure.ties or ())])
        self.terms = [*structure.weight_names, *(labels[feature] for feature in self._tied)]
        """What `draw` gives weights for: the free weights, then the terms whose weights are fixed or named."""

    @property
    def entries(self) -> int:
        """What one data set holds while it is drawn."""
        return 4 * self.cells.size + (0 if self._design is None else 4 * self._design.on.size)

    def draw(self, key: Array, on_grid: Array) -> tuple[Array, Array]:
        """One data set's weights, and each cell's probability."""
        weights = on_grid
        if self.drawn.any():
            drawn = weights_from_priors(jax.random.fold_in(key, _WEIGHT_STREAM), self._priors)
            weights = jnp.where(self.drawn, drawn, on_grid)
        by_feature = self.structure.by_feature(weights)
        weights = jnp.concatenate([weights, by_feature[self._tied]])
        if self._design is None:
            return weights, dense.table(self.structure, by_feature).ravel()
        return weights, in_rows(self.structure, by_feature, jnp.asarray(self._design.on.T)).p[self._design.cell_of_row]


def _keys(weights: dict[str, Any], names: list[str]) -> list[str]:
    """For each term, its key among the weights: its own name, or else the dot."""
    spelt = {term_parts(re.sub(r"\s*~\s*", " ~ ", key)): key for key in weights}
    if len(spelt) < len(weights):
        raise InputError("the weights name a term twice")
    terms = set(map(term_parts, names))
    for parts, key in spelt.items():
        if key != "." and parts not in terms:
            known = ", ".join(names[:_TERMS_NAMED]) or "all fixed"
            raise InputError(f"there is a weight for {key!r}, but the terms are {known}")
    for term in names:
        if term_parts(term) not in spelt and "." not in weights:
            raise InputError(f'there is no weight for {term}: give it one, or give "." one for all the other terms')
    return [spelt.get(term_parts(term), ".") for term in names]
