"""EM for more hidden causes than can be listed, by loopy belief propagation (Pearl 1988), in NumPy.

An absent effect factors into the causes, so only a row's **findings**, its present effects, send messages. With
c a cause's chance apart from a finding's own message, and Q₋ the chance that nothing else produces that finding, the
message is the likelihood ratio 1 + ω·Q₋ / (1 − Q₋). The log-likelihood that goes with the messages is Bethe's.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from nlj.learning import hidden_kernel
from nlj.learning.hidden_em import Sample
from nlj.learning.hidden_kernel import Ascent, EffectRows, Layer
from nlj.util.backend import in_host_threads
from nlj.util.blocks import block_length, slices

_BLOCK_ENTRIES = 2**17
"""Findings × causes at a time, which stay in a core's own cache."""
_DAMPING = 0.4
"""The share of its old logarithm that a message keeps."""
_SETTLING_STEPS = 6
"""Fresh messages take so many steps. Later, EM takes one for each of its own."""
_MOST_LOG_ODDS = 60
_RUNS, _PARTICLE_WORK = 2, 2**26
_LEAST_PARTICLES, _MOST_PARTICLES = 4, 64


class _Beliefs(NamedTuple):
    """What one step of propagation says of a block of rows."""

    present: np.ndarray
    """`[row, cause]`"""
    fired: np.ndarray
    """`[finding, 1 + cause]`: the chance that the background, or a cause's link, did."""
    log_likelihood: float


class _Block:
    """Some rows, with the messages of their findings."""

    def __init__(self, rows: EffectRows, causes: int) -> None:
        self.rows = rows
        self.row, self.effect = np.nonzero(rows.on)
        size, findings = len(self.row), np.arange(len(self.row))
        self._by_row = sparse.csr_array((np.ones(size, np.float32), (self.row, findings)), (len(rows.on), size))
        counts = rows.counts[self.row].astype(np.float32)
        self._by_effect = sparse.csr_array((counts, (self.effect, findings)), (rows.on.shape[1], size))
        self.log_messages = np.zeros((size, causes), np.float32)

    def without_findings(self, layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        """Given its absent effects: each row's log-odds `[row, cause]`, and its log-probability with no cause."""
        logs = self.rows.off.astype(layer.weights.dtype) @ np.log1p(-layer.weights).T
        log_absent = np.log1p(-layer.rates)
        return logs[:, 1:] + (np.log(layer.rates) - log_absent)[None], logs[:, 0] + log_absent.sum()

    def propagate(self, layer: Layer, steps: int) -> _Beliefs:
        before, log_none = self.without_findings(layer)
        background, links = layer.weights[0, self.effect], layer.links.T.copy()[self.effect]
        for _ in range(steps):
            log_odds = before + self._by_row @ self.log_messages
            apart = np.exp(self.log_messages - log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)[self.row])
            chances = 1 / (1 + apart)
            fires = chances * links
            idle = (1 - background) * np.prod(1 - fires, axis=1)
            others_idle = idle[:, None] / (1 - fires)
            ratios = links * others_idle / np.maximum(1 - others_idle, background[:, None])
            self.log_messages += (1 - _DAMPING) * (np.log(1 + ratios) - self.log_messages)
        produced = np.maximum(1 - idle, background)
        # A finding's term takes out the message that `log_odds` had from it.
        absent = expit(-log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
        of_findings = np.log(produced) - np.log(apart * chances / absent[self.row]).sum(1)
        of_rows = log_none + np.logaddexp(0, log_odds).sum(1) + self._by_row @ of_findings
        fired = np.c_[background, fires] / produced[:, None]
        return _Beliefs(expit(log_odds), fired, float(self.rows.counts @ of_rows))

    def expected(self, layer: Layer, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Each weight's events and trials, `[1 + cause, effect]`; the rows with each cause; and their likelihood."""
        present, fired, log_likelihood = self.propagate(layer, steps)
        counts = (self.rows.counts[:, None] * np.c_[np.ones(len(present)), present]).astype(np.float32)
        trials = counts.T @ (self.rows.on | self.rows.off).astype(np.float32)
        return (self._by_effect @ fired).T, trials, counts.sum(0), log_likelihood


class Propagated(Sample):
    """A sample on which a layer may have any number of causes."""

    def _blocks_for(self, layer: Layer, entries: int = _BLOCK_ENTRIES) -> list[_Block]:
        each = (1 + self.rows.on.sum() / self.size) * (1 + layer.causes)
        return [_Block(self.rows.select(some), layer.causes) for some in slices(self.size, block_length(each, entries))]

    def grouped(self, layer: Layer) -> "Propagated":
        return self

    def em(
        self, layer: Layer, passes: int, tolerance: float, link_counts: np.ndarray | None = None, double: bool = False
    ) -> Ascent:
        layer = _in_float32(layer)
        extra_events, blocks = hidden_kernel.extra_events(layer, link_counts), self._blocks_for(layer)
        steps = iter([_SETTLING_STEPS])

        def one_pass(trial: Layer) -> tuple[Layer, np.ndarray]:
            of_blocks = in_host_threads(partial(_Block.expected, layer=trial, steps=next(steps, 1)), blocks)
            fired, trials, present, log_likelihood = (np.sum(field, axis=0) for field in zip(*of_blocks, strict=True))
            weights = hidden_kernel.shares_fired(trial.weights, fired, trials, extra_events)
            return Layer(hidden_kernel.base_rates(present), weights), log_likelihood

        with np.errstate(all="ignore"):
            limits = np.float64(tolerance), np.int64(passes)
            return hidden_kernel.accelerate(one_pass, Ascent.start(layer), extra_events, *limits)

    def _settled(self, layer: Layer) -> Iterator[tuple[_Block, _Beliefs]]:
        blocks = self._blocks_for(layer := _in_float32(layer))
        return zip(blocks, in_host_threads(lambda own: own.propagate(layer, 2 * _SETTLING_STEPS), blocks), strict=True)

    def losses(self, layer: Layer) -> np.ndarray:
        """`[cause]`: what the log-likelihood would lose if it were never present, and nothing else changed."""
        logs = sum(
            own.rows.counts @ np.log1p(-present.clip(max=1 - 1e-7)) for own, (present, _, _) in self._settled(layer)
        )
        return self.total * np.log1p(-layer.rates) - logs

    def informations(self, layer: Layer, groups: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[np.ndarray]:
        settled = list(self._settled(layer))
        for causes, effects in groups:
            weights, total = layer.weights[causes, effects][None], 0
            for own, (present, fired, _) in settled:
                finding = np.full(own.rows.on.shape, -1)
                finding[own.row, own.effect] = np.arange(len(own.row))
                events = np.vstack([fired, 0 * layer.weights[:, 0]])[finding[:, effects], causes[None]]
                trials = np.c_[np.ones(len(present)), present][:, causes] * (own.rows.on | own.rows.off)[:, effects]
                of_rates = (present - layer.rates[None]) / (layer.rates * (1 - layer.rates))[None]
                scores = np.c_[of_rates, (events - trials * weights) / (weights * (1 - weights))]
                total += (scores.T * own.rows.counts[None]) @ scores
            yield np.asarray(total)

    def log_likelihood(self, layer: Layer) -> tuple[float, float]:
        """By particles, since Bethe's has no error. A logarithm is low by about half its variance, which is added."""
        layer = _in_float32(layer)
        work = (1 + self.rows.on.sum()) * layer.causes * _RUNS
        particles = int(np.clip(_PARTICLE_WORK / work, _LEAST_PARTICLES, _MOST_PARTICLES))
        blocks = self._blocks_for(layer, 8 * _BLOCK_ENTRIES // particles)
        runs = np.hstack(
            in_host_threads(lambda seed: _filtered(seed, blocks[seed], layer, particles), range(len(blocks)))
        )
        pooled = np.logaddexp(*runs) - np.log(_RUNS)
        bias = self.rows.counts @ (pooled - runs.mean(0))
        spread = np.sqrt(self.rows.counts**2 @ (runs[0] - runs[1]) ** 2) / _RUNS
        return float(self.rows.counts @ pooled + bias), float(np.hypot(spread, bias))


def _in_float32(layer: Layer) -> Layer:
    return Layer(*(field.astype(np.float32) for field in layer))


def _filtered(seed: int, block: _Block, layer: Layer, particles: int) -> np.ndarray:
    """`[run, row]`: logarithms of unbiased estimates of the rows' probabilities, by filtering over the findings.

    A particle draws only which link was the first to produce each. Given that, the causes are still independent. Until
    a finding's turn, its message stands in for it.
    """
    rng = np.random.default_rng(seed)
    block.propagate(layer, _SETTLING_STEPS)
    layer = Layer(*(field.astype(float) for field in layer))
    messages = np.exp(block.log_messages.astype(float))
    log_odds, log_none = block.without_findings(layer)
    np.add.at(log_odds, block.row, np.log(messages))
    logs = np.tile(log_none + np.logaddexp(0, log_odds).sum(1), (_RUNS, 1))
    against = np.tile(np.exp(-log_odds.clip(-700, 700))[None, :, None], (_RUNS, 1, particles, 1))
    turn = np.arange(len(block.row)) - block.row.searchsorted(block.row)
    for findings in (np.flatnonzero(turn == own) for own in range(turn.max(initial=-1) + 1)):
        rows, weights = block.row[findings], layer.weights.T[block.effect[findings]][None, :, None]
        background, links, message = weights[..., :1], weights[..., 1:], messages[findings][None, :, None]
        before = against[:, rows]
        own = before * message
        produced = 1 - (1 - background) * np.cumprod(1 - links / (1 + own), axis=-1)
        sums = (produced[..., -1] * np.prod((1 + own) / ((1 + before) * message), axis=-1)).cumsum(-1)
        logs[:, rows] += np.log(sums[..., -1] / particles)
        points = (np.arange(particles)[None, None] + rng.random((_RUNS, len(rows), 1))) / particles * sums[..., -1:]
        source = (*np.indices(points.shape, sparse=True)[:2], (points[..., None] >= sums[..., None, :-1]).sum(-1))
        own, produced = own[source], produced[source]
        point = rng.random(produced[..., -1:].shape) * produced[..., -1:]
        is_tried = np.concatenate([point >= background, point >= produced[..., :-1]], axis=-1)
        against[:, rows] = np.where(is_tried, own / (1 - links) * (point >= produced), own)
    return logs
