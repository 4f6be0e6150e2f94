"""A plan at some weights, run on a block of cases. It is written once, for NumPy's arrays and JAX's."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from nlj.kernels.backend import Number, namespace, put
from nlj.kernels.circuit import LEAST_LOG
from nlj.kernels.gates import Chance, finite_log, log_zero
from nlj.kernels.junction_tree import Semiring, Sums, shape_in
from nlj.kernels.sparse import Sparse
from nlj.model.primitives import ALWAYS
from nlj.reasoning.plan import KNOWN, NoisyOr, Plan, Table

_TINY = np.finfo(float).tiny


class Result(NamedTuple):
    log_prob: Number
    """`[case]`: of the evidence."""
    least: Number
    """`[case]`: the log of the smallest sum that was taken, by which to tell an underflow."""
    marginals: Number = None
    """`[variable, case]`, from the loose variables to the inner ones."""


class _Varying(NamedTuple):
    """A table that differs among the cases."""

    values: Number
    """With the states of its known parents on the last axis."""
    known: np.ndarray
    """Their rows."""
    owner: int | None


def log_complement(log_chance: Number) -> Number:
    return finite_log(-namespace(log_chance).expm1(log_chance))


class Propagation:
    def __init__(self, plan: Plan, weights: Number, ring: Semiring, family_table: Callable[[int], Number]) -> None:
        """`weights[feature]` may be traced."""
        self.plan, self.ring, self._family_table = plan, ring, family_table
        xp, reduction = namespace(weights), plan.reduction
        net, row, used = reduction.net, reduction.row, len(reduction.used)
        self.p = p = xp.concatenate([weights, xp.ones(1, weights.dtype)])  # the last is `CERTAIN`
        self.log_q = log_q = xp.where(p < 1, xp.log1p(-xp.where(p < 1, p, 0)), log_zero(p.dtype))
        gates = np.array(plan.factors.gate_features, np.intp)
        self.gates = Chance(ring.of_plain(p[gates]), ring.of_plain(1 - p[gates]))

        def parts(links: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Number]:
            return net.child[links], row[net.literal[links] >> 1], net.literal[links] & 1, log_q[net.feature[links]]

        def background_of(child: np.ndarray) -> np.ndarray:
            return np.searchsorted(reduction.with_background, child)

        backgrounds, first_inner = len(reduction.with_background), reduction.inner.start
        child, cause, state, logs = parts(reduction.known_links)
        rows = np.where(row[child] < first_inner, row[child], first_inner + background_of(child))
        columns = np.where(net.literal[reduction.known_links] == ALWAYS, 2 * used, state * used + cause)
        self.known_links = Sparse(rows, columns, logs, (first_inner + backgrounds, 2 * used + 1))
        child, cause, state, logs = parts(reduction.silent_links)
        silent, uncertain = reduction.silent.stop, reduction.inner.stop - reduction.silent.stop
        self.silent_links = Sparse(state * uncertain + cause - silent, row[child], logs, (2 * uncertain, silent))
        child, _, state, logs = parts(reduction.folded_links)
        self.folded_log_q = xp.stack([logs * (1 - state), logs * state])[..., None].astype(p.dtype)
        """`[state, cause, 1]`: the log-chance that the cause's link does not fire."""
        self.folded_into = background_of(child)
        self.folding = Sparse.of_ones(self.folded_into, np.arange(len(child)), (backgrounds, len(child)))

        self.constants: list[list[Number]] = []
        self.varying: list[list[_Varying]] = []
        for clique in plan.cliques:
            tables = [self._arranged(plan.factors.tables[table], clique.scope) for table in clique.tables]
            constants = [table.values for table in tables if table.owner is None and not len(table.known)]
            self.constants.append([reduce(ring.times, constants)] if constants else [])
            self.varying.append([table for table in tables if table.owner is not None or len(table.known)])

    def _arranged(self, table: Table, scope: tuple[int, ...]) -> _Varying:
        """On the axes of its clique."""
        reduction, places = self.plan.reduction, table.places
        known = np.zeros(0, np.intp)
        if table.source is None:
            values = namespace(self.p).eye(2, dtype=self.p.dtype)
        elif isinstance(table.source, NoisyOr):
            values = self._noisy_or(table.source, places[:-1])
        else:
            values, parents = self._family_table(table.source), reduction.net.families[table.source].parents
            if KNOWN in places:
                known = reduction.row[[v for v, place in zip(parents, places, strict=False) if place == KNOWN]]
        axes = sorted(range(len(places)), key=lambda a: len(scope) if places[a] == KNOWN else scope.index(places[a]))
        values = self.ring.of_plain(values).transpose(axes).reshape(shape_in(scope, places))
        return _Varying(values.copy(), known, None if table.owner is None else int(reduction.row[table.owner]))

    def _noisy_or(self, noisy_or: NoisyOr, causes: tuple[int, ...]) -> Number:
        xp, log_absent = namespace(self.p), sum((self.log_q[leak] for leak in noisy_or.leaks), 0 * self.p[-1])
        log_absent = log_absent.reshape((1,) * len(causes))
        for cause, state, feature in noisy_or.links:
            acts = np.array([1 - state, state], self.p.dtype).reshape(shape_in(causes, [cause])[:-1])
            log_absent = log_absent + acts * self.log_q[feature]
        return xp.stack([xp.exp(log_absent), 0 - xp.expm1(log_absent)], axis=-1)

    def log_prob(self, values: Number, is_set: Number) -> Result:
        """Of cases `[used variable, case]`."""
        return self._run(values, is_set, with_marginals=False)

    def marginals(self, values: Number, is_set: Number) -> Result:
        return self._run(values, is_set, with_marginals=True)

    def _run(self, values: Number, is_set: Number, with_marginals: bool) -> Result:
        xp, kinds, ring, cases = namespace(values, self.p), self.plan.reduction, self.ring, values.shape[1]
        log_prob, roots, inner, log_backgrounds = self._potentials(values, is_set)
        loose, folded, roots = xp.split(roots, np.array([kinds.loose.stop, kinds.folded.stop]) - kinds.loose.start, 1)
        if not self.plan.cliques:
            return Result(log_prob, xp.zeros_like(log_prob), xp.exp(loose[1]) if with_marginals else None)
        in_tree, log_idle = [roots, inner], None
        if len(log_backgrounds):
            log_idle = self._log_idle(folded)
            log_off = log_backgrounds + self.folding @ log_idle
            in_tree.append(xp.stack([log_off, log_complement(log_off)]))
        logs, plain = xp.concatenate(in_tree, axis=1), self.plan.plain_causes
        own = ring.of_log(self.plan.own_states @ logs.reshape(-1, cases))

        factors, start = [], 0
        for step, constants, varying in zip(self.plan.steps, self.constants, self.varying, strict=True):
            factors.append([*constants, *[self._by_case(table, values, is_set) for table in varying]])
            if step.own:
                shape, stop = (2,) * len(step.own) + (1,) * len(step.separator), start + (1 << len(step.own))
                factors[-1].append(own[start:stop].reshape(*shape, cases))
                start = stop
        causes = ring.of_log(logs[:, :, None]) if len(plain) else None
        sums = Sums(self.plan.steps, factors, causes, self.gates, ring, keep=with_marginals)
        if not with_marginals:
            return Result(log_prob + sums.log_total, sums.least)

        of_cliques, present = sums.posteriors()
        by_state = (self.plan.own_states.T @ of_cliques).reshape(2, -1, cases)
        if len(plain):
            by_state = put(by_state, (slice(None), plain), xp.stack([1 - present, present]).clip(0, 1))
        posteriors, backgrounds = xp.split(by_state / by_state.sum(0)[None], [kinds.inner.stop - kinds.roots.start], 1)
        unfolded = folded[1] if log_idle is None else self._unfold(folded, log_idle, log_backgrounds, backgrounds)
        marginals = xp.concatenate([xp.exp(loose[1]), unfolded, posteriors[1]])
        return Result(log_prob + sums.log_total, sums.least, marginals)

    def _potentials(self, values: Number, is_set: Number) -> tuple[Number, Number, Number, Number]:
        """All that concerns one variable alone, as logarithms `[state, variable, case]` that have been scaled down.

        Returns the scales' sum; the potentials of the variables with no unknown parent, each summing to 1; those of
        the inner variables; and for each background, the log-chance that none of its known causes fired.
        """
        xp, kinds, dtype, cases = namespace(values, self.p), self.plan.reduction, self.p.dtype, values.shape[1]
        holds = xp.concatenate([values == 0, values == 1, xp.ones((1, cases), bool)]).astype(dtype)
        log_absent = self.known_links @ holds
        first, uncertain = kinds.loose.start, slice(kinds.loose.start, kinds.inner.stop)
        logs = holds[:-1].reshape(2, -1, cases)[::-1, uncertain] * log_zero(dtype)
        log_scale = 0.0
        if first:
            seen_absent = holds[:first] * ~is_set[:first]
            log_scale = (seen_absent * log_absent[:first]).sum(0)
            logs = logs + (self.silent_links @ seen_absent).reshape(logs.shape)
        parentless = slice(first, kinds.inner.start)
        priors = xp.stack([log_absent[parentless], log_complement(log_absent[parentless])]) * ~is_set[None, parentless]
        roots, inner = logs[:, : priors.shape[1]] + priors, logs[:, priors.shape[1] :]
        sums, largest = xp.logaddexp(roots[0], roots[1]), xp.maximum(inner[0], inner[1])
        log_scale = log_scale + sums.sum(0) + largest.sum(0)
        return log_scale, roots - sums[None], inner - largest[None], log_absent[kinds.inner.start :]

    def _log_idle(self, folded: Number) -> Number:
        """`[cause, case]`: the log-chance that a folded cause does not fire its link."""
        xp = namespace(folded)
        fires = (xp.exp(folded) * -xp.expm1(self.folded_log_q)).sum(0)
        idle = folded + self.folded_log_q
        return xp.where(fires < 0.5, xp.log1p(-xp.minimum(fires, 0.5)), xp.logaddexp(idle[0], idle[1]))

    def _unfold(self, folded: Number, log_idle: Number, log_backgrounds: Number, posteriors: Number) -> Number:
        """The folded causes' marginals, by Bayes' rule within each state of their background."""
        xp = namespace(folded)
        log_idle = xp.maximum(log_idle, LEAST_LOG)
        log_off = (xp.maximum(log_backgrounds, LEAST_LOG) + self.folding @ log_idle)[self.folded_into]
        if_present = xp.maximum(self.folded_log_q[1], LEAST_LOG) - log_idle  # what the cause's presence does to that
        given_off = xp.exp(xp.minimum(folded[1] + if_present, 0))
        given_on = xp.exp(folded[1]) * xp.expm1(xp.minimum(log_off + if_present, 0))
        given_on = given_on / xp.minimum(xp.expm1(log_off), -_TINY)
        off, on = posteriors[:, self.folded_into]
        return xp.clip(off * given_off + on * given_on, 0, 1)

    def _by_case(self, table: _Varying, values: Number, is_set: Number) -> Number:
        xp, found = namespace(values, self.p), table.values
        if len(table.known):
            bits = 1 << np.arange(len(table.known), dtype=np.int32)[::-1, None]
            found = xp.take(found, ((values[table.known] == 1) * bits).sum(0), axis=-1)
        if table.owner is not None:
            found = xp.where(is_set[table.owner][(None,) * (found.ndim - 1)], self.ring.one, found)
        return found
