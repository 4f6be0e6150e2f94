"""Each case's **scores**: the derivatives of its log-probability in every feature's θ = −log(1 − ω).

They come from the pass back (Darwiche 2003), in NumPy. A noisy-OR that is absent with chance Q, before the findings,
adds P(present | findings)·Q / (1 − Q) − P(absent | findings) to the score of each link that is on.
"""

from collections.abc import Sequence

import numpy as np

from nlj.elimination.junction_tree import Gates, Semiring, Watchers
from nlj.elimination.potentials import Potentials
from nlj.elimination.propagation import Parameters, Propagation, Result
from nlj.elimination.reduction import KNOWN, FactorTable, NoisyOr
from nlj.elimination.tree_plan import TreePlan
from nlj.util.sparse import Sparse


class Scoring(Propagation):
    """The plan must fold nothing, and no free weight may be 0 or 1."""

    def __init__(self, plan: TreePlan, parameters: Parameters, ring: Semiring) -> None:
        super().__init__(plan, parameters, ring)
        self._weights = parameters.weights
        self._slopes: dict[int, tuple[list[int], np.ndarray]] = {}

    def scores(self, values: np.ndarray, is_set: np.ndarray) -> Result:
        """In place of the marginals, the result has the scores, `[feature, case]`."""
        kinds = self._plan.reduction
        scores = np.zeros((len(self._log_q), values.shape[1]))  # the last is `CERTAIN`'s
        potentials = self._unary.potentials(values, is_set)
        if not self._plan.cliques:
            self._add_unary(scores, potentials, np.zeros((2, 0, values.shape[1])), values, is_set)
            return Result(potentials.log_scale, 0 * potentials.log_scale, scores[:-1])
        sums = self._pass_up(self._in_tree(potentials)[0], values, is_set, keep=True)

        def of_clique(place: int, belief: np.ndarray) -> None:
            clique, factors = self._plan.cliques[place], self._plan.factors
            for table in (factors.tables[number] for number in clique.tables if number not in factors.starts):
                if isinstance(table.source, NoisyOr):
                    posterior = self._posterior(table, clique.scope, belief, is_set)
                    self._add_noisy_or(scores, table.source, table.places[:-1], posterior)
                elif table.source is not None and (of_rows := kinds.net.families[table.source].scores):
                    posterior = self._in_all_rows(table, self._posterior(table, clique.scope, belief, is_set), values)
                    for features, own in of_rows(self._weights, posterior):
                        scores[features] += own

        def of_gates(gates: Gates, inside: np.ndarray, outside: np.ndarray) -> None:
            """Gates commute, so each may be taken for the last: its θ moves what is still off after them all."""
            ring, cases = self._ring, values.shape[1]
            for before, link in gates:
                off = inside.reshape(before, 2, -1)[:, 0].reshape(-1, cases)
                by_state = outside.reshape(before, 2, -1).swapaxes(0, 1).reshape(2, -1, cases)
                if_off, if_on = (ring.plain(ring.inner(off, own)) for own in by_state)
                scores[self._plan.factors.gate_features[link]] += if_on - if_off

        posteriors, _ = self._pass_back(sums, Watchers(of_clique, of_gates))
        self._add_unary(scores, potentials, posteriors, values, is_set)
        return Result(potentials.log_scale + sums.log_total, sums.least, scores[:-1])

    def _posterior(
        self, table: FactorTable, scope: Sequence[int], belief: np.ndarray, is_set: np.ndarray
    ) -> np.ndarray:
        """Of a table's unknown variables, in its own order, with the cases last. It is 0 where the table is cut."""
        unknown = [place for place in table.places if place != KNOWN]
        lacking = tuple(axis for axis, place in enumerate(scope) if place not in unknown)
        found = self._ring.plain(self._ring.total(belief, lacking))
        in_scope = [place for place in scope if place in unknown]
        found = found.transpose([*map(in_scope.index, unknown), len(unknown)])
        return found if table.owner is None else found * ~is_set[self._plan.reduction.row[table.owner]]

    def _in_all_rows(self, table: FactorTable, posterior: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`[row, state, case]`, over the known variables too."""
        reduction, cases = self._plan.reduction, values.shape[1]
        assert isinstance(table.source, int)
        family = [*reduction.net.families[table.source].parents, table.source]
        for axis, (member, place) in enumerate(zip(family, table.places, strict=True)):
            if place == KNOWN:
                is_in_state = np.arange(reduction.net.states[member])[:, None] == values[reduction.row[member]].clip(0)
                later = (1,) * (posterior.ndim - axis - 1)
                posterior = np.expand_dims(posterior, axis) * is_in_state.reshape(-1, *later, cases)
        return posterior.reshape(-1, *posterior.shape[-2:])

    def _add_noisy_or(
        self, scores: np.ndarray, noisy_or: NoisyOr, causes: tuple[int, ...], posterior: np.ndarray
    ) -> None:
        if noisy_or.place not in self._slopes:
            self._slopes[noisy_or.place] = self._slopes_of(noisy_or, causes)
        features, slopes = self._slopes[noisy_or.place]
        for feature, own in zip(features, slopes @ posterior.reshape(slopes.shape[1], -1), strict=True):
            scores[feature] += own

    def _slopes_of(self, noisy_or: NoisyOr, causes: tuple[int, ...]) -> tuple[list[int], np.ndarray]:
        """Its features, and the derivatives of the logarithms of its table, `[feature, entry]`."""
        table = self._noisy_or(noisy_or, causes).reshape(-1, 2)
        by_entry = np.full(table.shape, -1.0)
        by_entry[:, 1] = np.where(table[:, 1] > 0, table[:, 0] / table[:, 1], 0)
        rows = np.arange(len(table))
        is_on = np.ones((len(noisy_or.leaks) + len(noisy_or.links), len(table)))
        for own, (cause, state, _) in zip(is_on[len(noisy_or.leaks) :], noisy_or.links, strict=True):
            own *= rows >> (len(causes) - 1 - causes.index(cause)) & 1 == state
        features = [*noisy_or.leaks, *(feature for _, _, feature in noisy_or.links)]
        return features, (is_on[..., None] * by_entry[None]).reshape(-1, table.size)

    def _add_unary(
        self, scores: np.ndarray, potentials: Potentials, posteriors: np.ndarray, values: np.ndarray, is_set: np.ndarray
    ) -> None:
        """The links that are summed outside the tree: those of known causes, and those of silent noisy-ORs."""
        kinds, unary = self._plan.reduction, self._unary
        seen_absent = (values[kinds.silent] == 0) & ~is_set[kinds.silent]
        by_state = np.concatenate([np.exp(potentials.loose), posteriors[:, : kinds.first_background]], axis=1)
        parentless = slice(kinds.loose.start, kinds.inner.start)
        of_parentless = by_state[:, : parentless.stop - parentless.start] * ~is_set[None, parentless]
        absent, present = np.concatenate([of_parentless, posteriors[:, kinds.first_background :]], axis=1)
        log_absent = potentials.log_absent[kinds.loose.start :]
        odds = np.where(log_absent < 0, 1 / np.expm1(-log_absent), 0)
        by_noisy_or = np.concatenate([-1.0 * seen_absent, present * odds - absent])

        known, silent = unary.known_links, unary.silent_links
        of_known = by_noisy_or[known.rows] * unary.holding(values)[known.columns]
        of_silent = -by_state.reshape(-1, values.shape[1])[silent.rows] * seen_absent[silent.columns]
        features = kinds.net.feature[np.r_[kinds.known_links, kinds.silent_links]] % len(scores)
        scores += (
            Sparse.of_ones(features, np.arange(len(features)), (len(scores), len(features)))
            @ np.r_[of_known, of_silent]
        )
