"""One sweep of Metropolis-within-Gibbs over chains of rules, for several Markov chains at once.

A circuit is a row of slots, as BART's is of trees (Chipman, George & McCulloch 2010). Slot 0 is the background, and
any other is empty or holds a gate. A gate's first position holds a literal, and each later one a literal or nothing.
For each slot in turn, one position is drawn from its full conditional over all the literals, which one scan gives; then
the weight takes Metropolis steps. The terms are those of `kernels.rules`.
"""

from typing import NamedTuple

import numpy as np

from nlj.kernels.backend import Number, namespace, scan
from nlj.kernels.gates import Affine, Chance
from nlj.kernels.rules import Scan, gains, leverage, maps_after, own_gate

FILLED = 0.2
"""The prior chance that a gate has a literal in a position after its first."""


class Trials(NamedTuple):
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
        return len(self.on) // 2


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


def sweep(trials: Trials, slots: Slots, moves: Moves) -> tuple[Slots, Number]:
    """The next state, and `[chain, row]`: its chance of each row's outcome."""
    xp = namespace(slots.logits)
    agrees = (slots.generative[..., None] == trials.outcomes[None, None]).astype(trials.counts.dtype)
    acts = trials.on[slots.literals].all(1) * _weights(slots.logits)
    after = maps_after(own_gate(acts, agrees))[1]

    def update(before: Number, slot: tuple[Number, ...]) -> tuple[Number, tuple[Number, Number]]:
        literals, logits, agrees, keep, decided, *numbers = slot
        move, leverages = Moves(*numbers), leverage(before, Affine(keep, Chance(decided, None)), agrees)
        by_row = gains(leverages, _weights(logits), trials.counts[None])
        literals, on = _draw_literal(trials, literals, by_row, move)
        logits = _step_weights(trials, logits, leverages * on, (by_row * on).sum(1), move)
        return own_gate(on * _weights(logits), agrees)(Chance(before, None)).p, (literals, logits)

    start = xp.zeros_like(acts[0]) + ~trials.outcomes[None]
    chance, drawn = scan(update, start, (slots.literals, slots.logits, agrees, after.keep, after.decided.p, *moves))
    return slots._replace(literals=drawn[0], logits=drawn[1]), chance


def _weights(logits: Number) -> Number:
    return (1 / (1 + namespace(logits).exp(-logits)))[..., None]


def _draw_literal(trials: Trials, literals: Number, by_row: Number, move: Moves) -> tuple[Number, Number]:
    """The slot's literals with one drawn afresh, and the rows in which it is then on."""
    xp = namespace(by_row)
    is_drawn = np.arange(len(literals))[:, None] == move.position[None]
    others = xp.where(is_drawn, 0, literals)
    seed = trials.on[others].all(0)
    sums = trials.literals.sums(by_row * seed)
    is_first = move.position == 0
    # The alternative to a literal is nothing in a later position; and in the first, with no others, an empty slot.
    if_none = xp.where(others.any(0), -np.inf, move.log_empty)
    if_none = xp.where(is_first, if_none, sums[:, 0] + float(np.log((1 - FILLED) / FILLED)))
    logs = sums + trials.log_priors[None]
    highest = xp.maximum(logs.max(1), if_none)
    masses = xp.exp(logs - highest[:, None]).cumsum(1)
    drawn = (masses <= (move.uniform * (masses[:, -1] + xp.exp(if_none - highest)))[:, None]).sum(1)
    drawn = xp.where(drawn < len(trials.on), drawn, is_first * trials.never) * ~move.is_background
    return xp.where(is_drawn, drawn[None], literals), seed & trials.on[drawn]


def _step_weights(trials: Trials, logits: Number, leverages: Number, gain: Number, move: Moves) -> Number:
    """Random-walk Metropolis, from `logits` at which the gate has this `gain`."""
    xp, (a, b) = namespace(logits), trials.prior

    def log_prior(logits: Number) -> Number:
        return a * logits - (a + b) * xp.logaddexp(0, logits)

    height = gain + log_prior(logits)
    for step, log_uniform in zip(move.steps, move.log_uniforms, strict=True):
        trial = logits + step
        reached = gains(leverages, _weights(trial), trials.counts[None]).sum(1) + log_prior(trial)
        accepted = log_uniform < reached - height
        logits, height = xp.where(accepted, trial, logits), xp.where(accepted, reached, height)
    return logits
