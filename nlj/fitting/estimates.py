"""Maximum-likelihood and maximum a posteriori weights."""

from functools import cached_property
from itertools import chain
from typing import Any

import jax
import numpy as np
import pandas as pd

from nlj.data.cells import read_trials
from nlj.data.circuits import predict_by_group
from nlj.data.table import Data, DataOptions, Marks, Names
from nlj.display import as_html, as_text
from nlj.errors import ConvergenceError, InputError, check_seed
from nlj.fitting.posteriors import Posterior, posterior_of
from nlj.fitting.problem import Problem
from nlj.inference import intervals, ridges
from nlj.inference.mcmc import Draws
from nlj.inference.modes import Modes, PseudoCounts, Search, best_case, prior_part
from nlj.inference.newton import on_faces
from nlj.model.circuits import Circuit
from nlj.model.named_priors import PriorText, by_weight, check_terms, parse_prior
from nlj.model.syntax import parse


class Fit:
    """The result of `fit` or `learn`. With `by=`, a Series becomes a frame of groups by terms, and a number a Series.

    Whatever needs profile likelihoods is computed when it is first asked for.
    """

    def __init__(
        self, problem: Problem, prior: PseudoCounts | None, seed: int, start: np.ndarray | None = None
    ) -> None:
        self._problem, self._prior, self._seed, self._size = problem, prior, seed, len(problem.structure.weight_names)
        self._groups, self._likelihoods = problem.trials.groups, problem.likelihoods()
        self._found, self._is_learned = self._search(prior, start), start is not None
        best = _joined([modes for _, modes in self._found])
        weights, self._polarities = best.points[: self._size, 0], best.points[self._size :, 0].T > 0
        self._weights, self._log_likelihood = on_faces(weights).T, best.values[0] - prior_part(prior, weights)

    def _search(self, prior: PseudoCounts | None, start: np.ndarray | None) -> list[tuple[Search, Modes]]:
        """For each block of groups."""
        found = []
        for likelihood in self._likelihoods:
            search = Search.for_maximum(self._problem.structure, likelihood, prior, self._seed)
            found.append((search, best_case((search if start is None else search.only_from(start)).run(likelihood))))
        if not (converged := np.concatenate([modes.converged for _, modes in found])).all():
            where = self._groups.describe(int(converged.argmin()))
            raise ConvergenceError(f"the fit of {self.formula!r}{where} did not converge: try another seed, or a prior")
        self._problem.check_some_polarities_fit(np.concatenate([modes.values[0] for _, modes in found]))
        return found

    @cached_property
    def _most_likely(self) -> list[tuple[Search, Modes]]:
        """Identification and intervals speak of the data alone, whatever the prior."""
        return self._found if self._prior is None else self._search(None, None)

    def _intervals(self, drop: float) -> intervals.Intervals:
        pairs = zip(self._likelihoods, self._most_likely, strict=True)
        found = _joined([intervals.find(likelihood, search, best, drop) for likelihood, (search, best) in pairs])
        if np.isnan(found.limits).any():
            raise ConvergenceError("a profile-likelihood interval did not converge")
        return found

    @property
    def formula(self) -> str:
        return self._problem.formula.text

    @property
    def weights(self) -> Any:
        """The free ones at a maximum, by term or name. Where `identified` is false, there are others as good."""
        return self._problem.by_term(self._weights, "weight", self._groups)

    @property
    def identified(self) -> Any:
        return self._problem.by_term(self._identified.T, "identified", self._groups)

    @cached_property
    def _identified(self) -> np.ndarray:
        return self._intervals(0).identified

    @property
    def log_likelihood(self) -> Any:
        """Of the sequence of trials, at `weights`."""
        return self._groups.by_group(self._log_likelihood, "log_likelihood")

    @property
    def aic(self) -> Any:
        return self._groups.by_group(2 * self._dimensions - 2 * self._log_likelihood, "aic")

    @property
    def bic(self) -> Any:
        trials = self._problem.trials
        counts = np.maximum(np.bincount(trials.groups.of_row, trials.trials), 1)
        return self._groups.by_group(self._dimensions * np.log(counts) - 2 * self._log_likelihood, "bic")

    @cached_property
    def _dimensions(self) -> np.ndarray:
        """How many combinations of the weights the design can tell apart."""
        blocks = zip(self._problem.blocks, self._most_likely, strict=True)
        return np.concatenate(
            [
                intervals.dimensions(self._problem.structure, packed, trials > 0, best.points[self._size :, 0])
                for (packed, _, trials), (_, best) in blocks
            ]
        )

    @property
    def circuit(self) -> Any:
        """The fitted `Circuit`; with `by=`, a Series of them."""
        return self._groups.by_group(self._circuits, "circuit")

    @cached_property
    def _circuits(self) -> list[Circuit]:
        circuits = list(map(self._problem.circuit, self._weights, self._polarities))
        if self._is_learned or self._identified.all():  # learned rules are there because the data asked for them
            return circuits
        ends = np.cumsum([likelihood.size for likelihood in self._likelihoods])[:-1]
        blocks = zip(self._likelihoods, self._most_likely, np.split(self._identified, ends, axis=1), strict=True)
        found = (ridges.equally_good(likelihood, best, identified).T for likelihood, (_, best), identified in blocks)
        for circuit, alternatives, identified in zip(circuits, chain(*found), self._identified.T, strict=True):
            if not identified.all():
                circuit.alternatives = self._problem.structure.by_feature(np.unique(alternatives, axis=0))
        return circuits

    def predict(self, data: Data, *, missing: str = "error", na: Marks = None) -> np.ndarray:
        """The effect's probability in each row, or NaN where the data left it open.

        With `by=`, the rows need those columns too.
        """
        return predict_by_group(
            self._problem.named, self._circuits, self._groups, data, DataOptions(missing=missing, na=na)
        )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight: `term`, `gate`, `weight`, `identified`, `lower`, `upper`, `log_likelihood`, `aic`, `bic`.

        The limits are a profile-likelihood interval. A weight that is not identified is NaN, with its flat range.
        A fixed weight is its own limits.
        """
        identified, (lower, upper) = self._intervals(intervals.drop_for(level))
        by_record = self._problem.by_record
        columns = {
            "weight": by_record(np.where(identified.T, self._weights, np.nan)),
            "identified": by_record(identified.T, if_fixed=True),
            "lower": by_record(lower.T),
            "upper": by_record(upper.T),
        }
        for name in ("log_likelihood", "aic", "bic"):
            columns[name] = np.repeat(np.asarray(getattr(self, name)), len(self._problem.listed))
        return self._problem.records(self._polarities, columns, self._groups)

    def posterior(self, prior: PriorText = "uniform") -> Posterior:
        """`posterior` of the same formula, data and groups."""
        return posterior_of(self._problem, prior, "auto", Draws(self._seed))

    def __repr__(self) -> str:
        return as_text(f"Fit of {self.formula}", self.summary())

    def _repr_html_(self) -> str:
        return as_html(f"Fit of {self.formula}", self.summary())


def _joined(parts: list[Any]) -> Any:
    """Records of blocks of groups, as one. The blocks may keep different numbers of modes, so only the first stays."""
    if isinstance(parts[0], Modes):
        parts = [part._replace(points=part.points[:, :1], values=part.values[:1]) for part in parts]
    return jax.tree.map(lambda *blocks: np.concatenate(blocks, axis=-1), *parts)


def fit(
    formula: str,
    data: Data,
    *,
    by: Names = None,
    prior: PriorText = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    seed: int = 0,
) -> Fit:
    """The weights of greatest likelihood, or of greatest posterior density under a `prior`; they can be exactly 0 or 1.

    >>> fit("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}).weights.round(4).to_dict()
    {'1': 0.25, 'A': 0.6667}

    The arguments are those of `evidence`. `seed` draws the starts, of which there are several unless the model is a
    plain noisy-OR.

    Raises:
        ConvergenceError: rather than return weights that are not a maximum.
    """
    parsed, choice = parse(formula), parse_prior(prior)
    check_seed(seed)
    if not has_mode(prior):
        raise InputError(f"{prior} has no maximum to find: use beta(a,b) with a and b of at least 1, or a posterior")
    problem = Problem(parsed, read_trials([parsed], data, DataOptions(by, count, drop, missing, na)))
    check_terms(choice, [problem.structure])
    shapes = np.reshape([(p.body.a, p.body.b, 1) for p in by_weight(choice, problem.structure)], (-1, 3)) - 1
    return Fit(problem, PseudoCounts(*shapes.T[..., None]) if shapes.any() else None, seed)


def has_mode(prior: PriorText) -> bool:
    choice = parse_prior(prior)
    named = choice.values() if isinstance(choice, dict) else [choice]
    return all(each.family in ("uniform", "beta") and min(each.parameters, default=1) >= 1 for each in named)
