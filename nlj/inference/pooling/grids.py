"""Pooled weights on a grid.

Each group's likelihood is tabulated once over its logits. Its mean over every population is then one matrix product
for each weight that varies. The grid zooms in on the posterior, and is then made finer until two agree.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from nlj.dataset.cells import Cells
from nlj.dataset.entangled import Completions
from nlj.inference.pooling.axes import COMMON, Axis, Window
from nlj.likelihood.circuits import Weights
from nlj.model.priors import Beta
from nlj.model.structure import Structure
from nlj.util.backend import in_host_threads
from nlj.util.blocks import block_length, slices
from nlj.util.costs import POOLING_BUDGET
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_POOLED_POINTS
from nlj.util.sums import along, log_sum_exp

_MOST_GRIDS, _PATIENCE, _FINER = 40, 8, 1.3
_FIRST_BLURS = {1: 4, 2: 2}
"""The first grids are wide, and only find the posterior, so their logits are so many times further apart."""
_LEAST_ERROR, _CHANCE_SHARE = 1e-6, 0.1
_BLOCK_ENTRIES = 2**18
_TINY = 1e-290
"""An interpolating rule can give less than 0 where a likelihood is negligible."""


class BeyondGridsError(TooLargeError):
    """Too many weights, or groups too sharp, for a grid."""


class Pool(NamedTuple):
    """One block of a model, over the groups that are pooled."""

    structure: Structure
    chunks: Sequence[Cells | Completions]
    """Each has some of the groups as its data sets."""
    priors: Sequence[Beta]
    varies: Sequence[bool]

    @property
    def size(self) -> int:
        return sum(chunk.size for chunk in self.chunks)


class Grid:
    """The posterior over every combination of the axes' populations."""

    def __init__(self, pool: Pool, axes: list[Axis]) -> None:
        self._pool, self.axes = pool, axes
        logits = np.meshgrid(*(axis.logits.values for axis in axes), indexing="ij")
        self._shape = logits[0].shape
        weights = Weights.of_logits(np.reshape(logits, (len(axes), -1)))
        self._factors = [chunk.log_factors(pool.structure, weights) for chunk in pool.chunks]
        logs = reduce(np.add, in_host_threads(self._log_product, self._shares(self._blocks)))
        logs = reduce(np.add, (along(k, len(axes), axis.log_mass) for k, axis in enumerate(axes)), logs)
        self.log_evidence = float(log_sum_exp(logs.ravel(), 0))
        self.masses = np.exp(logs - self.log_evidence)

    @cached_property
    def _blocks(self) -> list[tuple[int, slice]]:
        """Each is some of one chunk's groups."""
        length = block_length(max(_sizes(self.axes)), _BLOCK_ENTRIES)
        return [(place, some) for place, chunk in enumerate(self._pool.chunks) for some in slices(chunk.size, length)]

    @staticmethod
    def _shares(blocks: list[tuple[int, slice]]) -> list[list[tuple[int, slice]]]:
        """The blocks in up to four runs, for threads. That number is the same on any machine, and so are the sums."""
        return [blocks[some] for some in slices(len(blocks), math.ceil(len(blocks) / 4))]

    def _table(self, chunk: int, groups: slice) -> tuple[np.ndarray, np.ndarray]:
        """`[group, logit 1, …]`: likelihoods over their largest; and the logarithm of that."""
        counts, factors = self._factors[chunk]
        logs = counts[:, groups].T @ factors
        largest = logs.max(1, keepdims=True)
        return np.exp((logs - largest).clip(math.log(_TINY))).reshape(-1, *self._shape), largest

    def _through(self, table: np.ndarray, is_back: bool = False) -> np.ndarray:
        """From logits to populations on every axis, or back. The last axis goes first, while the table is small."""
        for place, axis in (list if is_back else reversed)(list(enumerate(self.axes, 1))):  # type: ignore[operator]
            if axis.rule is not None:
                rule, shape = axis.rule.T if is_back else axis.rule, table.shape
                stack = table.reshape(-1, shape[place], math.prod(shape[place + 1 :]))
                product = stack[..., 0] @ rule.T if stack.shape[2] == 1 else rule @ stack
                table = product.reshape(*shape[:place], -1, *shape[place + 1 :])
        return table

    def _log_product(self, blocks: list[tuple[int, slice]]) -> np.ndarray:
        total = 0
        for block in blocks:
            table, largest = self._table(*block)
            means = self._through(table)
            total = total + np.log(np.maximum(means, _TINY, out=means), out=means).sum(0) + largest.sum()
        return np.asarray(total)

    def populations(self, weight: int) -> np.ndarray:
        """The posterior of one weight's."""
        return self.masses.sum(tuple(axis for axis in range(len(self.axes)) if axis != weight))

    def windows(self) -> list[Window]:
        return [axis.window(self.populations(weight)) for weight, axis in enumerate(self.axes)]

    def joint(self, chunk: int, groups: slice) -> np.ndarray:
        """`[group, logit 1, …]`: some groups' posteriors."""
        table, _ = self._table(chunk, groups)
        means = self._through(table)
        return table * self._through(np.where(means > _TINY, self.masses[None] / means, 0), is_back=True)

    def marginals(self) -> list[np.ndarray]:
        """For each weight, the groups' posteriors `[group, logit]`."""
        every = range(1, 1 + len(self.axes))

        def of_block(block: tuple[int, slice]) -> list[np.ndarray]:
            joint = self.joint(*block)
            return [joint.sum(tuple(other for other in every if other != own)) for own in every]

        found = map(np.concatenate, zip(*in_host_threads(of_block, self._blocks), strict=True))
        return [masses / masses.sum(1, keepdims=True) for masses in found]


def _sizes(axes: Sequence[Axis]) -> tuple[int, int]:
    """The numbers of combinations of populations, and of logits."""
    return math.prod(len(axis.log_mass) for axis in axes), math.prod(len(axis.logits.u) for axis in axes)


def _grids(pool: Pool) -> Iterator[Grid]:
    """Finer and finer ones, each once it has settled on the posterior, as far as the budget goes."""
    most_trials = max(float(np.sum(chunk.tables[-1], axis=0).max() + _of_components(chunk)) for chunk in pool.chunks)
    sharpest = 2 / math.sqrt(1 + most_trials)  # a trial has at most ¼ of information about a logit
    windows, fineness, spent = [Window() if varies else COMMON for varies in pool.varies], 1.0, 0
    outcomes = max(len(np.concatenate(chunk.tables)) for chunk in pool.chunks)
    for count in range(1, _MOST_GRIDS):
        blur = _FIRST_BLURS.get(count, 1)
        axes = [
            Axis(window, prior, sharpest * blur, fineness) for window, prior in zip(windows, pool.priors, strict=True)
        ]
        populations, points = _sizes(axes)
        spent += pool.size * (populations + points) + points * outcomes
        if spent > POOLING_BUDGET or max(populations, points * outcomes / 8) > MAX_POOLED_POINTS:
            return
        grid = Grid(pool, axes)
        before, windows = windows, grid.windows()
        if blur == 1 and all(map(Window.is_near, windows, before)):
            yield grid
            fineness *= _FINER
        elif count % _PATIENCE == 0:  # a coarse grid may swing between two windows
            fineness *= _FINER


def _of_components(chunk: Cells | Completions) -> float:
    return 0.0 if isinstance(chunk, Cells) else float(chunk.tables[0].sum(0).max(initial=0))


def refined(pool: Pool, goal: float) -> tuple[Grid, Grid, float]:
    """The finest grid that is needed or in reach, the one before it, and the error of its log evidence."""
    grids: list[Grid] = []
    error = math.inf
    with np.errstate(all="ignore"):
        for grid in _grids(pool):
            grids = [*grids[-2:], grid]
            changes = abs(np.diff([each.log_evidence for each in grids]))
            if len(changes):  # two may agree by chance, so the change before and the goal count too
                error = max(changes[-1], changes[0] * _CHANCE_SHARE, goal * _CHANCE_SHARE, _LEAST_ERROR)
            if error <= goal and (len(grids) > 2 or sum(pool.varies) > 2):
                break
    if len(grids) < 2:
        raise BeyondGridsError(
            f"{sum(pool.varies)} of {len(pool.varies)} weights vary over {pool.size:,} groups, which is past the reach "
            "of a grid: let fewer vary with --vary, or fix some"
        )
    return grids[-1], grids[-2], error
