"""Each weight's exact posterior, as the derivative of the log evidence in the masses of that weight's rule."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.integration.exact import distinct_rows
from nlj.integration.limits import TooCostlyError
from nlj.integration.plan import Axis, make_plan
from nlj.kernels.blocks import bucket
from nlj.kernels.elimination import Step, eliminate
from nlj.kernels.gates import states_of
from nlj.kernels.quadrature import Rule
from nlj.model.priors import Beta
from nlj.model.wiring import Wiring

MAX_WEIGHTS = 12
MAX_NODES = 2048
MAX_WORK = 2**26
"""A derivative keeps the whole grid, so this is lower than for the evidence alone."""


def base_of(prior: Beta) -> Beta:
    """What is left of a prior when whole powers of w and 1 − w are taken out: its shapes are in (0, 1]."""
    return Beta(prior.a - (math.ceil(prior.a) - 1), prior.b - (math.ceil(prior.b) - 1))


@dataclass(frozen=True)
class _Own:
    """A prior that equals no other weight's, so that steps are not merged and each weight keeps its own masses."""

    prior: Beta
    weight: int

    def rule(self, size: int) -> Rule:
        base = base_of(self.prior)
        p, q, log_mass = base.rule(size)
        log_mass = log_mass + (self.prior.a - base.a) * np.log(p) + (self.prior.b - base.b) * np.log(q)
        return Rule(p, q, log_mass - np.logaddexp.reduce(log_mass))


def marginals(wiring: Wiring, cells: Cells, prior: Beta) -> list[tuple[Rule, np.ndarray]]:
    """For each weight of one data set, a rule of `base_of(prior)` and the posterior masses at its nodes.

    The posterior is that base times a polynomial, which the masses determine: there are more nodes than its degree. On
    the prior's own nodes it could not be interpolated where data and a sharp prior disagree.
    """
    nodes = np.einsum("cf,c->f", cells.on, cells.trials[:, 0]) + math.ceil(prior.a) + math.ceil(prior.b)
    if (
        len(nodes) > MAX_WEIGHTS
        or nodes.max() > MAX_NODES
        or (cells.on @ np.log2(nodes)).max(initial=0) > np.log2(MAX_WORK)
    ):
        raise TooCostlyError("the posterior's grid would be too large")
    expressions = [wiring.expression(on) for on in cells.on]
    used = {state for expression in expressions if expression is not None for state in states_of(expression)}
    axes = [Axis(_Own(prior, weight), bucket(int(size), 4)) for weight, size in enumerate(nodes)]
    plan = make_plan(expressions, {weight: axes[weight] for weight in used})
    if sum(stage.work for stage in plan.stages) > MAX_WORK:
        raise TooCostlyError("the posterior's grid would be too large")
    events, trials = cells.events.astype(np.int32), cells.trials.astype(np.int32)
    rows, _ = distinct_rows(plan, events, trials - events)
    with jax.enable_x64(True):
        found = (
            _masses(
                tuple(stage.step for stage in plan.stages), [np.stack(a.prior.rule(a.size)) for a in plan.axes], rows
            )
            if used
            else []
        )
    masses = dict(zip(plan.axes, map(np.asarray, found), strict=True))
    return [(base_of(prior).rule(a.size), masses.get(a, np.exp(a.prior.rule(a.size).log_mass))) for a in axes]


@partial(jax.jit, static_argnums=0)
def _masses(steps: tuple[Step, ...], rules: list[Array], rows: list[Array]) -> list[Array]:
    def log_evidence(log_masses: list[Array]) -> Array:
        results = eliminate(
            steps, [rule.at[2].set(masses) for rule, masses in zip(rules, log_masses, strict=True)], rows
        )
        return jax.numpy.stack([result[0] for step, result in zip(steps, results, strict=True) if not step.kept]).sum()

    return jax.grad(log_evidence)([rule[2] for rule in rules])
