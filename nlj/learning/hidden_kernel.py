"""EM for a layer of independent hidden causes above many noisy-OR effects, summing over the 2^K states of the causes.

With h₀ = 1 for the background, P(effect j absent | h) = Πₖ (1 − ωₖⱼ)^hₖ. The prior and the absent effects are then
linear in h, and a gap adds nothing, so the log-joint of a block of rows with every state is a few matrix products.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nlj.util.backend import Number, either, namespace, put, scan, total, while_loop
from nlj.util.operations import matmul

PSEUDO_COUNT = 0.5
"""Every weight has so many more events and failures, so it stays off 0 and 1 by half a trial."""
_LEAST_LOG_SHARE = -50.0
"""A state has at least this log share beside a row's likeliest. Less changes no sum, and makes slow subnormals."""
_REVIVAL = 1e-3
"""Stepwise EM keeps links above this, since it multiplies them: one that a batch sent to 0 could never return."""
_VANISHED = 1e-9
"""A link so weak counts as missing."""
_LEAST_M_STEPS, _MOST_M_STEPS, _ROWS_PER_M_STEP = 4, 32, 1000
"""An M step is itself iterative. Its cost does not grow with the rows, so with many it is worth taking further."""
_QUIET_STEPS = 3
"""One small gain may only mean that the momentum has turned."""


class Layer(NamedTuple):
    """Some kernels take several layers at once, along a first axis."""

    rates: Number
    """`[cause]`: base rates."""
    weights: Number
    """`[1 + cause, effect]`: the backgrounds, then each cause's links. A weight of 0 is no link."""

    @property
    def causes(self) -> int:
        return self.rates.shape[-1]

    @property
    def links(self) -> Number:
        """`[cause, effect]`"""
        return self.weights[..., 1:, :]


class EffectRows(NamedTuple):
    on: Number
    """`[…, row, effect]`: whether it was seen present."""
    off: Number
    """Whether it was seen absent."""
    counts: Number
    """`[…, row]`"""

    def select(self, places: Number) -> "EffectRows":
        return EffectRows(*(field[places] for field in self))


class Expected(NamedTuple):
    """Counts under the posterior of the causes."""

    on: Number
    """`[state, effect]`: rows in that state with the effect present."""
    off: Number
    """`[1 + cause, effect]`: rows with the cause present and the effect absent."""
    present: Number
    """`[1 + cause]`: all rows, and those with each cause."""


def _present(layer: Layer) -> Number:
    """`[state, 1 + cause]`: 1 for the background, and for cause k, bit k of the state."""
    xp = namespace(*layer)
    with_background = 2 * xp.arange(2**layer.causes) + 1
    bits = (with_background[:, None] >> xp.arange(layer.causes + 1)[None]) & 1
    return bits.astype(layer.weights.dtype)


def _chances(present: Number, weights: Number) -> Number:
    """`[state, effect]`: that the effect is present."""
    xp = namespace(weights)
    return -xp.expm1(matmul(present, xp.log1p(-weights)))


class _States(NamedTuple):
    """A layer, tabulated over some states of its causes."""

    present: Number
    log_chances: Number
    """`[state, effect]`"""
    log_failures: Number
    """`[1 + cause, effect]`"""
    log_prior: Number
    """`[1 + cause]`: of the state with no cause, and then what each cause adds."""

    @classmethod
    def of(cls, layer: Layer) -> "_States":
        xp, present = namespace(*layer), _present(layer)
        log_absent = xp.log1p(-layer.rates)
        log_prior = xp.concatenate([log_absent.sum(-1, keepdims=True), xp.log(layer.rates) - log_absent], axis=-1)
        return cls(present, xp.log(_chances(present, layer.weights)), xp.log1p(-layer.weights), log_prior)

    def log_shares(self, rows: EffectRows) -> tuple[Number, Number]:
        """`[state, row]`: the log-joint, less that of each row's likeliest state; and the latter."""
        dtype = self.present.dtype
        linear = self.log_prior[..., None] + matmul(self.log_failures, rows.off.astype(dtype, copy=False).mT)
        log_joint = matmul(self.log_chances, rows.on.astype(dtype, copy=False).mT)
        log_joint += matmul(self.present, linear)
        largest = log_joint.max(-2)
        log_joint -= largest[..., None, :]
        return log_joint, largest

    def posterior(self, rows: EffectRows) -> tuple[Number, Number]:
        """`[state, row]`: each row's count, shared out by its posterior; and the rows' log-likelihood."""
        xp = namespace(self.present)
        dtype = self.present.dtype
        log_shares, largest = self.log_shares(rows)
        shares = xp.exp(xp.maximum(log_shares, _LEAST_LOG_SHARE))
        totals = shares.sum(-2)
        counts = xp.broadcast_to(rows.counts, totals.shape)
        shares *= (counts.astype(dtype) / totals)[..., None, :]
        return shares, (counts * (largest + xp.log(totals)).astype(counts.dtype)).sum(-1)

    def expect(self, rows: EffectRows) -> tuple[Expected, Number]:
        """The E step on one block of rows, and its log-likelihood."""
        on, off = (flags.astype(self.present.dtype) for flags in (rows.on, rows.off))
        shares, log_likelihood = self.posterior(EffectRows(on, off, rows.counts))
        present = matmul(self.present.T, shares)
        return Expected(matmul(shares, on), matmul(present, off), present.sum(-1)), log_likelihood

    def expect_among(self, rows: EffectRows, is_plausible: Number) -> tuple[Expected, Number]:
        """As `expect`, but over only the states of this mask, if there is one: sparse EM (Neal & Hinton 1998)."""
        if is_plausible is None or is_plausible.all():
            return self.expect(rows)
        few = self._replace(present=self.present[is_plausible], log_chances=self.log_chances[is_plausible])
        expected, log_likelihood = few.expect(rows)
        return expected._replace(on=put(np.zeros_like(self.log_chances), is_plausible, expected.on)), log_likelihood


def likeliest_states(layer: Layer, blocks: EffectRows) -> Number:
    """`[block, row]`"""
    states = _States.of(layer)
    return scan(lambda _, rows: (None, states.log_shares(rows)[0].argmax(0)), None, blocks)[1]


def plausible_states(layer: Layer, blocks: EffectRows, least: Number) -> Number:
    """`[block, state]`: whether some row may have more than `least` of its count in the state."""
    xp = namespace(*layer)
    states = _States.of(layer)

    def of_block(_: None, rows: EffectRows) -> tuple[None, Number]:
        log_shares, _largest = states.log_shares(rows)
        floors = xp.minimum(xp.log(least / rows.counts), 0).astype(log_shares.dtype)  # the likeliest state stays
        return None, (log_shares >= floors[None]).any(1)

    return scan(of_block, None, blocks)[1]


def draw_causes(layer: Layer, blocks: EffectRows, uniforms: Number) -> Number:
    """`[block, draw, row]`: states from each row's posterior, by `uniforms` of that shape."""
    states = _States.of(layer)

    def draw(_: None, item: tuple[EffectRows, Number]) -> tuple[None, Number]:
        rows, own_uniforms = item
        cumulative = states.posterior(rows)[0].cumsum(0)
        levels = own_uniforms * cumulative[-1:]
        return None, (cumulative[:-1, None] < levels[None]).sum(0)

    return scan(draw, None, (blocks, uniforms))[1]


def information(layer: Layer, blocks: EffectRows, causes: Number, effects: Number) -> Number:
    """Fisher's information about the base rates and then `weights[causes, effects]`: Σ score × scoreᵀ over the rows.

    A row's score is the posterior mean of what it would be if the causes were known (Fisher's identity).
    """
    xp = namespace(*layer)
    states = _States.of(layer)
    odds_against = states.present[:, causes] * xp.expm1(-states.log_chances[:, effects])

    def of_block(rows: EffectRows) -> Number:
        posterior = states.posterior(rows._replace(counts=xp.ones_like(rows.counts)))[0].T
        present = matmul(posterior, states.present)
        of_rates = (present[:, 1:] - layer.rates[None]) / (layer.rates * (1 - layer.rates))[None]
        of_weights = rows.on[:, effects] * matmul(posterior, odds_against) - rows.off[:, effects] * present[:, causes]
        scores = xp.concatenate([of_rates, of_weights / (1 - layer.weights[causes, effects])[None]], axis=1)
        return matmul(scores.T * rows.counts[None], scores)

    return total(of_block, blocks)


def _inside(chances: Number) -> Number:
    """The chances, moved to where rounding leaves their logarithms finite."""
    xp = namespace(chances)
    return xp.minimum(xp.maximum(chances, _VANISHED**2), 1 - 2 * xp.finfo(chances.dtype).eps)


def _maximise(layer: Layer, expected: Expected, extra_events: Number, steps: int) -> Layer:
    """The M step: a weight is the share of its chances on which it fired, which is itself found by `steps` of EM.

    `extra_events[1 + cause]` are pseudo-counts. A negative one, −c, is the prior ω⁻ᶜ (Figueiredo & Jain 2002). The
    posterior then has no mode above 0, and so the link goes, unless the estimate lies 2√c standard errors from 0.
    """
    xp, present = namespace(*layer), _present(layer)
    trials = matmul(present.T, expected.on) + expected.off

    def step(weights: Number, _: Number) -> tuple[Number, None]:
        fired = weights * matmul(present.T, expected.on / _chances(present, weights))
        return shares_fired(weights, fired, trials, extra_events), None

    return Layer(base_rates(expected.present), scan(step, layer.weights, xp.arange(steps))[0])


def shares_fired(weights: Number, fired: Number, trials: Number, extra_events: Number) -> Number:
    """The next weights, from how often each is expected to have fired. A link that has gone stays so."""
    xp = namespace(weights)
    events = fired + extra_events[..., None]
    failures = xp.maximum(trials - fired, 0) + PSEUDO_COUNT
    return xp.where((weights > 0) & (events > 0), _inside(events / (events + failures)), 0)


def base_rates(present: Number) -> Number:
    """The causes' base rates, from `Expected.present`."""
    return _inside((present[..., 1:] + PSEUDO_COUNT) / (present[..., :1] + 2 * PSEUDO_COUNT))


def extra_events(layer: Layer, link_counts: np.ndarray | None) -> np.ndarray:
    """`[1 + cause]`: the pseudo-counts of events. The links have the usual one unless they are given others."""
    found = np.full(1 + layer.causes, PSEUDO_COUNT, layer.weights.dtype)
    found[1:] = PSEUDO_COUNT if link_counts is None else link_counts
    return found


def stepwise_em(layers: Layer, batches: EffectRows, step_sizes: Number) -> Layer:
    """An M step after each batch of rows, on running means of the expected counts (Cappé & Moulines 2009).

    There are several layers. Each batch's counts sum to those of all the data.
    """
    xp, weights = namespace(*layers), layers.weights
    extra_events = xp.full_like(weights[..., 0], PSEUDO_COUNT)
    least_weights = put(xp.full_like(weights, _REVIVAL), np.s_[:, 0], 0)

    def step(state: tuple[Layer, Expected], item: tuple[EffectRows, Number]) -> tuple[tuple[Layer, Expected], None]:
        (layers, means), (rows, size) = state, item
        expected, _ = _States.of(layers).expect(rows)
        means = Expected(*(mean + size * (new - mean) for mean, new in zip(means, expected, strict=True)))
        rates, weights = _maximise(layers, means, extra_events, steps=1)
        return (Layer(rates, xp.maximum(weights, least_weights)), means), None

    by_state = xp.zeros((len(weights), 2**layers.causes, weights.shape[2]), weights.dtype)
    no_counts = Expected(by_state, xp.zeros_like(weights), xp.zeros_like(extra_events))
    (layers, _), _ = scan(step, (layers, no_counts), (batches, step_sizes.astype(weights.dtype)))
    return layers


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
    """A point past `new`, in log-odds, and by at most 1."""
    xp = namespace(new)
    change = (new * (1 - old) / xp.where(new > 0, old * (1 - new), 1)) ** momentum.astype(new.dtype)
    odds = new * xp.clip(change, 1 / math.e, math.e)
    return xp.where(new > 0, _inside(odds / (odds + (1 - new))), 0)


def ascend(
    state: Ascent, blocks: EffectRows, is_plausible: Number, extra_events: Number, tolerance: Number, steps: Number
) -> Ascent:
    """Up to so many steps of EM over the listed states.

    Args:
        is_plausible: `[block, state]`: those to sum over, in NumPy; or None for all.
    """
    m_steps = min(max(blocks.counts.size // _ROWS_PER_M_STEP, _LEAST_M_STEPS), _MOST_M_STEPS)

    def one_pass(trial: Layer) -> tuple[Layer, Number]:
        states = _States.of(trial)
        expected, log_likelihood = total(lambda block: states.expect_among(*block), (blocks, is_plausible))
        return _maximise(trial, expected, extra_events, m_steps), log_likelihood

    return accelerate(one_pass, state, extra_events, tolerance, steps)


def accelerate(
    one_pass: Callable[[Layer], tuple[Layer, Number]],
    state: Ascent,
    extra_events: Number,
    tolerance: Number,
    steps: Number,
) -> Ascent:
    """EM with Nesterov's momentum, restarted when it overshoots (O'Donoghue & Candès 2015).

    `one_pass` gives the next layer, and the log-likelihood of the one that it takes.
    """
    xp = namespace(*state.layer)

    def step(carry: tuple[Ascent, Number]) -> tuple[Ascent, Number]:
        state, taken = carry
        layer, log_likelihood = one_pass(state.trial)
        objective = log_likelihood + _log_prior(state.trial, extra_events)
        gain = objective - state.objective
        momentum = state.run / (state.run + 3.0)  # Nesterov's k / (k + 3)
        trial = Layer(*(_extrapolate(old, new, momentum) for old, new in zip(state.layer, layer, strict=True)))
        quiet = (state.quiet + 1) * (gain < tolerance)
        onwards = Ascent(trial, layer, objective, log_likelihood, state.run + 1, quiet)
        restarted = state._replace(trial=state.layer, run=xp.zeros_like(state.run))
        overshot = (gain < 0) & (state.run > 1)
        return either(overshot, lambda: restarted, lambda: onwards), taken + 1

    def is_going(carry: tuple[Ascent, Number]) -> Number:
        state, taken = carry
        return ~state.done & (taken < steps)

    return while_loop(is_going, step, (state, xp.zeros_like(steps)))[0]
