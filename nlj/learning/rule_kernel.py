"""One sweep of Metropolis-within-Gibbs over chains of rules, for several Markov chains at once.

A circuit is a row of slots, as BART's is of trees (Chipman, George & McCulloch 2010). Slot 0 is the background, and
any other is empty or holds a gate. A gate's first position holds a literal, and each later one a literal or nothing.
For each slot in turn, one position is drawn from its full conditional over all the literals, which one scan gives; then
the weight takes Metropolis steps. The terms are those of `kernels.rules`.
"""

import math
from typing import NamedTuple

import numpy as np

from nlj.learning.gains import Scan, gains, leverage, no_gates, own_gate
from nlj.likelihood.gates import Affine, Chance
from nlj.util.backend import Number, either, namespace, scan

FILLED = 0.2
"""The prior chance that a gate has a literal in a position after its first."""


class DeviceRows(NamedTuple):
    literals: Scan
    on: Number
    """`[literal, row]`, Boolean."""
    log_priors: Number
    """`[literal]`, which sum to 1 but for the first pair's."""
    outcomes: Number
    counts: Number
    prior: Number
    """The shapes of each weight's Beta prior."""

    @property
    def never(self) -> int:
        """The literal that is never on."""
        return len(self.on) // 2

    def agree(self, generative: Number) -> Number:
        """`[chain, row]`: 1 where each chain's gate agrees with the row."""
        return (generative[:, None] == self.outcomes[None]).astype(self.counts.dtype)


class Slots(NamedTuple):
    literals: Number
    """`[slot, position, chain]`. Nothing is the literal that is always on. An empty slot starts with `never`."""
    logits: Number
    """`[slot, chain]`: the weights'."""
    generative: Number


class Moves(NamedTuple):
    """A sweep's random numbers, and its prior. Each is `[slot, …, chain]`."""

    position: Number
    """Which to draw afresh."""
    is_background: Number
    uniform: Number
    log_empty: Number
    """The odds of an empty slot against a gate of one literal, allowing for how often each proposes the other."""
    steps: Number
    """`[slot, step, chain]`, in the logit."""
    log_uniforms: Number


def sweep(trials: DeviceRows, slots: Slots, moves: Moves) -> tuple[Slots, Number]:
    """The next state, and `[chain, row]`: its chance of each row's outcome."""
    xp = namespace(slots.logits)

    def is_occupied(literals: Number) -> Number:
        """Whether any chain uses a slot. Where the data call for few gates, most are unused, and cost far less."""
        return (literals[0] != trials.never).any()

    def prepend(later: Affine, slot: Slots) -> tuple[Affine, Affine]:
        def with_gate() -> Affine:
            acts = trials.on[slot.literals].all(0) * _weights(slot.logits)
            return own_gate(acts, trials.agree(slot.generative)).then(later)

        return either(is_occupied(slot.literals), with_gate, lambda: later), later

    def update(before: Number, item: tuple[Slots, Affine, Moves]) -> tuple[Number, Slots]:
        slot, after, move = item
        agrees = trials.agree(slot.generative)
        leverages = leverage(before, after, agrees)
        by_row = gains(leverages, _weights(slot.logits), trials.counts[None])
        literals, on = _draw_literal(trials, slot.literals, by_row, move)

        def with_gate() -> tuple[Number, Number]:
            logits = _step_weights(trials, slot.logits, leverages * on, (by_row * on).sum(1), move)
            return own_gate(on * _weights(logits), agrees)(Chance(before, None)).p, logits

        chance, logits = either(is_occupied(literals), with_gate, lambda: (before, slot.logits))
        return chance, Slots(literals, logits, slot.generative)

    start = trials.agree(xp.zeros_like(slots.generative[0]))  # with no gate, the effect is absent
    _, afters = scan(prepend, no_gates(start), slots, reverse=True)
    chance, slots = scan(update, start, (slots, afters, moves))
    return slots, chance


def _weights(logits: Number) -> Number:
    return (1 / (1 + namespace(logits).exp(-logits)))[..., None]


def _draw_literal(trials: DeviceRows, literals: Number, by_row: Number, move: Moves) -> tuple[Number, Number]:
    """The slot's literals with one drawn afresh, and the rows in which it is then on."""
    xp = namespace(by_row)
    is_drawn = np.arange(len(literals))[:, None] == move.position[None]
    others = xp.where(is_drawn, 0, literals)
    seed = trials.on[others].all(0)
    sums = trials.literals.sums(by_row * seed)
    is_first = move.position == 0
    # The alternative to a literal is nothing in a later position; and in the first, with no others, an empty slot.
    if_empty = xp.where(others.any(0), -np.inf, move.log_empty)
    if_none = xp.where(is_first, if_empty, sums[:, 0] + math.log((1 - FILLED) / FILLED))
    logs = sums + trials.log_priors[None]
    highest = xp.maximum(logs.max(1), if_none)
    cumulative = xp.exp(logs - highest[:, None]).cumsum(1)
    level = move.uniform * (cumulative[:, -1] + xp.exp(if_none - highest))
    drawn = (cumulative <= level[:, None]).sum(1)
    drawn = xp.where(drawn < len(trials.on), drawn, xp.where(is_first, trials.never, 0))
    drawn = xp.where(move.is_background, 0, drawn)
    return xp.where(is_drawn, drawn[None], literals), seed & trials.on[drawn]


def _step_weights(trials: DeviceRows, logits: Number, leverages: Number, gain: Number, move: Moves) -> Number:
    """Random-walk Metropolis, from `logits` at which the gate has this `gain`."""
    xp, (a, b) = namespace(logits), trials.prior

    def log_prior(logits: Number) -> Number:
        return a * logits - (a + b) * xp.logaddexp(0, logits)

    height = gain + log_prior(logits)
    for step, log_uniform in zip(move.steps, move.log_uniforms, strict=True):
        trial = logits + step
        reached = gains(leverages, _weights(trial), trials.counts[None]).sum(1) + log_prior(trial)
        accepted = log_uniform < reached - height
        logits = xp.where(accepted, trial, logits)
        height = xp.where(accepted, reached, height)
    return logits
