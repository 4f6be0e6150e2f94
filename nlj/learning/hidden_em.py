"""EM for hidden causes on one data set: in which precision, in what blocks and where each kernel runs."""

import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from nlj.kernels import backend, hidden_causes
from nlj.kernels.hidden_causes import PSEUDO_COUNT, Ascent, Layer, Rows
from nlj.progress import tracked

_BATCH = 128
_STEP_SIZES = np.r_[1.0, np.full(80, 0.5), 2 / np.arange(5, 45)]
"""Of stepwise EM: long steps whose noise shakes causes loose, then shorter ones that average it away."""
_USUAL_PASSES = 15
_COMPILES = 8
"""These kernels are matrix products, at which NumPy is nearly as quick as XLA on a CPU: a compile pays off late."""
_CACHED_ENTRIES = 2**17
"""NumPy goes over a block several times, so it should stay in a core's own cache."""
_LEAST_BLOCK = 64
_SINGLE_PRECISION_CELLS = 2**23
"""Up to so many cells, rounding in float32 moves a log-likelihood by less than 1."""
_DRAWS = 4
_RARE_EFFECT = 0.05
"""A deviation from a smaller chance counts for no more than one from this, or a single row could outweigh the rest."""
_ROWS_FOR_A_WEIGHT = 8
_WEIGHTS_AT_ONCE = 40, 1000
_WORK_IN_A_CALL = 2**27
"""About a second's, after which the host can be interrupted."""


class Sample:
    """Distinct rows with their counts."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.size, self.effects = rows.on.shape
        self.total = rows.counts.sum()
        self._dtype = np.float32 if self.total * self.effects < _SINGLE_PRECISION_CELLS else np.float64

    def _work(self, layer: Layer, rows: int) -> float:
        """Each row and state takes an exponential, and products that cost as much at 64 effects."""
        return rows * 2 ** len(layer.rates) * (1 + self.effects / 64) / 2

    def _blocks(self, layer: Layer, small: bool) -> Rows:
        entries = _CACHED_ENTRIES if small else backend.block_entries()
        blocks = math.ceil(self.size / max(_LEAST_BLOCK, entries // max(2 ** len(layer.rates), self.effects)))
        length = math.ceil(self.size / blocks)
        padding = [(0, blocks * length - self.size), (0, 0)]
        return Rows(*(np.pad(x, padding[: x.ndim]).reshape(blocks, length, *x.shape[1:]) for x in self.rows))

    def _slices(self) -> Iterator[Rows]:
        length = backend.block_entries() // self.effects
        return (Rows(*(x[start : start + length] for x in self.rows)) for start in range(0, self.size, length))

    def em(
        self, layer: Layer, passes: int, tolerance: float, link_counts: np.ndarray | None = None, double: bool = False
    ) -> Ascent:
        """EM on all rows, until it gains less than `tolerance` a pass or has made so many.

        Args:
            link_counts: `[cause]`: the pseudo-count of events on its links, if not the usual one.
            double: whether to work in float64, however few the rows.
        """
        dtype, work = np.float64 if double else self._dtype, self._work(layer, self.size)
        extra_events = np.full(len(layer.weights), PSEUDO_COUNT, dtype)
        if link_counts is not None:
            extra_events[1:] = link_counts
        small = backend.is_small(work * _USUAL_PASSES, _COMPILES)
        state = Ascent.start(Layer(*(x.astype(dtype) for x in layer)))
        blocks, at_once = self._blocks(layer, small), math.ceil(_WORK_IN_A_CALL / work)
        for made in range(0, passes, at_once):
            limits = np.float64(tolerance), np.int64(min(at_once, passes - made))
            state = backend.run(hidden_causes.ascend, small, state, blocks, extra_events, *limits)
            if state.done:
                break
        return state

    def stepwise_em(self, starts: Sequence[Layer], rng: np.random.Generator) -> list[Layer]:
        """Stepwise EM from starts of one size, all on the same random batches of rows."""
        places = rng.choice(self.size, (len(_STEP_SIZES), _BATCH), p=self.rows.counts / self.total)
        batches = Rows(self.rows.on[places], self.rows.off[places], np.full(places.shape, self.total / _BATCH))
        starts = [Layer(*(x.astype(np.float32) for x in start)) for start in starts]
        if backend.is_small(self._work(starts[0], places.size) * len(starts), _COMPILES):
            return backend.in_threads(
                lambda x: backend.run(hidden_causes.stepwise_em, True, x, batches, _STEP_SIZES), starts
            )

        def run(numbers: np.ndarray) -> Layer:
            layers = jax.tree.map(lambda *x: np.stack(x), *(starts[number] for number in numbers))
            return backend.run(hidden_causes.stepwise_em_of_many, False, layers, batches, _STEP_SIZES)

        entries = max(_BATCH, self.effects) * 2 ** len(starts[0].rates)
        at_once = 1 if backend.on_cpu() else np.clip(backend.block_entries() // entries, 1, len(starts))
        return list(map(Layer, *backend.in_batches(run, len(starts), at_once, axis=0)))

    def log_likelihood(self, layer: Layer) -> float:
        return float(self.em(layer, 1, 0, double=True).log_likelihood)

    def variances(self, layer: Layer) -> Layer:
        """Of each base rate and weight, from the inverse of the information, with that of the pseudo-counts added.

        The rows can only measure a matrix well that is far smaller than their number. Many effects are therefore
        taken some at a time: the more there are, the surer each row's causes, and the less one tells of another.
        """
        effects, causes = np.nonzero(layer.weights.T)
        size = np.clip(self.total / _ROWS_FOR_A_WEIGHT, *_WEIGHTS_AT_ONCE)
        groups = math.ceil(len(effects) / size)
        rates, weights = np.zeros_like(layer.rates), np.zeros_like(layer.weights)
        small = backend.is_small(self._work(layer, self.size), _COMPILES)
        blocks = self._blocks(layer, small)
        for group in tracked(range(groups), "Finding intervals"):
            places = causes[effects % groups == group], effects[effects % groups == group]
            values = np.r_[layer.rates, layer.weights[places]]
            information = backend.run(hidden_causes.information, small, layer, blocks, *places)
            information = information + np.diag(PSEUDO_COUNT / values**2 + PSEUDO_COUNT / (1 - values) ** 2)
            of_rates, weights[places] = np.split(np.linalg.inv(information).diagonal(), [len(rates)])
            rates = np.maximum(rates, of_rates)
        return Layer(rates, weights)

    def means(self) -> np.ndarray:
        present, seen = np.sum([[counts @ on, counts @ (on | off)] for on, off, counts in self._slices()], axis=0)
        return (present + PSEUDO_COUNT) / (seen + 2 * PSEUDO_COUNT)

    def residuals(self, layer: Layer) -> np.ndarray:
        """`[effect, effect]`: each pair's covariance less the layer's, in standard errors of independent effects."""
        absent, both_absent = np.ones(self.effects), np.ones((self.effects, self.effects))
        for rate, failures in zip(np.r_[1, layer.rates], 1 - layer.weights.astype(float), strict=True):
            absent *= 1 - rate + rate * failures
            both_absent *= 1 - rate + rate * np.outer(failures, failures)
        products, pairs = np.zeros((2, self.effects, self.effects))
        for on, off, counts in self._slices():
            seen = np.sqrt(counts)[:, None] * (on | off)
            deviations = seen * (off - absent)
            products += deviations.T @ deviations
            pairs += seen.T @ seen
        excess = products - pairs * (both_absent - np.outer(absent, absent))
        np.fill_diagonal(excess, 0)
        variances = absent * (1 - absent)
        return excess / np.sqrt(1 + pairs * np.outer(variances, variances))

    def residuals_within(self, layer: Layer, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """For each cause, `[effect, effect]`: the covariances among the rows that have it, in standard errors.

        Given causes drawn from their posterior, the effects are independent if the layer is right. Where one cause
        stands for two, they are not.
        """
        small = backend.is_small(self._work(layer, self.size), _COMPILES)
        blocks = self._blocks(layer, small)
        uniforms = (np.arange(_DRAWS) + rng.random((*blocks.counts.shape, 1))).astype(layer.rates.dtype) / _DRAWS
        drawn = backend.run(hidden_causes.draw_causes, small, layer, blocks, uniforms).reshape(-1, _DRAWS)[: self.size]
        bits, log_failures = 1 << np.arange(len(layer.rates)), np.log1p(-layer.weights)
        for bit in bits:
            products, variances = np.zeros((2, self.effects, self.effects))
            rows, draws = np.nonzero(drawn & bit)
            for part in np.array_split(np.arange(len(rows)), 1 + len(rows) * self.effects // backend.block_entries()):
                on, off, counts = (x[rows[part]] for x in self.rows)
                present = (drawn[rows[part], draws[part], None] & bits > 0).astype(log_failures.dtype)
                chances, shares = -np.expm1(log_failures[0] + present @ log_failures[1:]), counts[:, None] / _DRAWS
                scale = (on | off) / (chances + _RARE_EFFECT)
                deviations, spreads = scale * (on - chances), scale**2 * chances * (1 - chances)
                products += deviations.T @ (shares * deviations).astype(deviations.dtype)
                variances += spreads.T @ (shares * spreads).astype(spreads.dtype)
            np.fill_diagonal(products, 0)
            yield products / np.sqrt(1 / _RARE_EFFECT + variances)
