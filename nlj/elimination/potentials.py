"""The part of a block of cases that is summed outside the tree: all that concerns one variable alone.

A link that is on fails to fire with chance q = 1 − ω, and a noisy-OR is absent if all of its links fail. So in
logarithms, known causes and absent effects are products with a sparse matrix of log q.
"""

from typing import NamedTuple

import numpy as np

from nlj.elimination.primitives import ALWAYS
from nlj.elimination.reduction import Reduction
from nlj.likelihood.circuits import LEAST_LOG
from nlj.likelihood.gates import finite_log, log_zero
from nlj.util.backend import Number, namespace
from nlj.util.sparse import Sparse

_TINY = np.finfo(float).tiny


class Potentials(NamedTuple):
    """As logarithms `[state, variable, case]`, scaled down. Those of a variable with no unknown parent sum to 1."""

    loose: Number
    folded: Number
    roots: Number
    inner: Number
    log_scale: Number
    """`[case]`: what they were all divided by, and the chance of the silent noisy-ORs' known part."""
    log_known_idle: Number
    """`[background, case]`: that none of its known causes fired."""
    log_absent: Number
    """The same for each noisy-OR outside the tree and each root, and then those."""


class _Links(NamedTuple):
    """Each is `[link]`."""

    child: np.ndarray
    cause: np.ndarray
    """Both are rows of the variables used."""
    state: np.ndarray
    background: np.ndarray
    """The child's, if it has one."""
    log_q: Number

    @classmethod
    def of(cls, reduction: Reduction, links: np.ndarray, log_q: Number) -> "_Links":
        net, row = reduction.net, reduction.row
        child, literal = net.child[links], net.literal[links]
        background = np.searchsorted(reduction.with_background, child)
        return cls(row[child], row[literal >> 1], literal & 1, background, log_q[net.feature[links]])


class Unary:
    """What the findings, the known causes and the silent effects say of each variable, at `log_q[feature]`."""

    def __init__(self, reduction: Reduction, log_q: Number) -> None:
        self._reduction = reduction
        self._dtype = log_q.dtype
        self.known_links = self._matrix_of_known(log_q)
        self.silent_links = self._matrix_of_silent(log_q)

    def _matrix_of_known(self, log_q: Number) -> Sparse:
        """`[noisy-OR outside the tree or else background, literal]`. The last literal always holds."""
        reduction = self._reduction
        used = len(reduction.used)
        first_inner = reduction.inner.start
        links = _Links.of(reduction, reduction.known_links, log_q)
        rows = np.where(links.child < first_inner, links.child, first_inner + links.background)
        is_leak = reduction.net.literal[reduction.known_links] == ALWAYS
        columns = np.where(is_leak, 2 * used, links.state * used + links.cause)
        return Sparse(rows, columns, links.log_q, (first_inner + len(reduction.with_background), 2 * used + 1))

    def _matrix_of_silent(self, log_q: Number) -> Sparse:
        """`[(state, variable from the loose to the inner), silent noisy-OR]`"""
        reduction = self._reduction
        silent = reduction.silent.stop
        uncertain = reduction.inner.stop - silent
        links = _Links.of(reduction, reduction.silent_links, log_q)
        rows = links.state * uncertain + links.cause - silent
        return Sparse(rows, links.child, links.log_q, (2 * uncertain, silent))

    def holding(self, values: Number) -> Number:
        """`[literal, case]`, as 0 or 1."""
        xp = namespace(values, self.known_links.values)
        return xp.concatenate([values == 0, values == 1, xp.ones((1, values.shape[1]), bool)]).astype(self._dtype)

    def potentials(self, values: Number, is_set: Number) -> Potentials:
        """The potentials of cases `[used variable, case]`."""
        kinds, cases = self._reduction, values.shape[1]
        xp = namespace(values, self.known_links.values)
        holds = self.holding(values)
        log_absent = self.known_links @ holds
        is_ruled_out = holds[:-1].reshape(2, -1, cases)[::-1]
        logs = is_ruled_out[:, kinds.loose.start : kinds.inner.stop] * log_zero(self._dtype)

        log_scale = 0.0
        if kinds.silent.stop:
            seen_absent = holds[kinds.silent] * ~is_set[kinds.silent]
            log_scale = (seen_absent * log_absent[kinds.silent]).sum(0)
            logs = logs + (self.silent_links @ seen_absent).reshape(logs.shape)

        parentless = slice(kinds.loose.start, kinds.inner.start)
        priors = both_states(log_absent[parentless]) * ~is_set[None, parentless]
        roots = logs[:, : priors.shape[1]] + priors
        inner = logs[:, priors.shape[1] :]
        sums = xp.logaddexp(roots[0], roots[1])
        largest = xp.maximum(inner[0], inner[1])
        roots = roots - sums[None]
        first_folded, first_root = (kind.start - kinds.loose.start for kind in (kinds.folded, kinds.roots))
        return Potentials(
            loose=roots[:, :first_folded],
            folded=roots[:, first_folded:first_root],
            roots=roots[:, first_root:],
            inner=inner - largest[None],
            log_scale=log_scale + sums.sum(0) + largest.sum(0),
            log_known_idle=log_absent[kinds.inner.start :],
            log_absent=log_absent,
        )


class Folding:
    """Folds causes into backgrounds and back (Heckerman 1989). A cause is **idle** if it does not fire its one link."""

    def __init__(self, reduction: Reduction, log_q: Number) -> None:
        links = _Links.of(reduction, reduction.folded_links, log_q)
        by_state = namespace(log_q).stack([links.log_q * (1 - links.state), links.log_q * links.state])
        self._log_idle_if = by_state[..., None].astype(log_q.dtype)
        """`[state, cause, 1]`"""
        self._into = links.background
        causes = len(self._into)
        self._members = Sparse.of_ones(self._into, np.arange(causes), (len(reduction.with_background), causes))

    def log_idle(self, potentials: Potentials) -> Number:
        """`[cause, case]`, from whichever of the chance and its complement is the smaller."""
        xp = namespace(potentials.folded)
        fires = (xp.exp(potentials.folded) * -xp.expm1(self._log_idle_if)).sum(0)
        idle = potentials.folded + self._log_idle_if
        return xp.where(fires < 0.5, xp.log1p(-xp.minimum(fires, 0.5)), xp.logaddexp(idle[0], idle[1]))

    def backgrounds(self, potentials: Potentials, log_idle: Number) -> Number:
        """`[state, background, case]`, in logarithms. One is off if all of its causes are idle."""
        return both_states(potentials.log_known_idle + self._members @ log_idle)

    def marginals(self, potentials: Potentials, log_idle: Number, posteriors: Number) -> Number:
        """`[cause, case]`, from the backgrounds' `posteriors[state, background, case]`, by Bayes' rule in each state.

        With r = P(off | present) / P(off), P(present | off) = P(present)·r and
        P(present | on) = P(present)·(1 − r·P(off)) / (1 − P(off)).
        """
        xp = namespace(log_idle)
        log_present = potentials.folded[1]
        log_idle = xp.maximum(log_idle, LEAST_LOG)
        log_off = (xp.maximum(potentials.log_known_idle, LEAST_LOG) + self._members @ log_idle)[self._into]
        log_ratio = xp.maximum(self._log_idle_if[1], LEAST_LOG) - log_idle
        given_off = xp.exp(xp.minimum(log_present + log_ratio, 0))
        on_if_present = -xp.expm1(xp.minimum(log_off + log_ratio, 0))
        given_on = xp.exp(log_present) * on_if_present / xp.maximum(-xp.expm1(log_off), _TINY)
        off, on = posteriors[:, self._into]
        return xp.clip(off * given_off + on * given_on, 0, 1)


def both_states(log_absent: Number) -> Number:
    """`[state, …]`: the log-chances of absence and of presence."""
    xp = namespace(log_absent)
    return xp.stack([log_absent, finite_log(-xp.expm1(log_absent))])
