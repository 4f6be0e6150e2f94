"""Exact evidence of counts that stay on the device, when every data set has the same trials.

A step with few possible outcomes is worked out for all of them once. A data set then costs a few look-ups, and the sums
that are left.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cells import Cells
from nlj.integration import exact
from nlj.integration.limits import TooCostlyError
from nlj.integration.plan import Axis, Plan
from nlj.kernels.blocks import Leaf, block_entries
from nlj.kernels.compiling import COMPILE_WORK, MOST_ENTRIES
from nlj.kernels.elimination import Rows, eliminate, eliminate_compiled
from nlj.kernels.gates import Expression, with_true_zeros
from nlj.model.named_priors import Component
from nlj.model.wiring import TRUE

_MAX_TABLE = 2**22
_MAX_WORK = 2**17
"""For one data set, its share of the tables included. Past this, windows are quicker."""
_MAX_NODES = 1100


class _Outcomes(NamedTuple):
    """How a step's outcomes are numbered: in mixed radix, over its cells' events and then its inputs' outcomes."""

    radices: np.ndarray
    """`[field, instance]`"""
    first: np.ndarray
    """`[instance]`: its first row in the step's table; and, last, the number of rows."""


class Constants(NamedTuple):
    rules: list[Leaf]
    tables: list[Leaf]


@dataclass(frozen=True)
class _Product:
    log_share: float
    plan: Plan
    expressions: tuple[Expression | None, ...]
    trials: np.ndarray
    outcomes: list[_Outcomes | None]

    @classmethod
    def of(cls, part: Component, cells: Cells, data_sets: int) -> "_Product":
        nodes, trials = exact.nodes_needed(part.priors, exact.trials_on(cells)[:, 0]), cells.trials[:, 0].astype(int)
        exact.check_grid(part.wiring, cells, nodes)
        expressions = exact.expressions_of(part.wiring, cells)
        plan = exact.plan_for(expressions, tuple(map(Axis, part.priors, nodes.astype(int).tolist())))
        outcomes: list[_Outcomes | None] = []
        work = 0.0
        for stage in plan.stages:
            sources = [outcomes[source.step] for source in stage.step.inputs]
            sizes = [
                np.diff(source.first)[copies] for source, copies in zip(sources, stage.inputs, strict=True) if source
            ]
            radices = np.concatenate([trials[stage.cells] + 1, *sizes])
            rows = np.exp(np.log(radices).sum(0).clip(max=100)).sum()
            worthwhile = rows <= stage.instances * data_sets and rows * stage.kept_points <= _MAX_TABLE
            tabulated = all(sources) and worthwhile
            outcomes.append(_Outcomes(radices, np.r_[0, radices.prod(0).cumsum()]) if tabulated else None)
            work += stage.work * (rows / data_sets if tabulated else stage.instances)
        if work > _MAX_WORK or nodes.max() > _MAX_NODES:
            raise TooCostlyError("a grid for each data set would be slow")
        return cls(part.log_share, plan, expressions, trials, outcomes)

    @property
    def entries(self) -> int:
        """What one data set holds at once."""
        pairs = zip(self.plan.stages, self.outcomes, strict=True)
        return sum(stage.instances * (4 if outcomes else stage.points) for stage, outcomes in pairs)

    def constants(self) -> Constants:
        rules = [np.stack(axis.prior.rule(axis.size)) for axis in self.plan.axes]
        tables: list[Leaf] = [None] * len(self.outcomes)
        for number, (stage, outcomes) in enumerate(zip(self.plan.stages, self.outcomes, strict=True)):
            if outcomes is None:
                continue
            instance = np.repeat(np.arange(stage.instances), np.diff(outcomes.first))
            digits = np.hstack([np.indices(radices).reshape(len(radices), -1) for radices in outcomes.radices.T])
            events, firsts = digits[: len(stage.cells)], self._firsts(number)[:, instance]
            fields = events, self.trials[stage.cells][:, instance] - events, digits[len(stage.cells) :] + firsts
            parts, together = [], min(len(instance), max(1, block_entries() // stage.points))
            on_host = len(instance) * stage.work <= COMPILE_WORK and stage.points <= MOST_ENTRIES
            for start in range(0, len(instance), together):
                rows: list[Rows | None] = [None] * len(tables)
                rows[number] = Rows(*(x.take(np.arange(start, start + together), 1, mode="wrap") for x in fields))
                parts.append(
                    (eliminate if on_host else eliminate_compiled)(self.plan.steps, rules, rows, tables)[number]
                )
            tables[number] = np.concatenate(parts)[: len(instance)]
        return Constants(rules, tables)

    def _firsts(self, number: int) -> np.ndarray:
        """`[input copy, instance]`: where the outcomes of each input of a tabulated step start."""
        stage = self.plan.stages[number]
        sources = (self.outcomes[source.step] for source in stage.step.inputs)
        firsts = [source.first[copies] for source, copies in zip(sources, stage.inputs, strict=True) if source]
        return np.concatenate([np.zeros((0, stage.instances), int), *firsts])

    def __call__(self, constants: Constants, events: Array) -> Array:
        rows: list[Rows | None] = []
        row_of: list[Leaf] = []
        for number, (stage, outcomes) in enumerate(zip(self.plan.stages, self.outcomes, strict=True)):
            own = events[stage.cells]
            sources = (
                row_of[source.step][copies] for source, copies in zip(stage.step.inputs, stage.inputs, strict=True)
            )
            inputs = jnp.concatenate([own[:0], *sources])
            if outcomes is None:
                width = stage.instances * events.shape[1]
                fields = own, self.trials[stage.cells, None] - own, inputs
                rows.append(Rows(*(x.reshape(len(x), width) for x in fields)))
                row_of.append(jnp.arange(width).reshape(stage.instances, -1))
                continue
            digits = jnp.concatenate([own, inputs - self._firsts(number)[..., None]])
            strides = outcomes.radices[::-1].cumprod(0)[::-1] // outcomes.radices
            rows.append(None)
            row_of.append(outcomes.first[:-1, None] + (digits * strides[..., None]).sum(0))
        total = exact.total_of(
            self.plan.steps, eliminate(self.plan.steps, *constants[:1], rows, constants.tables), row_of
        )
        fixed = [cell for cell, expression in enumerate(self.expressions) if expression in (None, TRUE)]
        certain = np.array([self.trials[cell] * (self.expressions[cell] is not None) for cell in fixed], int)
        against = (events[np.array(fixed, int)] != certain[:, None]).any(0)
        return jnp.where(against, -math.inf, self.log_share + total)


class ResidentEvidence:
    """Raises `TooCostlyError` where the planner would do better. `data_sets` is how many will share the tables."""

    def __init__(self, mixture: Sequence[Component], on: np.ndarray, trials: np.ndarray, data_sets: int) -> None:
        cells = Cells(on, 0 * trials[:, None], trials[:, None].astype(float))
        self._products = [_Product.of(part, cells, data_sets) for part in mixture]
        self.entries = sum(product.entries for product in self._products)

    def constants(self) -> list[Constants]:
        return [product.constants() for product in self._products]

    def __call__(self, constants: list[Constants], events: Array) -> Array:
        """For `events[cell, data set]`. It can be traced."""
        first, *others = (product(own, events) for product, own in zip(self._products, constants, strict=True))
        for other in others:
            first = jnp.logaddexp(first, other)
        return with_true_zeros(first)
