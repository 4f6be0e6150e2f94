"""EM for a layer of independent hidden causes above many noisy-OR effects, summing over all 2^K states of the causes.

With h₀ = 1 for the background, P(effect j absent | h) = Πₖ (1 − ωₖⱼ)^hₖ. The prior and the absent effects are then
linear in h, and a gap adds nothing, so the log-joint of a block of rows with every state is one matrix product.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from nlj.kernels.backend import Number, namespace, scan, total, while_loop

PSEUDO_COUNT = 0.5
"""Of events and of failures, for every weight: it stays off 0 and 1 by half a trial."""
_LEAST_LOG_SHARE = -50.0
"""Of a state beside a row's likeliest. Lower ones change no sum, and would make slow subnormal numbers."""
_REVIVAL = 1e-3
"""Stepwise EM keeps links above this, since it multiplies them: one that a batch sent to 0 could never return."""
_VANISHED = 1e-9
_INNER_STEPS = 4
_QUIET_STEPS = 3


class Layer(NamedTuple):
    rates: Number
    """`[cause]`: base rates."""
    weights: Number
    """`[1 + cause, effect]`: the backgrounds, then each cause's links. A weight of 0 is no link."""


class Rows(NamedTuple):
    on: Number
    """`[…, row, effect]`: whether it was seen present."""
    off: Number
    counts: Number
    """`[…, row]`"""


class Expected(NamedTuple):
    """Counts under the posterior of the causes."""

    on: Number
    """`[state, effect]`: rows in that state with the effect present."""
    seen: Number
    """`[1 + cause, effect]`: rows with the cause present and the effect observed."""
    present: Number
    """`[1 + cause]`: all rows, and those with each cause."""


def _dot(left: Number, right: Number) -> Number:
    xp = namespace(left, right)
    return left @ right if xp is np else xp.matmul(left, right, precision="highest")


class _States:
    """A layer, tabulated over the states of its causes."""

    def __init__(self, layer: Layer) -> None:
        xp, causes = namespace(*layer), len(layer.rates)
        bits = (2 * xp.arange(2**causes)[:, None] + 1) >> xp.arange(causes + 1)[None] & 1
        self.present = bits.astype(layer.weights.dtype)
        self.log_failures = xp.log1p(-layer.weights)
        self.chances = -xp.expm1(_dot(self.present, self.log_failures))
        log_absent = xp.log1p(-layer.rates)
        self.log_prior = xp.concatenate([log_absent.sum()[None], xp.log(layer.rates) - log_absent])
        self.table = xp.concatenate([xp.log(self.chances), self.present], axis=1)

    def posterior(self, rows: Rows) -> tuple[Number, Number, Number]:
        """`[row, state]` in proportion to the posterior; each row's sum of those; and its log-likelihood."""
        xp, dtype = namespace(self.table), self.table.dtype
        linear = self.log_prior[None] + _dot(rows.off.astype(dtype), self.log_failures.T)
        log_joint = _dot(xp.concatenate([rows.on.astype(dtype), linear], axis=1), self.table.T)
        largest = log_joint.max(1)
        shares = xp.exp(xp.maximum(log_joint - largest[:, None], _LEAST_LOG_SHARE))
        totals = shares.sum(1)
        return shares, totals, largest + xp.log(totals)

    def expect(self, rows: Rows) -> tuple[Expected, Number]:
        """The E step on one block of rows, and its log-likelihood."""
        shares, totals, log_likelihoods = self.posterior(rows)
        scale = (rows.counts.astype(shares.dtype) / totals)[:, None]
        present = _dot(shares, self.present) * scale
        seen = _dot(present.T, (rows.on | rows.off).astype(shares.dtype))
        expected = Expected(_dot(shares.T, rows.on * scale), seen, present.sum(0))
        return expected, (rows.counts * log_likelihoods.astype(rows.counts.dtype)).sum()


def _no_counts(layer: Layer) -> Expected:
    xp, weights = namespace(*layer), layer.weights
    by_state = xp.zeros((2 ** len(layer.rates), weights.shape[1]), weights.dtype)
    return Expected(by_state, xp.zeros_like(weights), xp.zeros_like(weights[:, 0]))


def draw_causes(layer: Layer, blocks: Rows, uniforms: Number) -> Number:
    """`[block, row, draw]`: states from each row's posterior, by `uniforms` of that shape. Bit k is cause k."""
    states = _States(layer)

    def draw(_: None, item: tuple[Rows, Number]) -> tuple[None, Number]:
        below = states.posterior(item[0])[0].cumsum(1)
        return None, (below[:, None, :-1] < (item[1] * below[:, -1:])[..., None]).sum(2)

    return scan(draw, None, (blocks, uniforms))[1]


def information(layer: Layer, blocks: Rows, causes: Number, effects: Number) -> Number:
    """Fisher's information about the base rates and then `weights[causes, effects]`: Σ score × scoreᵀ over the rows.

    A row's score is the posterior mean of what it would be if the causes were known (Fisher's identity).
    """
    xp, states = namespace(*layer), _States(layer)
    odds_against = states.present[:, causes] * (1 / states.chances[:, effects] - 1)

    def of_block(rows: Rows) -> Number:
        shares, totals, _ = states.posterior(rows)
        posterior = shares / totals[:, None]
        present = _dot(posterior, states.present)
        of_rates = (present[:, 1:] - layer.rates[None]) / (layer.rates * (1 - layer.rates))[None]
        of_weights = rows.on[:, effects] * _dot(posterior, odds_against) - rows.off[:, effects] * present[:, causes]
        scores = xp.concatenate([of_rates, of_weights / (1 - layer.weights[causes, effects])[None]], axis=1)
        return _dot(scores.T * rows.counts[None], scores)

    return total(of_block, blocks)


def _inside(chances: Number) -> Number:
    """Where rounding leaves logarithms finite."""
    xp = namespace(chances)
    return xp.clip(chances, _VANISHED**2, 1 - 2 * xp.finfo(chances.dtype).eps)


def maximise(layer: Layer, expected: Expected, extra_events: Number, steps: int) -> Layer:
    """The M step: a weight is the share of its chances on which it fired, which is itself found by `steps` of EM.

    `extra_events[1 + cause]` are pseudo-counts. A negative one, −c, is the prior ω⁻ᶜ (Figueiredo & Jain 2002). The
    posterior then has no mode above 0, and so the link goes, unless the estimate lies 2√c standard errors from 0.
    """
    xp = namespace(*layer)

    def step(weights: Number, _: Number) -> tuple[Number, None]:
        states = _States(layer._replace(weights=weights))
        fired = weights * _dot(states.present.T, expected.on / states.chances)
        events, failures = fired + extra_events[:, None], xp.maximum(expected.seen - fired, 0) + PSEUDO_COUNT
        return xp.where((weights > 0) & (events > 0), _inside(events / (events + failures)), 0), None

    rates = (expected.present[1:] + PSEUDO_COUNT) / (expected.present[0] + 2 * PSEUDO_COUNT)
    return Layer(_inside(rates), scan(step, layer.weights, xp.arange(steps))[0])


def stepwise_em(layer: Layer, batches: Rows, step_sizes: Number) -> Layer:
    """An M step after each batch of rows, on running means of the expected counts (Cappé & Moulines 2009).

    Each batch's counts sum to those of all the data.
    """
    xp = namespace(*layer)
    extra_events = xp.full_like(layer.weights[:, 0], PSEUDO_COUNT)

    def step(state: tuple[Layer, Expected], item: tuple[Rows, Number]) -> tuple[tuple[Layer, Expected], None]:
        (layer, means), (rows, size) = state, item
        expected, _ = _States(layer).expect(rows)
        means = Expected(*(mean + size * (new - mean) for mean, new in zip(means, expected, strict=True)))
        rates, weights = maximise(layer, means, extra_events, 1)
        return (Layer(rates, xp.concatenate([weights[:1], xp.maximum(weights[1:], _REVIVAL)])), means), None

    return scan(step, (layer, _no_counts(layer)), (batches, step_sizes.astype(layer.weights.dtype)))[0][0]


def stepwise_em_of_many(layers: Layer, batches: Rows, step_sizes: Number) -> Layer:
    """`stepwise_em` of the layers along a first axis, on JAX's arrays."""
    return jax.vmap(stepwise_em, (0, None, None))(layers, batches, step_sizes)


class Ascent(NamedTuple):
    """The state of accelerated EM."""

    trial: Layer
    """Where the next E step is taken."""
    layer: Layer
    """The M step from the best trial so far."""
    objective: Number
    log_likelihood: Number
    """Both at that trial: a lower bound for `layer`."""
    run: Number
    """Steps since the momentum was last dropped."""
    quiet: Number
    """Steps in a row that gained less than the tolerance."""

    @classmethod
    def start(cls, layer: Layer) -> "Ascent":
        return cls(layer, layer, np.float64(-np.inf), np.float64(-np.inf), np.int64(0), np.int64(0))

    @property
    def done(self) -> Number:
        return self.quiet >= _QUIET_STEPS


def _log_prior(layer: Layer, extra_events: Number) -> Number:
    xp, (rates, weights) = namespace(*layer), layer
    # A missing link adds nothing, and one that is about to vanish adds almost as little.
    events = extra_events[:, None] * xp.log1p(weights / _VANISHED)
    by_weight = events + PSEUDO_COUNT * xp.log1p(-weights)
    return by_weight.astype(float).sum() + PSEUDO_COUNT * xp.log(rates * (1 - rates)).sum()


def _extrapolate(old: Number, new: Number, momentum: Number) -> Number:
    """Past `new`, in log-odds, and by at most 1."""
    xp = namespace(new)
    change = (new * (1 - old) / xp.where(new > 0, old * (1 - new), 1)) ** momentum.astype(new.dtype)
    odds = new * xp.clip(change, 1 / math.e, math.e)
    return xp.where(new > 0, _inside(odds / (odds + (1 - new))), 0)


def ascend(state: Ascent, blocks: Rows, extra_events: Number, tolerance: Number, steps: Number) -> Ascent:
    """Up to so many steps of EM with Nesterov's momentum, which is dropped when it overshoots."""
    xp = namespace(*state.layer)

    def step(carry: tuple[Ascent, Number]) -> tuple[Ascent, Number]:
        state, taken = carry
        expected, log_likelihood = total(_States(state.trial).expect, blocks)
        objective = log_likelihood + _log_prior(state.trial, extra_events)
        layer, gain = maximise(state.trial, expected, extra_events, _INNER_STEPS), objective - state.objective
        momentum = state.run / (state.run + 3.0)
        trial = Layer(*(_extrapolate(old, new, momentum) for old, new in zip(state.layer, layer, strict=True)))
        onwards = Ascent(trial, layer, objective, log_likelihood, state.run + 1, (state.quiet + 1) * (gain < tolerance))
        back = state._replace(trial=state.layer, run=0 * state.run)
        overshot = (gain < 0) & (state.run > 1)
        return jax.tree.map(lambda a, b: xp.where(overshot, a, b), back, onwards), taken + 1

    return while_loop(lambda carry: ~carry[0].done & (carry[1] < steps), step, (state, 0 * steps))[0]
