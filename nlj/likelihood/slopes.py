"""The derivatives of a log-likelihood in a circuit's weights, by the chain rule through its states."""

from typing import NamedTuple

import numpy as np

from nlj.likelihood.circuits import Layout, Weights, chain_slopes, diagram_slopes, states_of
from nlj.likelihood.features import gram
from nlj.likelihood.gates import Chance, log_likelihood, times_log
from nlj.likelihood.protocol import Derivatives
from nlj.util.backend import Number, namespace
from nlj.util.operations import matmul


def least_chance(like: Number) -> float:
    """The floor under a chance that is divided by. It leaves room for a count over its square."""
    return np.finfo(like.dtype).tiny ** 0.4


class Slopes(NamedTuple):
    """The effect's chance in each cell, with its derivatives in the states. `in_weights` then undoes their units."""

    layout: Layout
    on: Number
    chance: Chance
    by_state: Number
    crossed: Number
    """The second derivatives, or None for a chain."""

    @classmethod
    def of(cls, layout: Layout, on: Number, weights: Weights, polarities: Number, second: bool) -> "Slopes":
        states = states_of(layout, on, weights)
        if layout.diagram is None:
            return cls(layout, on, *chain_slopes(layout.generative(polarities), states), None)
        return cls(layout, on, *diagram_slopes(layout.diagram, states, polarities, second))

    def by_feature(self) -> Number:
        return _spread(self.layout, self.on, self.by_state)

    def of_counts(self, events: Number, misses: Number, second: bool, even: bool) -> Derivatives:
        p, q = (namespace(x).maximum(x, least_chance(x)) for x in self.chance)
        if even:
            misses = 0 * events if misses is None else misses
            residual, stiffness = 0 * p, 0 * p + (events + misses > 0)
        else:
            residual, stiffness = events / p - misses / q, events / p / p + misses / q / q
        return self.chain_rule(residual, stiffness, second)._replace(
            value=log_likelihood_of_cells(self.chance, events, misses)
        )

    def chain_rule(self, residual: Number, stiffness: Number, second: bool) -> Derivatives:
        """The derivatives of a function whose first in each cell's p is `residual`, and second −`stiffness`."""
        layout, on, _, slopes, crossed = self
        residual = residual[None]
        stiffness = stiffness[None]
        gradient, information = (_sum_by_state(layout, on, x) for x in (residual * slopes, stiffness * slopes**2))
        found = Derivatives(0.0, gradient, information)
        if not second:
            return found
        if crossed is None:
            upper = gram(self.by_feature(), _spread(layout, on, stiffness * slopes + residual))
        else:
            pairs = stiffness[None] * slopes[None] * slopes[:, None] - residual[None] * crossed
            columns = []
            for features, states, is_run in layout.parts():
                left = _spread(layout, on[:, None], pairs[:, states])
                columns.append(gram(left[:, 0], on[features]) if is_run else (left * on[None, features]).sum(2))
            upper = namespace(slopes).concatenate(columns, axis=1)
        return with_curvature(found, upper)


def with_curvature(found: Derivatives, upper: Number) -> Derivatives:
    """The derivatives, with a curvature from its upper triangle. p is linear in each weight: the diagonal is known."""
    xp = namespace(upper)
    row = np.arange(len(upper))[:, None, None]
    column = np.arange(len(upper))[None, :, None]
    mirrored = xp.where(row < column, upper, upper.swapaxes(0, 1))
    return found._replace(curvature=xp.where(row == column, found.information[None], mirrored))


def in_weights(found: Derivatives, slope: Number) -> Derivatives:
    """`slope[feature, problem]` is dθ/dw."""
    curvature = None if found.curvature is None else found.curvature * slope[None] * slope[:, None]
    return Derivatives(found.value, found.gradient * slope, found.information * slope**2, curvature)


def _spread(layout: Layout, on: Number, by_state: Number) -> Number:
    """Each feature's state's value, where the feature is on."""
    parts = [on[features] * by_state[states] for features, states, _ in layout.parts()]
    return parts[0] if len(parts) == 1 else namespace(by_state).concatenate(parts)


def _sum_by_state(layout: Layout, on: Number, by_state: Number) -> Number:
    """`_spread`, summed over the cells."""
    parts = [
        matmul(on[features, :, 0], by_state[states.start]) if is_run else (on[features] * by_state[states]).sum(1)
        for features, states, is_run in layout.parts()
    ]
    return parts[0] if len(parts) == 1 else namespace(by_state).concatenate(parts)


def log_likelihood_of_cells(chance: Chance, events: Number, misses: Number) -> Number:
    """Summed over the cells. The larger chance may have rounded to 1, so the smaller one corrects its logarithm."""
    xp, (p, q) = namespace(chance.p), chance
    rounding = (1 - xp.maximum(p, q)) - xp.minimum(p, q)
    if misses is None:
        return (times_log(events, p) + events * (p > q) * rounding).sum(0)
    return (log_likelihood(chance, events, misses) + xp.where(p > q, events, misses) * rounding).sum(0)
