"""EM for hidden causes on one data set: in which precision, in what blocks and where each kernel runs."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nlj.learning import hidden_kernel as hidden_causes
from nlj.learning.hidden_kernel import PSEUDO_COUNT, Ascent, EffectRows, Layer
from nlj.util import backend
from nlj.util.blocks import block_length, even_length, slices
from nlj.util.costs import EM_COMPILES, is_small
from nlj.util.progress import tracked

_BATCH = 128
"""Rows in a step of stepwise EM."""
_STEP_SIZES = np.r_[1.0, np.full(80, 0.5), 2 / np.arange(5, 45)]
"""Stepwise EM takes long steps whose noise shakes causes loose, then shorter ones that average it away."""
_USUAL_PASSES = 15
_EFFECTS_PER_EXPONENTIAL = 64
"""A row's products with a state cost as much as its exponential at so many effects."""
_CACHED_ENTRIES = 2**18
"""NumPy goes over a block several times, so it should stay in a core's own cache."""
_LEAST_BLOCK = 64
_SINGLE_PRECISION_CELLS = 2**23
"""Up to so many cells, rounding in float32 moves a log-likelihood by less than 1."""
_ROWS_FOR_A_WEIGHT = 8
_WEIGHTS_AT_ONCE = 40, 1000
"""The least and the most in one matrix of information."""
_WORK_IN_A_CALL = 2**27
"""About a second's, after which the host can be interrupted."""
_SPARSE_STATES, _SPARSE_BLOCKS, _SPARSE_PASSES = 64, 4, 2
"""With fewer of any of these, it does not pay to find out which states a block can do without."""
_PASSES_PER_CHOICE = 16
"""After so many, each block's states are chosen again."""
_NEGLIGIBLE_COUNT = 2e-4
"""A block does without a state in which none of its rows has this much of a count, times the tolerance."""


def _by_block(kernel: Callable[..., np.ndarray], layer: Layer, blocks: EffectRows, *arguments: float) -> np.ndarray:
    """A kernel's results for each block, in NumPy and on every core."""
    size = len(blocks.counts)

    def run(some: np.ndarray) -> np.ndarray:
        return backend.run(kernel, True, layer, blocks.select(some), *arguments)

    return backend.in_batches(run, size, math.ceil(size / backend.cores()), axis=0)


class Sample:
    """Distinct rows with their counts."""

    def __init__(self, rows: EffectRows) -> None:
        self.rows = rows
        self.size, self.effects = rows.on.shape
        self.total = rows.counts.sum()
        self._dtype = np.float32 if self.total * self.effects < _SINGLE_PRECISION_CELLS else np.float64

    def _work(self, layer: Layer, rows: int) -> float:
        """The work of one pass, in the units of `util.costs`."""
        return rows * 2**layer.causes * (1 + self.effects / _EFFECTS_PER_EXPONENTIAL) / 2

    def _on_host(self, layer: Layer, rows: int) -> bool:
        """Whether NumPy goes over so many rows. On a CPU, XLA's products are no quicker, and cannot skip states."""
        return is_small(self._work(layer, rows), EM_COMPILES, numpy_keeps_up=True)

    def _blocks(self, layer: Layer, on_host: bool) -> EffectRows:
        """The rows, in blocks of equal length. The last is filled out with rows whose count is 0."""
        room = _CACHED_ENTRIES if on_host else None
        length = even_length(self.size, block_length(max(2**layer.causes, self.effects), room, _LEAST_BLOCK))
        blocks = math.ceil(self.size / length)
        padding = [(0, blocks * length - self.size), (0, 0)]
        padded = self.rows if blocks * length == self.size else (np.pad(x, padding[: x.ndim]) for x in self.rows)
        return EffectRows(*(field.reshape(blocks, length, *field.shape[1:]) for field in padded))

    def slices(self) -> Iterator[EffectRows]:
        return map(self.rows.select, slices(self.size, block_length(self.effects)))

    def means(self) -> np.ndarray:
        """`[effect]`: the share of rows that have it."""
        present, seen = np.sum([[counts @ on, counts @ (on | off)] for on, off, counts in self.slices()], axis=0)
        return (present + PSEUDO_COUNT) / (seen + 2 * PSEUDO_COUNT)

    def grouped(self, layer: Layer) -> "Sample":
        """The same rows in the order of their likeliest states, so that a block needs few states of a like layer."""
        if not self._on_host(layer, self.size * _USUAL_PASSES):
            return self
        blocks = self._blocks(layer, on_host=True)
        if len(blocks.counts) == 1:
            return self
        likeliest = _by_block(hidden_causes.likeliest_states, layer, blocks)
        return Sample(self.rows.select(np.argsort(likeliest.ravel()[: self.size], kind="stable")))

    def em(
        self, layer: Layer, passes: int, tolerance: float, link_counts: np.ndarray | None = None, double: bool = False
    ) -> Ascent:
        """EM on all rows, until it gains less than `tolerance` a pass or has made so many.

        Args:
            link_counts: `[cause]`: the pseudo-count of events on its links, if not the usual one.
            double: whether to work in float64, however few the rows.
        """
        dtype = np.float64 if double else self._dtype
        extra_events = hidden_causes.extra_events(layer, link_counts).astype(dtype)
        on_host = self._on_host(layer, self.size * _USUAL_PASSES)
        blocks = self._blocks(layer, on_host)
        is_sparse = on_host and 2**layer.causes >= _SPARSE_STATES and len(blocks.counts) >= _SPARSE_BLOCKS
        at_once = _PASSES_PER_CHOICE if on_host else math.ceil(_WORK_IN_A_CALL / self._work(layer, self.size))
        state = Ascent.start(Layer(*(field.astype(dtype) for field in layer)))
        for made in range(0, passes, at_once):
            steps = min(at_once, passes - made)
            is_plausible = None
            if is_sparse and steps >= _SPARSE_PASSES:
                least = _NEGLIGIBLE_COUNT * tolerance
                is_plausible = _by_block(hidden_causes.plausible_states, state.trial, blocks, least)
            limits = np.float64(tolerance), np.int64(steps)
            state = backend.run(hidden_causes.ascend, on_host, state, blocks, is_plausible, extra_events, *limits)
            if state.done:
                break
        return state

    def stepwise_em(self, starts: Sequence[Layer], rng: np.random.Generator) -> list[Layer]:
        """Stepwise EM from starts of one size, all on the same random batches of rows."""
        places = rng.choice(self.size, (len(_STEP_SIZES), _BATCH), p=self.rows.counts / self.total)
        batches = self.rows.select(places)._replace(counts=np.full(places.shape, self.total / _BATCH))
        rates, weights = (np.array(field, np.float32) for field in zip(*starts, strict=True))
        on_host = self._on_host(starts[0], places.size * len(starts))

        def run(some: np.ndarray) -> Layer:
            layers = Layer(rates[some], weights[some])
            return backend.run(hidden_causes.stepwise_em, on_host, layers, batches, _STEP_SIZES)

        room = _CACHED_ENTRIES if on_host else None
        entries = max(_BATCH, self.effects) * 2 ** starts[0].causes
        together = even_length(len(starts), block_length(entries, room))
        return list(map(Layer, *backend.in_batches(run, len(starts), together, axis=0)))

    def log_likelihood(self, layer: Layer) -> tuple[float, float]:
        """The log-likelihood, with its standard error."""
        return float(self.em(layer, passes=1, tolerance=0, double=True).log_likelihood), 0.0

    def drawn_states(self, layer: Layer, draws: int, rng: np.random.Generator) -> np.ndarray:
        """`[row, draw]`: stratified draws from each row's posterior. Bit k is cause k."""
        on_host = self._on_host(layer, self.size)
        blocks = self._blocks(layer, on_host)
        offsets = rng.random(blocks.counts.shape)[:, None]
        uniforms = ((np.arange(draws)[:, None] + offsets) / draws).astype(layer.rates.dtype)
        drawn = backend.run(hidden_causes.draw_causes, on_host, layer, blocks, uniforms)
        return drawn.mT.reshape(-1, draws)[: self.size]

    def variances(self, layer: Layer) -> Layer:
        """The variance of each base rate and weight: the inverse of the information, pseudo-counts included.

        The rows can only measure a matrix well that is far smaller than their number. Many effects are therefore
        taken some at a time: the more there are, the surer each row's causes, and the less one tells of another.
        """
        effects, causes = np.nonzero(layer.weights.T)
        at_once = np.clip(self.total / _ROWS_FOR_A_WEIGHT, *_WEIGHTS_AT_ONCE)
        count = math.ceil(len(effects) / at_once)
        groups = [(causes[effects % count == group], effects[effects % count == group]) for group in range(count)]
        rates, weights = np.zeros_like(layer.rates), np.zeros_like(layer.weights)
        informations = tracked(self.informations(layer, groups), "Finding intervals", count)
        for places, information in zip(groups, informations, strict=True):
            values = np.r_[layer.rates, layer.weights[places]]
            of_prior = np.diag(PSEUDO_COUNT / values**2 + PSEUDO_COUNT / (1 - values) ** 2)
            of_rates, weights[places] = np.split(np.linalg.inv(information + of_prior).diagonal(), [layer.causes])
            rates = np.maximum(rates, of_rates)
        return Layer(rates, weights)

    def informations(self, layer: Layer, groups: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        """Fisher's, about the base rates and each group of `weights[causes, effects]`."""
        on_host = self._on_host(layer, self.size)
        blocks = self._blocks(layer, on_host)
        return (backend.run(hidden_causes.information, on_host, layer, blocks, *places) for places in groups)
