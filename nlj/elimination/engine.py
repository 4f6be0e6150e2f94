"""Exact answers for many cases: which of them share a plan, and in what blocks and arithmetic that plan is run."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nlj.elimination.junction_tree import LOGARITHMS, PLAIN, Semiring
from nlj.elimination.merging import LEAST_PARTS, merged, parts_of
from nlj.elimination.primitives import Primitives
from nlj.elimination.propagation import Parameters, Result
from nlj.elimination.reduction import Pattern
from nlj.elimination.scores import Scoring
from nlj.elimination.tree_plan import COUNTED_ENTRIES, PLANNING, TooWideError, TreePlan, plan_of
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import with_true_zeros
from nlj.model.cases import UNKNOWN, Cases
from nlj.util.backend import Number, in_host_threads, in_threads, run
from nlj.util.blocks import block_length, even_length, places, split
from nlj.util.costs import CLIQUE_COMPILES, is_small
from nlj.util.devices import cores
from nlj.util.distinct import same_flags
from nlj.util.progress import tracked

UNDERFLOW = math.log(1e-250)
"""Under this, a sum of plain numbers may have lost terms that matter."""
NOTHING = np.zeros(0, np.intp)
"""This is asked for where only the probability of the findings is wanted."""
_MOST_FOR_ANY_PATTERN = 512
"""Variables. A larger network is never planned whole just to save planning for each query."""
_MANY_EFFECTS = 1024
"""A tree for so many takes long to plan, so that of the findings alone is tried first."""
_MANY_CAUSES, _MANY_FINDINGS, _UNION_OVER_WIDEST = 5, 48, 3
"""Cases are planned apart if they have many findings of many causes among them, and several times what any one has."""
_VARIABLE_ENTRIES = 8
"""What a variable costs outside the cliques."""
_LEAST_BLOCK, _MOST_BLOCK_ENTRIES = 32, 2**24
"""NumPy's inner loop is over the cases, so a block has so many if memory allows."""
_NUMPY_BLOCK_ENTRIES = 2**20, 2**23
"""Each core gets one block, within these. With smaller ones, NumPy's threads spend their time waiting on each other."""
_SHORT_AXIS = 8
"""Large cliques with a last axis of fewer cases are slower than one case at a time."""
_MOST_CANCELLED = math.log(1e6)
"""A part's chance is a difference of two terms. If they are larger than this, it is found with no merging."""
_APART_PENALTY = 2
"""Small batches take so much longer than their entries say."""


class Answers(NamedTuple):
    log_prob: Number
    """`[case]`: of what was observed. Where this is −∞ the marginals mean nothing."""
    marginals: Number
    """`[asked variable, case]`"""

    @classmethod
    def zeros(cls, asked: int, cases: int) -> "Answers":
        return cls(np.zeros(cases), np.zeros((asked, cases)))

    def with_known(self, cases: Cases, asked: np.ndarray) -> "Answers":
        given = cases.values[asked]
        return self._replace(marginals=np.where(given == UNKNOWN, self.marginals, given))

    def fill(self, rows: np.ndarray, answers: "Answers") -> None:
        self.log_prob[rows] = answers.log_prob
        self.marginals[:, rows] = answers.marginals


class Engine:
    """Exact inference in a network at fixed weights. A variable that has no formula must be known wherever it matters.

    If it is `guarded`, a case that underflows is done again in logarithms. If not, any log-probability under
    `UNDERFLOW` may be too low. One that serves a single call gains nothing if it `may_compile`.
    """

    def __init__(self, net: Primitives, weights: Weights, guarded: bool = True, may_compile: bool = True) -> None:
        self.net = net
        self._guarded = guarded
        self._may_compile = may_compile
        self.parameters = parameters = Parameters(net, weights)
        self._propagation = lru_cache(maxsize=8)(lambda plan, ring: Scoring(plan, parameters, ring))
        self._is_part = parts_of(net, parameters.q)
        self._has_many_causes = np.bincount(net.child, minlength=net.size) > _MANY_CAUSES
        self._merged = lru_cache(maxsize=8)(partial(self._merge, weights))

    def answer(self, cases: Cases, asked: np.ndarray, skips_wide: bool = False) -> Answers:
        """`asked` are variables' numbers. The cases may stop short of the variables that lowering added.

        With `skips_wide`, a case whose tree is too wide has a log-probability of NaN, and is no error.
        """
        if not cases.values.shape[1]:
            return Answers.zeros(len(asked), 0)
        cases = self.net.padded(cases)
        lowered = self.net.levels.lowered(cases)
        with np.errstate(all="ignore"):
            if merging := self.merged_for(lowered, asked):
                found = self._with_parts_merged(*merging, lowered, asked, skips_wide)
            else:
                found = self._of_lowered(lowered, asked, skips_wide)
        return found.with_known(cases, asked)

    def scores(self, cases: Cases) -> Answers:
        """In place of marginals, the log-probabilities' derivatives in θ, `[feature, case]`. No weight is 0 or 1."""
        lowered = self.net.lowered(cases)
        plan = plan_of(self.net, Pattern.of(lowered, self.net.flags([])), cases.size, folds=False)
        if not plan.is_feasible and (groups := self._groups_to_plan_apart(plan, lowered, self.net.flags([]))):
            found = Answers.zeros(len(self.parameters.weights.p), cases.size)
            for rows in groups:
                found.fill(rows, self.scores(cases.select(rows)))
            return found
        return self._run(plan, lowered, None)

    def merged_for(self, cases: Cases, asked: np.ndarray) -> "tuple[Engine, np.ndarray] | None":
        """The engine of the network with its chains merged, and each variable's top; if it has many."""
        if np.count_nonzero(self._is_part) < max(LEAST_PARTS, len(self.net.families)):
            return None
        is_part = self._is_part & (cases.values == UNKNOWN).all(1)
        return self._merged(is_part.tobytes(), (self.net.flags(asked) & is_part).tobytes()) if is_part.any() else None

    def _merge(self, weights: Weights, is_part: bytes, is_asked: bytes) -> "tuple[Engine, np.ndarray] | None":
        found = merged(self.net, np.frombuffer(is_part, bool), np.frombuffer(is_asked, bool))
        return found and (Engine(found.net, weights, self._guarded, self._may_compile), found.top)

    def _with_parts_merged(
        self, engine: "Engine", top: np.ndarray, cases: Cases, asked: np.ndarray, skips_wide: bool
    ) -> Answers:
        """A part that is present makes its top so. Hence P(part, findings) = P(its copy, findings | do top)."""
        is_part = top[asked] != asked
        log_prob, of_others = engine._of_lowered(cases, asked[~is_part], skips_wide)
        found = Answers(log_prob, np.zeros((len(asked), cases.size)))
        found.marginals[~is_part] = of_others
        parts, answered = asked[is_part], np.flatnonzero(log_prob > -np.inf)
        tops, top_of_part = np.unique(top[parts], return_inverse=True)
        forced = np.r_[tops, top[parts]]
        is_read = engine.net.flags(engine.net.edges[0])[forced]
        for rows in split(answered, block_length(len(forced) * self.net.size)) if len(parts) and len(answered) else ():
            variant, row = np.indices((len(forced), len(rows))).reshape(2, -1)
            trials, trial = cases.select(rows[row]), np.arange(len(row))
            is_free = ~trials.is_set[forced[variant], trial]
            place = forced[variant][is_free], trial[is_free]
            trials.values[place] = np.where(is_read[variant][is_free], 1, UNKNOWN)
            trials.is_set[place] = is_read[variant][is_free]
            trials.values[parts[variant[len(tops) * len(rows) :] - len(tops)], trial[len(tops) * len(rows) :]] = 0
            logs = engine._of_lowered(trials, NOTHING, skips_wide).log_prob.reshape(len(forced), -1) - log_prob[rows]
            if_forced, and_absent = logs[top_of_part], logs[len(tops) :]
            is_possible = ((cases.values != 0) | cases.is_set)[np.ix_(top[parts], rows)] & (if_forced != -np.inf)
            present = np.where(is_possible, np.exp(if_forced) * -np.expm1(np.minimum(and_absent - if_forced, 0)), 0)
            found.marginals[np.ix_(is_part, rows)] = present.clip(0, 1)
            if len(again := rows[~(np.where(is_possible, if_forced + 0 * present, 0) < _MOST_CANCELLED).all(0)]):
                found.fill(again, self._of_lowered(cases.select(again), asked, skips_wide))
        return found

    def _of_lowered(self, cases: Cases, asked: np.ndarray, skips_wide: bool = False) -> Answers:
        try:
            return self._by_cheapest_way(cases, asked, skips_wide).with_known(cases, asked)
        except TooWideError:
            if not skips_wide:
                raise
            return Answers(np.full(cases.size, np.nan), np.full((len(asked), cases.size), np.nan))

    def _by_cheapest_way(self, cases: Cases, asked: np.ndarray, skips_wide: bool) -> Answers:
        if plan := self._plan_for_any_pattern(cases):
            return self._run(plan, cases, asked)
        size = cases.values.shape[1]
        is_asked = self.net.flags(self.net.variable_of[asked])
        if size == 1 and np.count_nonzero(is_asked & self.net.has_parents) > _MANY_EFFECTS:
            plan_of(self.net, Pattern.of(cases, np.zeros_like(is_asked)), size).check_feasible()
        if size > 1 and (groups := self._groups_of_few_findings(cases)):
            return self._in_groups(groups, cases, asked, skips_wide)
        plan = plan_of(self.net, Pattern.of(cases, is_asked), size)
        if plan.entries > PLANNING * plan.reduction.size or not plan.is_feasible:
            if groups := self._groups_to_plan_apart(plan, cases, is_asked):
                return self._in_groups(groups, cases, asked, skips_wide)
            if (leaves := self._leaves_to_answer_apart(plan, size)).any():
                return self._by_ratios(leaves[asked], cases, asked)
        return self._run(plan, cases, asked)

    def _plan_for_any_pattern(self, cases: Cases) -> TreePlan | None:
        """A plan that serves any findings, if it is quicker to run than another would be to make."""
        size = cases.values.shape[1]
        variables = self.net.size - len(self.net.levels.indicators)
        if variables > _MOST_FOR_ANY_PATTERN or size * _VARIABLE_ENTRIES > PLANNING:
            return None
        may_matter = (self.net.variable_of == np.arange(self.net.size)) | (cases.values != UNKNOWN).any(1)
        pattern = Pattern.of_any(cases.is_set.max(1), may_matter)
        if not plan_of(self.net, pattern, 1).is_feasible:
            return None
        plan = plan_of(self.net, pattern, size)
        return plan if plan.entries * size <= PLANNING * variables else None

    def _groups_of_few_findings(self, cases: Cases) -> list[np.ndarray]:
        """Where each case has a few of many findings present, one plan for them all is not worth a search."""
        present = cases.values[self._has_many_causes] == 1
        if present.any(1).sum() <= max(_MANY_FINDINGS, _UNION_OVER_WIDEST * present.sum(0).max()):
            return []
        if (cases.values[~self.net.has_parents] != UNKNOWN).mean() > 1 / 2:  # known causes entangle nothing
            return []
        return same_flags(present.T)

    def _groups_to_plan_apart(self, plan: TreePlan, cases: Cases, is_asked: np.ndarray) -> list[np.ndarray]:
        """A plan for all the cases has an axis for every finding that is present in any of them."""
        size = cases.values.shape[1]
        if size == 1:
            return []
        used = plan.reduction.used
        values, is_set = cases.values[used], cases.is_set[used]
        present = (values == 1) & self.net.is_noisy_or[used, None]
        groups = same_flags(np.concatenate([values == UNKNOWN, present, is_set]).T)
        if len(groups) == 1:
            return []
        if not plan.is_feasible:
            return groups
        widest = cases.select(present.sum(0).argmax(keepdims=True))
        own = plan_of(self.net, Pattern.of(widest, is_asked), 1)
        apart = len(groups) * PLANNING * (1 + own.reduction.size) + size * own.entries
        return groups if _APART_PENALTY * apart < size * plan.entries else []

    def _in_groups(self, groups: list[np.ndarray], cases: Cases, asked: np.ndarray, skips_wide: bool) -> Answers:
        found = Answers.zeros(len(asked), cases.values.shape[1])
        for rows in tracked(groups, "Cases"):
            found.fill(rows, self._of_lowered(cases.select(rows), asked, skips_wide))
        return found

    def _leaves_to_answer_apart(self, plan: TreePlan, size: int) -> np.ndarray:
        """`[variable]`: the noisy-ORs that are in the tree only because they are asked, if that costs too much."""
        reduction, pattern = plan.reduction, plan.reduction.pattern
        leaves = pattern.asked & self.net.is_noisy_or & ~(pattern.seen | pattern.ever_set | reduction.is_read)
        leaves &= reduction.row >= reduction.inner.start
        if not leaves.any():
            return leaves
        without = plan_of(self.net, pattern._replace(asked=pattern.asked & ~leaves, seen=pattern.seen | leaves), size)
        is_cheaper = not plan.is_feasible or leaves.sum() * work_of(without) < plan.entries
        return leaves if without.is_feasible and is_cheaper else np.zeros_like(leaves)

    def _by_ratios(self, is_leaf: np.ndarray, cases: Cases, asked: np.ndarray) -> Answers:
        """P(leaf absent | findings) is a ratio of two probabilities, and an absent noisy-OR widens nothing."""
        size = cases.values.shape[1]
        log_prob, of_others = self._of_lowered(cases, asked[~is_leaf])
        marginals = np.zeros((len(asked), size))
        marginals[~is_leaf] = of_others
        leaves = np.flatnonzero(is_leaf)
        pairs = len(leaves) * size
        for some in tracked(places(pairs, block_length(self.net.size, least=_LEAST_BLOCK)), "Effects"):
            leaf, row = np.divmod(some, size)
            with_leaf = cases.select(row)
            with_leaf.values[asked[leaves[leaf]], np.arange(len(row))] = 0
            log_absent = self._of_lowered(with_leaf, NOTHING).log_prob - log_prob[row]
            marginals[leaves[leaf], row] = 0 - np.expm1(np.minimum(log_absent, 0))
        return Answers(log_prob, marginals)

    def _run(self, plan: TreePlan, cases: Cases, asked: np.ndarray | None) -> Answers:
        """The answers by one plan; or the scores, if `asked` is None."""
        found, least = self._in_blocks(plan, PLAIN, cases, asked)
        if self._guarded and len(again := np.flatnonzero(least < UNDERFLOW)):
            unfolded = plan_of(self.net, plan.reduction.pattern, len(least), folds=False)
            redone, _ = self._in_blocks(unfolded, LOGARITHMS, cases.select(again), asked)
            found.fill(again, redone)
        return found

    def _in_blocks(
        self, plan: TreePlan, ring: Semiring, cases: Cases, asked: np.ndarray | None
    ) -> tuple[Answers, np.ndarray]:
        """The answers, and the log of each case's smallest sum."""
        plan.check_feasible()
        kinds = plan.reduction
        size = cases.values.shape[1]
        work = work_of(plan)
        every = np.arange(len(self.parameters.weights.p)) if asked is None else kinds.rows_of_marginals(asked)
        computed = np.flatnonzero(every >= 0)
        rows = every[computed]
        propagation = self._propagation(plan, ring)
        kernel = propagation.scores if asked is None else propagation.marginals if len(rows) else propagation.log_prob
        small = asked is None or not self._may_compile or is_small(size * work, 1 + len(plan.cliques) * CLIQUE_COMPILES)
        block = _block_size(size, work, small)
        values, is_set = cases.values[kinds.used], cases.is_set[kinds.used]
        found, least = Answers.zeros(len(every), size), np.zeros(size)

        def run_block(start: int) -> None:
            some = slice(min(start, size - block), start + block)  # the last overlaps, to keep one compiled shape
            result: Result = run(kernel, small, values[:, some], is_set[:, some])
            found.log_prob[some] = with_true_zeros(result.log_prob)
            least[some] = result.least
            if len(computed):
                found.marginals[computed, some] = result.marginals[rows]

        if small and work <= _MOST_BLOCK_ENTRIES:
            in_host_threads(run_block, range(0, size, block))
            return found, least
        run_block(0)  # alone, so that it is compiled once
        if work <= _MOST_BLOCK_ENTRIES:
            in_threads(run_block, range(block, size, block))
        else:  # memory for one block at a time
            for start in tracked(range(block, size, block), "Cases"):
                run_block(start)
        return found, least


def work_of(plan: TreePlan) -> int:
    """The work of one case."""
    return int(min(plan.entries, COUNTED_ENTRIES)) + _VARIABLE_ENTRIES * (1 + len(plan.reduction.used))


def _block_size(cases: int, work: int, in_numpy: bool) -> int:
    """The cases are dealt out evenly among as few blocks as will hold them."""
    least = min(_LEAST_BLOCK, block_length(work, _MOST_BLOCK_ENTRIES))
    room = int(np.clip(work * (cases // cores() + 1), *_NUMPY_BLOCK_ENTRIES)) if in_numpy else None
    length = even_length(cases, block_length(work, room, least))
    return 1 if length < _SHORT_AXIS and work > _NUMPY_BLOCK_ENTRIES[0] else length
