"""The order in which weights are summed out, with steps of the same shape merged into one.

Forty studies that share a cause make forty sums of one shape, which become forty rows of a single step: a kernel's
size, and so its compile time, does not grow with the studies. Planners for pairwise contractions lose that symmetry.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nlj.errors import TooLargeError
from nlj.kernels.elimination import Input, Step
from nlj.kernels.gates import Chance, Expression, evaluate, renumber, repeated_states, states_read
from nlj.model.lowering import expressions
from nlj.model.structure import FIXED, Structure

MAX_NODES = 8192
"""On one weight's axis."""
MAX_WORK = 2**34
"""Likelihood factors evaluated or read, over all the grid points of one data set."""
MAX_ENTRIES = 2**25
"""Numbers that one data set holds between steps."""
_FOLLOWING = 6
"""How many times more a node costs when its place must first be found."""


class TooCostlyError(TooLargeError):
    """A grid past the limits. The planner then takes another route, unless the user insisted on this one."""

    def __init__(self, what: str, needed: float, limit: float) -> None:
        super().__init__(f"too large to integrate exactly: it needs {needed:.1e} {what}, and the limit is {limit:.1e}")


def check_cost(what: str, needed: float, limit: float) -> None:
    if needed > limit:
        raise TooCostlyError(what, needed, limit)


def check_work(log2_work: float, limit: float = MAX_WORK) -> None:
    check_cost(
        "evaluations, which multiply with each term that is on in the same trials", 2 ** min(log2_work, 999), limit
    )


class Axis(NamedTuple):
    """Of a **variable**: a free weight or, numbered after those, an unknown polarity."""

    kind: object
    """Variables whose axes are equal have the same rule, unless each row has its own, and so can share a step."""
    size: int
    on_ridge: bool = False
    """Whether the posterior is a ridge across this weight, which is then best summed first, and by following."""


class Stage(NamedTuple):
    """A step with its instances: the places in one data set's integral where it is applied."""

    step: Step
    cells: np.ndarray
    """`[cell of the step, instance]` → cell of the data."""
    variables: np.ndarray
    """`[axis, instance]`"""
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
    stages: tuple[Stage, ...]
    settled: dict[int, Chance]
    """The cells in which no variable has a say, and which are therefore in no step."""
    keep: tuple[int, ...]
    """The variables that are not summed out. If the data speak of any, the last step has them."""

    @property
    def work(self) -> int:
        """For one data set."""
        return sum(stage.instances * stage.work for stage in self.stages)

    @property
    def compiles(self) -> float:
        """How many small kernels take as long to compile as this one."""
        return max(1, sum(2 + len(stage.step.cells) * (1 + 3 * stage.step.follows) for stage in self.stages) / 12)

    def entries(self, rows: Sequence[int]) -> int:
        """Numbers held between steps, when each step has this many rows."""
        return sum(
            n * (stage.kept_points + sum(i.copies * self.stages[i.step].kept_points for i in stage.step.inputs))
            for stage, n in zip(self.stages, rows, strict=True)
        )


def plan_for(structure: Structure, on: np.ndarray, axes: Sequence[Axis], keep: tuple[int, ...] = ()) -> Plan:
    """Plan the sum, over all the variables but `keep`, of the product of the likelihoods of the cells `on`."""
    bits = np.log2([axis.size for axis in axes[: len(structure.weight_names)]])
    check_work((weights_on(structure, on) @ bits).max(initial=0))  # the widest cell, before time goes into a plan
    plan = _plan(structure, expressions(structure, on), tuple(axes), keep)
    check_work(math.log2(1 + plan.work))
    check_cost("numbers at once", plan.entries([stage.instances for stage in plan.stages]), MAX_ENTRIES)
    return plan


def weights_on(structure: Structure, on: np.ndarray) -> np.ndarray:
    """`[cell, weight]`: whether any feature with that weight is on."""
    return on if structure.ties is None else on @ structure.shares


@lru_cache(maxsize=256)
def _plan(
    structure: Structure, cells: tuple[Expression | None, ...], axes: tuple[Axis, ...], keep: tuple[int, ...]
) -> Plan:
    size = len(structure.weight_names)
    variable_of = [*structure.weight_of.tolist(), *range(size, size + len(structure.unknown))]
    fixed = structure.by_feature(np.zeros(size)).tolist()
    logic = [() if cell is None else cell for cell in cells]
    scopes = [{variable_of[state] for state in states_read(cell)} - {FIXED} for cell in logic]
    instances: dict[Step, list[tuple[list[int], list[int], list[list[int]]]]] = {}
    step_number: dict[Step, int] = {}
    results: list[tuple[int, int, list[int]]] = []  # each sum's step, instance and kept variables

    for kept, summed, factors in _sums(scopes, axes, set(keep)):
        own = [factor for factor in factors if factor < len(cells)]
        earlier = [results[factor - len(cells)] for factor in factors if factor >= len(cells)]
        read = {variable for _, _, variables in earlier for variable in variables}
        followers = [variable for variable in summed if axes[variable].on_ridge and variable not in read][-1:]
        summed = [variable for variable in summed if variable not in followers] + followers
        place = {variable: axis for axis, variable in enumerate(kept + summed)}
        # The first state that has an axis's weight takes that axis's number. Others follow, and then fixed states.
        states = sorted({state for cell in own for state in states_read(logic[cell])})
        first = {variable_of[state]: state for state in reversed(states)}
        sharing = [state for state in states if variable_of[state] != FIXED and first[variable_of[state]] != state]
        constant = [state for state in states if variable_of[state] == FIXED]
        number = {state: place[variable] for variable, state in first.items() if variable != FIXED}
        number |= {state: i for i, state in enumerate(sharing + constant, len(place))}
        local = {cell: renumber(logic[cell], number.__getitem__) for cell in own}
        own.sort(key=lambda cell: repr(local[cell]))
        placed = sorted((step, tuple(map(place.__getitem__, variables)), row) for step, row, variables in earlier)
        inputs = {key: [item[2] for item in items] for key, items in groupby(placed, lambda item: item[:2])}
        step = Step(
            axes=tuple(axes[variable] for variable in place),
            kept=len(kept),
            cells=tuple(local[cell] for cell in own),
            inputs=tuple(Input(source, where, len(copies)) for (source, where), copies in inputs.items()),
            shared=tuple(place[variable_of[state]] for state in sharing),
            fixed=tuple(fixed[state] for state in constant),
            follows=bool(followers),
        )
        uses = instances.setdefault(step, [])
        results.append((step_number.setdefault(step, len(step_number)), len(uses), kept))
        uses.append((own, list(place), list(inputs.values())))

    stages = []
    for step, uses in instances.items():
        own_cells, variables, sources = zip(*uses, strict=True)
        sizes = [axes[variable].size for variable in variables[0]]
        copies = [np.array(source).T for source in zip(*sources, strict=True)]
        points, kept_points = math.prod(sizes), math.prod(sizes[: step.kept])
        factors_read = sum(2 ** len(repeated_states(cell)) for cell in step.cells) + len(step.inputs)
        work = points * factors_read * (_FOLLOWING if step.follows else 1)
        stages.append(Stage(step, np.array(own_cells, int).T, np.array(variables).T, copies, points, kept_points, work))
    known = [Chance(np.float64(weight), np.float64(1 - weight)) for weight in fixed]
    settled = {cell: evaluate(logic[cell], known) for cell, scope in enumerate(scopes) if not scope}
    return Plan(tuple(stages), settled, keep)


def _sums(
    scopes: list[set[int]], axes: tuple[Axis, ...], keep: set[int]
) -> Iterator[tuple[list[int], list[int], set[int]]]:
    """Greedy elimination, smallest grid first: each sum's kept variables, summed variables and factors.

    Factors are numbered as in `scopes`, and each sum's result becomes the next factor.
    """
    sizes = [axis.size for axis in axes]
    factors: dict[int, set[int]] = defaultdict(set)
    neighbours: dict[int, set[int]] = defaultdict(set)
    for factor, scope in enumerate(scopes):
        for variable in scope:
            factors[variable].add(factor)
            neighbours[variable] |= scope
    # Whole numbers, so that studies of the same shape tie exactly and are treated alike.
    bits = {variable: round(1024 * math.log2(sizes[variable])) for variable in factors}
    grid = {variable: sum(bits[other] for other in others) for variable, others in neighbours.items()}

    def priority(variable: int) -> tuple[int, ...]:
        return grid[variable], -axes[variable].on_ridge, len(factors[variable]), variable

    queue = sorted(map(priority, factors))
    result = len(scopes)
    while queue:
        *_, variable = entry = heapq.heappop(queue)
        if variable in keep or variable not in factors or entry != priority(variable):
            continue
        used, scope = factors[variable], neighbours[variable]
        check_work(sum(math.log2(sizes[other]) for other in scope))
        summed = {other for other in scope if factors[other] <= used} - keep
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
    if factors:
        yield sorted(factors), [], set().union(*factors.values())
