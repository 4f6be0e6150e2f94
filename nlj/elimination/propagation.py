"""A plan at some weights, run on a block of cases. It is written once, for NumPy's arrays and JAX's."""

import math
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from nlj.elimination.junction_tree import CliqueSums, Semiring, Transitions, Watchers, shape_in
from nlj.elimination.potentials import Folding, Potentials, Unary
from nlj.elimination.primitives import Primitives
from nlj.elimination.reduction import KNOWN, FactorTable, NoisyOr
from nlj.elimination.tree_plan import TreePlan
from nlj.likelihood.circuits import Weights
from nlj.likelihood.gates import log_zero
from nlj.model.cases import UNKNOWN
from nlj.util.backend import Number, namespace, put


class Result(NamedTuple):
    log_prob: Number
    """`[case]`: the log-probability of the findings."""
    least: Number
    """`[case]`: the log of the smallest sum that was taken, by which to tell an underflow."""
    marginals: Number = None
    """`[variable, case]`, from the loose variables to the inner ones; and then the states of the many-valued ones."""


class _Arranged(NamedTuple):
    """A table on the axes of its clique."""

    values: Number
    """The table's numbers, with the joint states of its known variables on the last axis."""
    known: np.ndarray
    """The rows of its known variables."""
    strides: np.ndarray
    """`[known variable, 1]`, along that axis."""
    owner: int | None
    """The row of the variable whose table it is."""

    @property
    def is_constant(self) -> bool:
        """Whether it is the same in all the cases."""
        return self.owner is None and not len(self.known)


class Parameters:
    """What all the plans of a network need of its `weights[feature]`, which may be traced."""

    def __init__(self, net: Primitives, weights: Weights) -> None:
        xp, dtype = namespace(weights.p), weights.p.dtype
        self.weights = weights
        self.p = xp.concatenate([weights.p, xp.ones(1, dtype)])  # the last is `CERTAIN`
        self.q = xp.concatenate([weights.q, xp.zeros(1, dtype)])
        self.log_q = xp.where(self.q > 0, xp.concatenate([weights.log_q, xp.zeros(1, dtype)]), log_zero(dtype))
        self.family_table = cache(lambda variable: net.families[variable].table(weights))


class Propagation:
    def __init__(self, plan: TreePlan, parameters: Parameters, ring: Semiring) -> None:
        self._plan = plan
        self._ring = ring
        self._family_table = parameters.family_table
        self._log_q = parameters.log_q
        of_gates = np.array(plan.factors.gate_features, np.intp)
        self._transitions = Transitions(parameters.p[of_gates], parameters.q[of_gates], ring)
        self._unary = Unary(plan.reduction, self._log_q)
        self._folding = Folding(plan.reduction, self._log_q)
        counts = np.diff(plan.reduction.first_states)
        self._row_of_state = (plan.reduction.roots.start + plan.reduction.many_valued).repeat(counts)
        self._state = (np.arange(counts.sum()) - plan.reduction.first_states[:-1].repeat(counts))[:, None]

        self._constants: list[list[Number]] = []
        """For each clique, the product of its constant tables, if it has any."""
        self._varying: list[list[_Arranged]] = []
        for clique in plan.cliques:
            own = [plan.factors.tables[table] for table in clique.tables if table not in plan.factors.starts]
            tables = [self._arranged(table, clique.scope) for table in own]
            constants = [table.values for table in tables if table.is_constant]
            self._constants.append([reduce(ring.times, constants)] if constants else [])
            self._varying.append([table for table in tables if not table.is_constant])

    def _arranged(self, table: FactorTable, scope: tuple[int, ...]) -> _Arranged:
        reduction, places = self._plan.reduction, table.places
        known = strides = np.zeros(0, np.intp)
        if table.source is None:
            values = namespace(self._log_q).eye(2, dtype=self._log_q.dtype)
        elif isinstance(table.source, NoisyOr):
            values = self._noisy_or(table.source, places[:-1])
        else:
            values = self._family_table(table.source)
            family = np.array([*reduction.net.families[table.source].parents, table.source], np.intp)
            if KNOWN in places:
                members = family[np.array(places) == KNOWN]
                sizes = reduction.net.states[members]
                known, strides = reduction.row[members], sizes[::-1].cumprod()[::-1] // sizes
        targets = [len(scope) if place == KNOWN else scope.index(place) for place in places]
        axes = sorted(range(len(places)), key=targets.__getitem__)
        values = self._ring.of_plain(values).transpose(axes).reshape(shape_in(scope, places, self._plan.factors.states))
        owner = None if table.owner is None else int(reduction.row[table.owner])
        return _Arranged(values.copy(), known, strides[:, None].astype(np.int32), owner)

    def _noisy_or(self, noisy_or: NoisyOr, causes: tuple[int, ...]) -> Number:
        """`[cause 1, …, cause n, effect]`"""
        xp = namespace(self._log_q)
        dtype = self._log_q.dtype
        log_absent = xp.zeros((1,) * (len(causes) + 1), dtype)
        for leak in noisy_or.leaks:
            log_absent = log_absent + self._log_q[leak]
        for cause, state, feature in noisy_or.all_links:
            acts = np.array([1 - state, state], dtype).reshape(shape_in(causes, [cause], self._plan.factors.states))
            log_absent = log_absent + acts * self._log_q[feature]
        return xp.concatenate([xp.exp(log_absent), 0 - xp.expm1(log_absent)], axis=-1)

    def log_prob(self, values: Number, is_set: Number) -> Result:
        """The log-probability of cases `[used variable, case]`."""
        return self._run(values, is_set, with_marginals=False)

    def marginals(self, values: Number, is_set: Number) -> Result:
        return self._run(values, is_set, with_marginals=True)

    def _run(self, values: Number, is_set: Number, with_marginals: bool) -> Result:
        xp = namespace(values, self._log_q)
        kinds = self._plan.reduction
        potentials = self._unary.potentials(values, is_set)
        loose = xp.exp(potentials.loose[1]) if with_marginals else None
        if not self._plan.cliques:
            return Result(potentials.log_scale, xp.zeros_like(potentials.log_scale), loose)

        logs, log_idle = self._in_tree(potentials)
        sums = self._pass_up(logs, values, is_set, with_marginals)
        result = Result(potentials.log_scale + sums.log_total, sums.least)
        if not with_marginals:
            return result

        posteriors, of_states = self._pass_back(sums)
        marginals = [loose]
        if log_idle is not None:
            marginals.append(self._folding.marginals(potentials, log_idle, posteriors[:, kinds.first_background :]))
        marginals += [posteriors[1, : kinds.first_background], of_states]
        return result._replace(marginals=xp.concatenate(marginals))

    def _in_tree(self, potentials: Potentials) -> tuple[Number, Number]:
        """The potentials of the tree's variables; and the folded causes' `log_idle`, if there are backgrounds."""
        in_tree, log_idle = [potentials.roots, potentials.inner], None
        if len(self._plan.reduction.with_background):
            log_idle = self._folding.log_idle(potentials)
            in_tree.append(self._folding.backgrounds(potentials, log_idle))
        return namespace(*in_tree).concatenate(in_tree, axis=1), log_idle

    def _pass_up(self, logs: Number, values: Number, is_set: Number, keep: bool) -> CliqueSums:
        """Sum towards the root, from the potentials `logs[state, variable of the tree, case]`."""
        plan = self._plan
        ring = self._ring
        cases = values.shape[1]
        by_state = logs.reshape(-1, cases)
        if len(self._state):
            seen = values[self._row_of_state]
            is_ruled_out = (seen != UNKNOWN) & (seen != self._state)
            by_state = namespace(logs).concatenate([by_state, (is_ruled_out * log_zero(logs.dtype)).astype(logs.dtype)])
        own = ring.of_log(plan.own_states @ by_state)
        factors = []
        start = 0
        for step, constants, varying in zip(plan.steps, self._constants, self._varying, strict=True):
            factors.append(constants + [self._by_case(table, values, is_set) for table in varying])
            if step.own:
                stop = start + math.prod(step.own_shape)
                shape = step.own_shape + (1,) * len(step.separator)
                factors[-1].append(own[start:stop].reshape(*shape, cases))
                start = stop
        causes = ring.of_log(logs[:, :, None]) if len(plan.without_axes) else None
        return CliqueSums(plan.steps, factors, causes, self._transitions, ring, keep)

    def _pass_back(self, sums: CliqueSums, watchers: Watchers | None = None) -> tuple[Number, Number]:
        """The posteriors `[absent or present, variable of the tree, case]`, and those of the many-valued's states."""
        of_cliques, present = sums.posteriors(watchers)
        every, binary = self._plan.own_states.T @ of_cliques, 2 * self._plan.reduction.size
        by_state = every[:binary].reshape(2, -1, of_cliques.shape[-1])
        if len(variables := self._plan.without_axes):
            both = namespace(present).stack([1 - present, present])
            by_state = put(by_state, (slice(None), variables), both.clip(0, 1))
        return by_state / by_state.sum(0)[None], every[binary:].clip(0, 1)

    def _by_case(self, table: _Arranged, values: Number, is_set: Number) -> Number:
        xp = namespace(values, self._log_q)
        found = table.values
        if len(table.known):
            # A cause that has no formula may be unknown in a case where it does not matter.
            found = xp.take(found, (xp.maximum(values[table.known], 0) * table.strides).sum(0), axis=-1)
        if table.owner is not None:
            is_cut = is_set[table.owner][(None,) * (found.ndim - 1)]
            found = xp.where(is_cut, self._ring.one, found)
        return found
