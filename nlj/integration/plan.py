"""The order in which weights are summed out, with steps of the same shape merged into one.

Forty studies that share a cause make forty sums of one shape, which become forty rows of a single step: a kernel's
size, and so its compile time, does not grow with the studies. Planners for pairwise contractions lose that symmetry.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nlj.integration.limits import check_work
from nlj.kernels.elimination import Input, Step
from nlj.kernels.gates import Expression, renumber, repeated_states, states_of

_FOLLOWING = 6
"""How many times more a node costs when its place must first be found."""


class Axis(NamedTuple):
    prior: Any
    """Weights whose axes are equal can share a step."""
    size: int
    thin: bool = False
    """Whether the posterior is a ridge across this weight, which is then best summed first, and by following."""


class Stage(NamedTuple):
    """A step with its instances: the places in one data set's integral where it is applied."""

    step: Step
    cells: np.ndarray
    """`[cell of the step, instance]` → cell of the data."""
    states: np.ndarray
    """`[axis, instance]` → hidden state."""
    inputs: list[np.ndarray]
    """For each input, `[copy, instance]` → instance of the earlier step."""
    points: int
    kept_points: int
    work: int
    """Factors evaluated or read for one row."""

    @property
    def instances(self) -> int:
        return self.cells.shape[1]


@dataclass(frozen=True)
class Plan:
    axes: tuple[Axis, ...]
    stages: tuple[Stage, ...]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(stage.step for stage in self.stages)

    @property
    def work(self) -> int:
        """For one data set."""
        return sum(stage.instances * stage.work for stage in self.stages)

    @property
    def factors(self) -> float:
        """Read at a point of the costliest step."""
        costliest = max(self.stages, key=lambda stage: stage.instances * stage.work, default=None)
        return costliest.work / costliest.points if costliest else 1

    def entries(self, rows: Sequence[int]) -> int:
        """Numbers held between steps, when each step has this many rows."""
        return sum(
            n * (stage.kept_points + sum(i.copies * self.stages[i.step].kept_points for i in stage.step.inputs))
            for stage, n in zip(self.stages, rows, strict=True)
        )


def make_plan(cells: Sequence[Expression | None], axis_of: dict[int, Axis]) -> Plan:
    """Plan the sum over the states in `axis_of` of the product of the cells' likelihoods."""
    rule_of: dict[Axis, int] = {}
    instances: dict[Step, list[tuple[list[int], list[int], list[list[int]]]]] = {}
    step_number: dict[Step, int] = {}
    results: list[tuple[int, int, list[int]]] = []  # each sum's step, instance and kept states

    scopes = [set() if cell is None else set(states_of(cell)) for cell in cells]
    for kept, summed, factors in _sums(scopes, axis_of):
        read = {state for factor in factors if factor >= len(cells) for state in results[factor - len(cells)][2]}
        followers = [state for state in summed if axis_of[state].thin and state not in read][-1:]
        summed = [state for state in summed if state not in followers] + followers
        place = {state: axis for axis, state in enumerate(kept + summed)}
        local = {
            factor: renumber(cell, place.__getitem__)
            for factor in factors
            if factor < len(cells) and (cell := cells[factor]) is not None
        }
        own = sorted(local, key=lambda factor: repr(local[factor]))
        earlier = sorted(
            (step, tuple(place[state] for state in states), instance)
            for step, instance, states in (results[factor - len(cells)] for factor in factors if factor not in local)
        )
        inputs = {key: [item[2] for item in items] for key, items in groupby(earlier, lambda item: item[:2])}
        step = Step(
            rules=tuple(rule_of.setdefault(axis_of[state], len(rule_of)) for state in place),
            kept=len(kept),
            cells=tuple(local[factor] for factor in own),
            inputs=tuple(Input(source, axes, len(copies)) for (source, axes), copies in inputs.items()),
            follows=bool(followers),
        )
        uses = instances.setdefault(step, [])
        results.append((step_number.setdefault(step, len(step_number)), len(uses), kept))
        uses.append((own, list(place), list(inputs.values())))

    axes = tuple(rule_of)
    stages = []
    for step, uses in instances.items():
        sizes = [axes[rule].size for rule in step.rules]
        own_cells, states, sources = zip(*uses, strict=True)
        copies = [np.array(source).T for source in zip(*sources, strict=True)]
        points, kept_points = math.prod(sizes), math.prod(sizes[: step.kept])
        factors_read = sum(2 ** len(repeated_states(cell)) for cell in step.cells) + len(step.inputs)
        work = points * factors_read * (_FOLLOWING if step.follows else 1)
        stages.append(Stage(step, np.array(own_cells, int).T, np.array(states).T, copies, points, kept_points, work))
    return Plan(axes, tuple(stages))


def _sums(scopes: list[set[int]], axis_of: dict[int, Axis]) -> Iterator[tuple[list[int], list[int], set[int]]]:
    """Greedy elimination, smallest grid first: each sum's kept states, summed states and factors.

    Factors are numbered as in `scopes`, and each sum's result becomes the next factor.
    """
    sizes = {state: axis.size for state, axis in axis_of.items()}
    factors: dict[int, set[int]] = defaultdict(set)
    neighbours: dict[int, set[int]] = defaultdict(set)
    for factor, scope in enumerate(scopes):
        for state in scope:
            factors[state].add(factor)
            neighbours[state] |= scope
    # Whole numbers, so that studies of the same shape tie exactly and are treated alike.
    bits = {state: round(1024 * math.log2(sizes[state])) for state in factors}
    grid = {state: sum(bits[other] for other in others) for state, others in neighbours.items()}

    def priority(state: int) -> tuple[int, ...]:
        return grid[state], -axis_of[state].thin, len(factors[state]), state

    queue = sorted(map(priority, factors))
    result = len(scopes)
    while queue:
        *_, state = entry = heapq.heappop(queue)
        if state not in factors or entry != priority(state):
            continue
        used, scope = factors[state], neighbours[state]
        check_work(sum(math.log2(sizes[other]) for other in scope))
        summed = {other for other in scope if factors[other] <= used}
        kept = scope - summed
        yield sorted(kept), sorted(summed), used
        for other in summed:
            del factors[other]
        for other in kept:
            factors[other] -= used
            factors[other].add(result)
            grid[other] += sum(bits[new] for new in kept - neighbours[other]) - sum(bits[gone] for gone in summed)
            neighbours[other] |= kept
            neighbours[other] -= summed
            heapq.heappush(queue, priority(other))
        result += 1
