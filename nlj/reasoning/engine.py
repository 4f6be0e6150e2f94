"""Exact answers for many cases: which of them share a plan, and in what blocks and arithmetic that plan is run."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from nlj.data.cases import UNKNOWN, Cases
from nlj.data.distinct import same_flags
from nlj.errors import TooLargeError
from nlj.kernels import backend
from nlj.kernels.backend import Number, in_threads, is_small, run
from nlj.kernels.gates import box, with_true_zeros
from nlj.kernels.junction_tree import LOGARITHMS, PLAIN, Semiring
from nlj.model.primitives import Primitives
from nlj.progress import tracked
from nlj.reasoning.plan import COUNTED_ENTRIES, MAX_ENTRIES, MAX_SUMMED, PLANNING, Pattern, Plan, plan_of
from nlj.reasoning.propagation import Propagation, Result

_UNDERFLOW = math.log(1e-250)
"""Under this, a sum may have lost terms, and its case is done again in logarithms."""
_MOST_FOR_ANY_PATTERN = 512
"""Variables. A larger network is never planned whole just to save planning for each query."""
_VARIABLE_ENTRIES = 8
"""What a variable costs outside the cliques."""
_LEAST_BLOCK, _MOST_BLOCK_ENTRIES = 32, 2**24
"""NumPy's inner loop is over the cases, so a block has so many if memory allows."""
_CLIQUES_IN_A_COMPILE = 2


class Answers(NamedTuple):
    log_prob: np.ndarray
    """`[case]`: of what was observed. Where this is −∞ the marginals mean nothing."""
    marginals: np.ndarray
    """`[asked variable, case]`"""


class Engine:
    """Of a network at fixed weights. A variable that has no formula must be known wherever it matters."""

    def __init__(self, net: Primitives, weights: np.ndarray) -> None:
        self.net, self.weights = net, weights
        family_table = cache(lambda variable: net.families[variable].table(weights))
        self._propagation = lru_cache(maxsize=8)(lambda plan, ring: Propagation(plan, weights, ring, family_table))

    def answer(self, cases: Cases, asked: np.ndarray) -> Answers:
        """`asked` are variables' numbers. The cases may stop short of the variables that lowering added."""
        size = cases.values.shape[1]
        found = Answers(np.zeros(size), np.zeros((len(asked), size)))
        if size:
            with np.errstate(all="ignore"):
                self._answer(padded(cases, self.net.size), asked, found)
            own = asked < len(cases.values)
            given = cases.values[asked[own]]
            found.marginals[own] = np.where(given == UNKNOWN, found.marginals[own], given)
        return found

    def _answer(self, cases: Cases, asked: np.ndarray, found: Answers) -> None:
        size, is_asked = len(found.log_prob), np.zeros(self.net.size, bool)
        is_asked[asked] = True
        if plan := self._plan_for_any_pattern(cases):
            return self._run(plan, cases, asked, found)
        pattern = Pattern.of(cases, is_asked)
        plan = plan_of(self.net, pattern, size)
        if plan.entries > PLANNING * plan.reduction.size or not plan.is_feasible:
            if groups := self._groups_to_plan_apart(plan, cases, is_asked):
                return self._answer_groups(groups, cases, asked, found)
            if (leaves := self._leaves_to_answer_apart(plan, size)).any():
                return self._answer_by_ratios(leaves[asked], cases, asked, found)
        return self._run(plan, cases, asked, found)

    def _plan_for_any_pattern(self, cases: Cases) -> Plan | None:
        """If it is quicker to run than another would be to make."""
        size, worth = cases.values.shape[1], PLANNING * self.net.size
        if self.net.size > _MOST_FOR_ANY_PATTERN or size * _VARIABLE_ENTRIES > PLANNING:
            return None
        plan = plan_of(self.net, Pattern.of_any(cases.is_set.max(1)), size)
        return plan if plan.entries * size <= worth else None

    def _groups_to_plan_apart(self, plan: Plan, cases: Cases, is_asked: np.ndarray) -> list[np.ndarray]:
        """A plan for all the cases has an axis for every finding that is present in any of them."""
        if (size := cases.values.shape[1]) == 1:
            return []
        used = plan.reduction.used
        values, is_set = cases.values[used], cases.is_set[used]
        present = (values == 1) & self.net.is_noisy_or[used, None]
        if len(groups := same_flags(np.concatenate([values == UNKNOWN, present, is_set]).T)) == 1:
            return []
        if not plan.is_feasible:
            return groups
        own = plan_of(self.net, Pattern.of(cases.select(present.sum(0).argmax(keepdims=True)), is_asked), 1)
        apart = len(groups) * 2 * PLANNING * (1 + own.reduction.size) + size * 2 * own.entries
        return groups if apart < size * plan.entries else []

    def _answer_groups(self, groups: list[np.ndarray], cases: Cases, asked: np.ndarray, found: Answers) -> None:
        for rows in tracked(groups, "Cases"):
            found.log_prob[rows], found.marginals[:, rows] = self.answer(cases.select(rows), asked)

    def _leaves_to_answer_apart(self, plan: Plan, size: int) -> np.ndarray:
        """`[variable]`: the noisy-ORs that are in the tree only because they are asked, if that costs too much."""
        pattern = plan.reduction.pattern
        leaves = pattern.asked & self.net.is_noisy_or & ~(pattern.seen | pattern.ever_set | plan.reduction.is_read)
        leaves &= plan.reduction.row >= plan.reduction.inner.start
        if not leaves.any():
            return leaves
        without = plan_of(self.net, pattern._replace(asked=pattern.asked & ~leaves, seen=pattern.seen | leaves), size)
        return leaves & (without.is_feasible and (not plan.is_feasible or leaves.sum() * _work(without) < plan.entries))

    def _answer_by_ratios(self, is_leaf: np.ndarray, cases: Cases, asked: np.ndarray, found: Answers) -> None:
        """P(leaf absent | evidence) is a ratio of two probabilities, and an absent noisy-OR widens nothing."""
        found.log_prob[:], found.marginals[~is_leaf] = self.answer(cases, asked[~is_leaf])
        leaves, size = np.flatnonzero(is_leaf), len(found.log_prob)
        starts = range(0, len(leaves) * size, step := max(_LEAST_BLOCK, backend.block_entries() // self.net.size))
        for start in tracked(starts, "Effects"):
            leaf, row = np.divmod(np.arange(start, min(start + step, starts.stop)), size)
            with_leaf = cases.select(row)
            with_leaf.values[asked[leaves[leaf]], np.arange(len(row))] = 0
            log_absent = self.answer(with_leaf, asked[:0]).log_prob - found.log_prob[row]
            found.marginals[leaves[leaf], row] = 0 - np.expm1(np.minimum(log_absent, 0))

    def _run(self, plan: Plan, cases: Cases, asked: np.ndarray, found: Answers, ring: Semiring = PLAIN) -> None:
        check_feasible(plan)
        kinds, size, work = plan.reduction, len(found.log_prob), _work(plan)
        rows = kinds.row[asked]
        computed = np.flatnonzero((rows >= kinds.loose.start) & (rows < kinds.inner.stop))
        rows, propagation = rows[computed] - kinds.loose.start, self._propagation(plan, ring)
        kernel = propagation.marginals if len(rows) else propagation.log_prob
        small = is_small(size * work, 1 + len(plan.cliques) / _CLIQUES_IN_A_COMPILE)
        block = max(1, backend.block_entries() // work, min(_LEAST_BLOCK, _MOST_BLOCK_ENTRIES // work))
        block = -(-size // -(-size // block))
        values, is_set, least = cases.values[kinds.used], cases.is_set[kinds.used], np.zeros(size)

        def run_block(start: int) -> None:
            some = slice(min(start, size - block), start + block)  # the last overlaps, to keep one compiled shape
            result: Result = run(kernel, small, values[:, some], is_set[:, some])
            found.log_prob[some], least[some] = with_true_zeros(result.log_prob), result.least
            if len(rows):
                found.marginals[computed, some] = result.marginals[rows]

        run_block(0)  # alone, so that it is compiled once
        if work <= _MOST_BLOCK_ENTRIES:
            in_threads(run_block, range(block, size, block))
        else:  # memory for one block at a time
            for start in tracked(range(block, size, block), "Cases"):
                run_block(start)
        if ring is PLAIN and len(again := np.flatnonzero(least < _UNDERFLOW)):
            redone = Answers(found.log_prob[again], found.marginals[:, again])
            unfolded = plan_of(self.net, kinds.pattern, size, folds=False)
            self._run(unfolded, cases.select(again), asked, redone, LOGARITHMS)
            found.log_prob[again], found.marginals[:, again] = redone


def _work(plan: Plan) -> int:
    """Of one case."""
    return int(min(plan.entries, COUNTED_ENTRIES)) + _VARIABLE_ENTRIES * (1 + len(plan.reduction.used))


def padded(cases: Cases, variables: int) -> Cases:
    """With more variables, which are unknown."""
    if not (extra := variables - len(cases.values)):
        return cases
    shape, xp = (extra, cases.values.shape[1]), backend.namespace(cases.values)
    values = xp.concatenate([cases.values, np.full(shape, UNKNOWN, np.int8)])
    return Cases(values, np.concatenate([cases.is_set, np.zeros(shape, bool)]))


def check_feasible(plan: Plan) -> None:
    if plan.is_feasible:
        return
    if plan.reduction.size > MAX_SUMMED:
        problem = f"the limit is {MAX_SUMMED:,}"
    else:
        is_counted = plan.entries < math.inf
        cost = f"about 2^{math.log2(plan.entries):.1f}" if is_counted else f"over 2^{math.log2(COUNTED_ENTRIES):.0f}"
        problem = f"they need tables of {cost} numbers for one case, where the limit is 2^{math.log2(MAX_ENTRIES):.0f}"
    raise TooLargeError(
        f"the network is too wide to sum exactly: it has {plan.reduction.size:,} entangled unknowns, and {problem}. "
        "Name fewer variables with --ask, give more of the causes, or leave out some of the effects that are present"
    )


def traced_log_prob(net: Primitives, pattern: Pattern, weights: Number, cases: Cases) -> Array:
    """`[case]`, as part of the caller's trace. The weights and the cases' values may be traced."""
    check_feasible(plan := plan_of(net, pattern, cases.values.shape[1]))
    used = plan.reduction.used
    return _differentiable(plan)(jnp.asarray(weights), jnp.asarray(cases.values)[used], cases.is_set[used])


@lru_cache(maxsize=16)
def _differentiable(plan: Plan) -> Callable[[Array, Array, np.ndarray], Array]:
    families = plan.reduction.net.families

    def log_prob(weights: Array, values: Array, is_set: Array) -> Array:
        propagation = Propagation(plan, weights, LOGARITHMS, lambda variable: families[variable].table(weights))
        return with_true_zeros(propagation.log_prob(values, is_set).log_prob)

    def with_slope(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        """The log of 0 has no slope, so that of a weight of 0 or 1 is taken just inside."""
        (weights, values, is_set), (least, most) = primals, box(primals[0].dtype)
        inside = weights + (weights == 0) * least - (weights == 1) * (1 - most)
        return differentiable(*primals), jax.jvp(
            partial(log_prob, values=values, is_set=is_set), (inside,), tangents[:1]
        )[1]

    differentiable: Any = jax.custom_jvp(log_prob)
    differentiable.defjvp(with_slope)
    return jax.jit(differentiable)
