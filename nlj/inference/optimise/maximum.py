"""The greatest likelihood of a circuit, or of a network's block, on each of its data sets; and what is near it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from nlj.inference.optimise import intervals, ridges
from nlj.inference.optimise.modes import Modes, PseudoCounts, Search, best_case, prior_part
from nlj.inference.optimise.newton import on_faces
from nlj.likelihood.protocol import Likelihood
from nlj.model.priors import Prior
from nlj.model.structure import Structure
from nlj.util.costs import PROFILE_BUDGET
from nlj.util.errors import ConvergenceError
from nlj.util.progress import spinner

_OPEN_WEIGHTS = np.array([[0.2], [0.8]])
"""Beyond profiles, the alternatives of open weights: any two that differ show which answers depend on them."""


def pseudo_counts(priors: Sequence[Prior]) -> PseudoCounts | None:
    """Beta priors as counts; None if they are all uniform."""
    shapes = np.reshape([(prior.body.a, prior.body.b, 1) for prior in priors], (-1, 3)) - 1
    return PseudoCounts(*shapes.T[..., None]) if shapes.any() else None


class Maximum:
    """The best weights for each data set: by likelihood, or with a `prior` by posterior density.

    Each of the likelihoods has some of the data sets.
    """

    def __init__(
        self,
        structure: Structure,
        likelihoods: list[Likelihood],
        prior: PseudoCounts | None,
        seed: int,
        describe: Callable[[int], str],
        start: np.ndarray | None = None,
    ) -> None:
        """`describe` names the fit of a data set, for a message."""
        self.structure = structure
        self.likelihoods = likelihoods
        self._prior = prior
        self._seed = seed
        self._describe = describe
        self._found = self._search(prior, start)
        best = _joined([modes for _, modes in self._found])
        weights, polarities = np.split(best.points[:, 0], [len(structure.weight_names)])
        self.weights = on_faces(weights).T
        """`[data set, weight]`"""
        self.polarities = polarities.T > 0
        self.log_likelihood = best.values[0] - prior_part(prior, weights)

    def _search(self, prior: PseudoCounts | None, start: np.ndarray | None) -> list[tuple[Search, Modes]]:
        def of_one(likelihood: Likelihood) -> tuple[Search, Modes]:
            search = Search.for_maximum(self.structure, likelihood, prior, self._seed)
            first = search if start is None else search.only_from(start)
            return search, best_case(first.run(likelihood))

        found = list(map(of_one, self.likelihoods))
        if not (converged := np.concatenate([modes.converged for _, modes in found])).all():
            what = self._describe(int(converged.argmin()))
            raise ConvergenceError(f"the fit of {what} did not converge: try another seed, or a prior")
        return found

    @cached_property
    def _most_likely(self) -> list[tuple[Search, Modes]]:
        """Identification and intervals speak of the data alone, whatever the prior."""
        return self._found if self._prior is None else self._search(None, None)

    @property
    def most_likely_polarities(self) -> list[np.ndarray]:
        """The best polarities without the prior, as `[unknown, data set]` for each likelihood."""
        found = self._found if self.is_beyond_profiles else self._most_likely
        return [best.points[self.weights.shape[1] :, 0] for _, best in found]

    @cached_property
    def is_beyond_profiles(self) -> bool:
        return self.likelihoods[0].is_mixture and intervals.work(self.likelihoods[0]) > PROFILE_BUDGET

    @spinner("Following profiles")
    def intervals(self, drop: float) -> intervals.Intervals:
        """Beyond profiles, a curvature that is overstated gives no limits."""
        if self.is_beyond_profiles:
            (likelihood,), ((_, best),) = self.likelihoods, self._found
            if not likelihood.overstates_curvature:
                return intervals.from_information(likelihood, best, drop)
            identified = intervals.settled_by_known_rows(likelihood)
            return intervals.Intervals(identified, np.full((2, *identified.shape), np.nan))
        pairs = zip(self.likelihoods, self._most_likely, strict=True)
        found = _joined([intervals.find(likelihood, search, best, drop) for likelihood, (search, best) in pairs])
        if np.isnan(found.limits).any():
            raise ConvergenceError("a profile-likelihood interval did not converge")
        return found

    @cached_property
    def identified(self) -> np.ndarray:
        """`[weight, data set]`"""
        return self.intervals(0).identified

    @cached_property
    @spinner("Following ridges")
    def alternatives(self) -> list[np.ndarray | None]:
        """For each data set that leaves weights open, others that are as good: `[alternative, weight]`."""
        if self.identified.all() or (self.is_beyond_profiles and self._prior is not None):
            return [None] * len(self.weights)
        if self.is_beyond_profiles:
            return [
                None if is_known.all() else np.where(is_known[None], weights[None], _OPEN_WEIGHTS)
                for weights, is_known in zip(self.weights, self.identified.T, strict=True)
            ]
        ends = np.cumsum([likelihood.size for likelihood in self.likelihoods])[:-1]
        parts = zip(self.likelihoods, self._most_likely, np.split(self.identified, ends, axis=1), strict=True)
        alternatives: list[np.ndarray | None] = []
        for likelihood, (_, best), identified in parts:
            as_good = ridges.equally_good(likelihood, best, identified).T
            for own, is_settled in zip(as_good, identified.min(0), strict=True):
                alternatives.append(None if is_settled else np.unique(own, axis=0))
        return alternatives


def _joined(parts: list[Any]) -> Any:
    """Records of blocks of groups, as one. The blocks may keep different numbers of modes, so only the first stays."""
    if isinstance(parts[0], Modes):
        parts = [part._replace(points=part.points[:, :1], values=part.values[:1]) for part in parts]
    return jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=-1), *parts)
