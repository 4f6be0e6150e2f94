"""Maximum-likelihood and maximum a posteriori weights."""

from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.cells import read_trials
from nlj.data.circuits import predict_by_group
from nlj.data.table import Data, DataOptions, Marks, Names, with_results
from nlj.errors import ConvergenceError, InputError
from nlj.fitting import profiles
from nlj.fitting.posteriors import Posterior, posteriors
from nlj.fitting.problem import Problem
from nlj.fitting.wide_profiles import MANY_WEIGHTS, SharedMetric
from nlj.integration.draws import Draws
from nlj.integration.peaks import unknown_polarities
from nlj.model.circuits import Circuit
from nlj.model.named_priors import PriorText, by_weight, check_terms, parse_prior
from nlj.model.priors import UNIFORM, Beta
from nlj.model.syntax import parse
from nlj.optimisation.likelihoods import Likelihood
from nlj.optimisation.newton import snap
from nlj.optimisation.search import Best, is_flat, search


class Fit:
    """The result of `fit` or `learn`. With `by=`, a Series becomes a frame of groups by terms, and a number a Series.

    Whatever needs profile likelihoods is computed when it is first asked for.
    """

    def __init__(self, problem: Problem, prior: Beta, seed: int, start: np.ndarray | None = None) -> None:
        self._problem, self._prior, self._seed = problem, prior, seed
        self._likelihoods = problem.likelihoods()
        self._by_block = self._search(prior, start)
        self._best = _joined(self._by_block)

    def _search(self, prior: Beta, start: np.ndarray | None) -> list[Best]:
        parts = [search(likelihood, self._problem.wiring, prior, self._seed, start) for likelihood in self._likelihoods]
        if not (converged := _joined(parts).converged).all():
            where = self._problem.trials.groups.describe(int(converged.argmin()))
            raise ConvergenceError(f"the fit of {self.formula!r}{where} did not converge: try another seed, or a prior")
        return parts

    @cached_property
    def _most_likely(self) -> list[Best]:
        """Identification and intervals speak of the data alone, whatever the prior."""
        return self._by_block if is_flat(self._prior) else self._search(UNIFORM, None)

    @cached_property
    def _flat(self) -> tuple[np.ndarray, np.ndarray]:
        identified, ranges = zip(*map(profiles.flat_ranges, self._likelihoods, self._most_likely), strict=True)
        return np.concatenate(identified), np.concatenate(ranges)

    def _by_term(self, values: np.ndarray, name: str) -> Any:
        terms, groups = pd.Index(self._problem.wiring.terms, name="term"), self._problem.trials.groups
        return pd.DataFrame(values, groups.index(), terms) if groups.labels else pd.Series(values[0], terms, name=name)

    def _by_group(self, values: np.ndarray, name: str) -> Any:
        groups = self._problem.trials.groups
        return pd.Series(values, groups.index(), name=name) if groups.labels else float(values[0])

    @property
    def formula(self) -> str:
        return self._problem.formula.text

    @property
    def weights(self) -> Any:
        """A maximiser, by term. Where `identified` is false, there are others as good."""
        return self._by_term(snap(self._best.weights), "weight")

    @property
    def identified(self) -> Any:
        return self._by_term(self._flat[0], "identified")

    @property
    def log_likelihood(self) -> Any:
        """Of the sequence of trials, at `weights`."""
        return self._by_group(self._best.log_likelihood, "log_likelihood")

    @property
    def aic(self) -> Any:
        return self._by_group(2 * self._dimensions - 2 * self._best.log_likelihood, "aic")

    @property
    def bic(self) -> Any:
        trials = self._problem.trials
        counts = np.maximum(np.bincount(trials.groups.of_row, trials.trials), 1)
        return self._by_group(self._dimensions * np.log(counts) - 2 * self._best.log_likelihood, "bic")

    @cached_property
    def _dimensions(self) -> np.ndarray:
        """How many combinations of the weights the design can tell apart: the slopes' rank at an ordinary point."""
        point = np.random.default_rng(0).uniform(0.5, 1, len(self._problem.wiring.features))
        ranks = []
        for likelihood, best in zip(self._likelihoods, self._most_likely, strict=True):
            weights = np.tile(point / np.sqrt(len(point) + 1), (likelihood.size, 1))
            ranks.append((profiles.slope_directions(likelihood, weights, best.generative)[0] > profiles.NULL).sum(1))
        return np.concatenate(ranks)

    @property
    def circuit(self) -> Any:
        """The fitted `Circuit`; with `by=`, a Series of them."""
        groups = self._problem.trials.groups
        return pd.Series(self._circuits, groups.index(), object, "circuit") if groups.labels else self._circuits[0]

    @cached_property
    def _circuits(self) -> list[Circuit]:
        return list(map(self._problem.circuit, snap(self._best.weights), self._best.generative))

    def predict(self, data: Data, *, missing: str = "error", na: Marks = None) -> np.ndarray:
        """The effect's probability in each row. With `by=`, the rows need those columns too."""
        return predict_by_group(self._circuits, self._problem.trials.groups, data, DataOptions(missing=missing, na=na))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight: `term`, `gate`, `weight`, `identified`, `lower`, `upper`, `log_likelihood`, `aic`, `bic`.

        The limits are a profile-likelihood interval. A weight that is not identified is NaN, with its flat range.
        """
        drop = profiles.drop_for(level)
        identified, ranges, start = self._flat[0], self._flat[1].copy(), 0
        for likelihood, best in zip(self._likelihoods, self._most_likely, strict=True):
            block = slice(start, start := start + likelihood.size)
            climb = self._shared_metric(likelihood, best)
            ranges[block][identified[block]] = profiles.limits(likelihood, best, identified[block], drop, climb)
        wiring, size = self._problem.wiring, identified.shape[1]
        columns = {
            "term": np.tile(np.array(wiring.terms, object), len(identified)),
            "gate": self._problem.gate_names(self._best.generative).ravel(),
            "weight": np.where(identified, snap(self._best.weights), np.nan).ravel(),
            "identified": identified.ravel(),
            "lower": ranges[..., 0].ravel(),
            "upper": ranges[..., 1].ravel(),
            **{name: np.repeat(np.asarray(getattr(self, name)), size) for name in ("log_likelihood", "aic", "bic")},
        }
        labels = self._problem.trials.groups.labels
        return with_results([(name, np.repeat(values, size)) for name, values in labels.items()], columns)

    def _shared_metric(self, likelihood: Likelihood, best: Best) -> SharedMetric | None:
        problem = self._problem
        if problem.trials.groups.size > 1 or len(problem.wiring.features) < MANY_WEIGHTS:
            return None
        at, unknown = (
            likelihood(best.weights, best.generative, np.zeros(1, int)),
            unknown_polarities(problem.wiring),
        )
        return SharedMetric(problem.wiring, next(problem.cells()), at, best.generative[0, unknown])

    def posteriors(self, prior: PriorText = "uniform") -> dict[str, Posterior]:
        """`posterior` of the same formula and data, for each group, by its labels."""
        found, labels = (
            posteriors(self._problem, prior, "auto", Draws(self._seed)),
            self._problem.trials.groups.labels,
        )
        return {", ".join(str(values[group]) for values in labels.values()): each for group, each in enumerate(found)}

    def __repr__(self) -> str:
        return f"Fit of {self.formula}\n{self.summary()}"


def _joined(parts: list[Best]) -> Best:
    return Best(*map(np.concatenate, zip(*parts, strict=True)))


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
    if not has_mode(prior):
        raise InputError(f"{prior} has no maximum to find: use beta(a,b) with a and b of at least 1, or a posterior")
    problem = Problem(parsed, read_trials([parsed], data, DataOptions(by, count, drop, missing, na)))
    check_terms(choice, [problem.wiring])
    return Fit(problem, Beta(*np.array([astuple(each.body) for each in by_weight(choice, problem.wiring)]).T), seed)


def has_mode(prior: PriorText) -> bool:
    choice = parse_prior(prior)
    named = choice.values() if isinstance(choice, dict) else [choice]
    return all(each.family in ("uniform", "beta") and min(each.parameters, default=1) >= 1 for each in named)
