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

from nlj.inference.quadrature.elimination import Input, Step
from nlj.likelihood.gates import Chance, Expression, evaluate, renumber, repeated_states, states_read
from nlj.model.lowering import expressions
from nlj.model.structure import Structure
from nlj.model.ties import FIXED
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_GRID_ENTRIES, MAX_GRID_WORK

_FOLLOWING = 6
"""How many times more a node costs when its place must first be found."""
_STAGE_CODE, _FOLLOWING_CODE, _SMALL_KERNEL_CODE = 2, 4, 12
"""What there is to compile, in cells: for a stage itself, for a cell whose step follows a ridge, in a small kernel."""


class TooCostlyError(TooLargeError):
    """A grid past the limits. The planner then takes another route, unless the user insisted on this one."""

    def __init__(self, what: str, needed: float, limit: float) -> None:
        super().__init__(f"too large to integrate exactly: it needs {needed:.1e} {what}, and the limit is {limit:.1e}")


def check_cost(what: str, needed: float, limit: float) -> None:
    if needed > limit:
        raise TooCostlyError(what, needed, limit)


def check_work(log2_work: float, limit: float = MAX_GRID_WORK) -> None:
    check_cost(
        "evaluations, which multiply with each term that is on in the same trials", 2 ** min(log2_work, 999), limit
    )


class Axis(NamedTuple):
    """The axis of a **variable**: a free weight or, numbered after those, an unknown polarity."""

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
    """Each input has a map from `[copy, instance]` to an instance of the earlier step."""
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
        """The work of one data set."""
        return sum(stage.instances * stage.work for stage in self.stages)

    @property
    def compiles(self) -> float:
        """How many small kernels take as long to compile as this one."""
        cells = sum(len(stage.step.cells) * (_FOLLOWING_CODE if stage.step.follows else 1) for stage in self.stages)
        return max(1, (cells + _STAGE_CODE * len(self.stages)) / _SMALL_KERNEL_CODE)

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
    check_cost("numbers at once", plan.entries([stage.instances for stage in plan.stages]), MAX_GRID_ENTRIES)
    return plan


def weights_on(structure: Structure, on: np.ndarray) -> np.ndarray:
    """`[cell, weight]`: whether any feature with that weight is on."""
    return on if structure.ties is None else on @ structure.shares


class _Result(NamedTuple):
    """The result of one sum, as a factor of a later one."""

    step: int
    instance: int
    variables: list[int]


class _Instance(NamedTuple):
    cells: list[int]
    variables: list[int]
    inputs: list[list[int]]


class _Logic(NamedTuple):
    """What is left of a circuit in each cell, and where its hidden states' chances come from."""

    cells: list[Expression]
    variable_of: list[int]
    """`[state]`, or `FIXED`."""
    fixed: list[float]

    def scope(self, cell: int) -> set[int]:
        return {self.variable_of[state] for state in states_read(self.cells[cell])} - {FIXED}


@lru_cache(maxsize=256)
def _plan(
    structure: Structure, cells: tuple[Expression | None, ...], axes: tuple[Axis, ...], keep: tuple[int, ...]
) -> Plan:
    size = len(structure.weight_names)
    logic = _Logic(
        [() if cell is None else cell for cell in cells],
        [*structure.weight_of.tolist(), *range(size, size + len(structure.unknown))],
        structure.by_feature(np.zeros(size)).tolist(),
    )
    scopes = list(map(logic.scope, range(len(cells))))
    instances: dict[Step, list[_Instance]] = {}
    step_number: dict[Step, int] = {}
    results: list[_Result] = []
    for kept, summed, factors in _sums(scopes, axes, set(keep)):
        own_cells = [factor for factor in factors if factor < len(cells)]
        earlier = [results[factor - len(cells)] for factor in factors if factor >= len(cells)]
        step, instance = _step(logic, axes, kept, summed, own_cells, earlier)
        alike = instances.setdefault(step, [])
        results.append(_Result(step_number.setdefault(step, len(step_number)), len(alike), kept))
        alike.append(instance)

    known = [Chance(np.float64(weight), np.float64(1 - weight)) for weight in logic.fixed]
    settled = {cell: evaluate(logic.cells[cell], known) for cell, scope in enumerate(scopes) if not scope}
    return Plan(tuple(_stage(step, alike, axes) for step, alike in instances.items()), settled, keep)


def _step(
    logic: _Logic, axes: tuple[Axis, ...], kept: list[int], summed: list[int], cells: list[int], earlier: list[_Result]
) -> tuple[Step, _Instance]:
    """One sum, with its variables and states renumbered so that sums of one shape give equal steps."""
    read = {variable for result in earlier for variable in result.variables}
    followers = [variable for variable in summed if axes[variable].on_ridge and variable not in read][-1:]
    variables = [*kept, *(variable for variable in summed if variable not in followers), *followers]
    axis_of = {variable: axis for axis, variable in enumerate(variables)}

    number, sharing, fixed = _numbered_states(logic, cells, axis_of)
    local = {cell: renumber(logic.cells[cell], number.__getitem__) for cell in cells}
    cells = sorted(cells, key=lambda cell: repr(local[cell]))

    placed = sorted((each.step, tuple(axis_of[v] for v in each.variables), each.instance) for each in earlier)
    inputs = {key: [instance for *_, instance in items] for key, items in groupby(placed, lambda item: item[:2])}
    step = Step(
        axes=tuple(axes[variable] for variable in variables),
        kept=len(kept),
        cells=tuple(local[cell] for cell in cells),
        inputs=tuple(Input(source, where, len(copies)) for (source, where), copies in inputs.items()),
        shared=tuple(axis_of[logic.variable_of[state]] for state in sharing),
        fixed=tuple(logic.fixed[state] for state in fixed),
        follows=bool(followers),
    )
    return step, _Instance(cells, variables, list(inputs.values()))


def _numbered_states(
    logic: _Logic, cells: list[int], axis_of: dict[int, int]
) -> tuple[dict[int, int], list[int], list[int]]:
    """The new number of each state that these cells read; and the states that share an axis, and the fixed ones.

    The first state that has an axis's weight takes that axis's number. Those that share follow, and then the fixed.
    """
    number: dict[int, int] = {}
    sharing, fixed = [], []
    for state in sorted({state for cell in cells for state in states_read(logic.cells[cell])}):
        if (variable := logic.variable_of[state]) == FIXED:
            fixed.append(state)
        elif axis_of[variable] in number.values():
            sharing.append(state)
        else:
            number[state] = axis_of[variable]
    number |= {state: place for place, state in enumerate(sharing + fixed, len(axis_of))}
    return number, sharing, fixed


def _stage(step: Step, instances: list[_Instance], axes: tuple[Axis, ...]) -> Stage:
    cells, variables, sources = zip(*instances, strict=True)
    sizes = [axes[variable].size for variable in variables[0]]
    inputs = [np.array(source).T for source in zip(*sources, strict=True)]
    points, kept_points = math.prod(sizes), math.prod(sizes[: step.kept])
    factors_read = sum(2 ** len(repeated_states(cell)) for cell in step.cells) + len(step.inputs)
    work = points * factors_read * (_FOLLOWING if step.follows else 1)
    return Stage(step, np.array(cells, int).T, np.array(variables).T, inputs, points, kept_points, work)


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
