"""Maximum-likelihood and maximum a posteriori weights."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.data.circuits import predict_by_group
from nlj.data.table import Data, DataOptions, Marks
from nlj.display import as_html, as_text
from nlj.fitting.maximum import Maximum
from nlj.fitting.posteriors import Posterior, posterior_of
from nlj.fitting.problem import Problem
from nlj.inference import intervals
from nlj.inference.mcmc import Draws
from nlj.inference.modes import PseudoCounts
from nlj.model.circuits import Circuit
from nlj.model.named_priors import PriorText


class Estimates(NamedTuple):
    """Each field starts with `[group]`."""

    weights: np.ndarray
    polarities: np.ndarray
    log_likelihood: np.ndarray


class Fit:
    """The result of `fit` or `learn`. With `by=`, a Series becomes a frame of groups by terms, and a number a Series.

    Whatever needs profile likelihoods is computed when it is first asked for.
    """

    def __init__(
        self, problem: Problem, prior: PseudoCounts | None, seed: int, start: np.ndarray | None = None
    ) -> None:
        self._problem = problem
        self._groups = problem.groups
        self._seed = seed
        self._is_learned = start is not None
        self._weights, self._polarities, self._log_likelihood = self._estimate(prior, start)

    def _estimate(self, prior: PseudoCounts | None, start: np.ndarray | None) -> Estimates:
        problem = self._problem
        self._maximum = Maximum(problem.structure, problem.likelihoods(), prior, self._seed, self._describe, start)
        problem.check_some_polarities_fit(self._maximum.log_likelihood)
        return Estimates(self._maximum.weights, self._maximum.polarities, self._maximum.log_likelihood)

    def _describe(self, group: int) -> str:
        return f"{self._problem.text!r:.200}{self._groups.describe(group)}"

    def _intervals(self, drop: float) -> intervals.Intervals:
        return self._maximum.intervals(drop)

    @property
    def formula(self) -> str:
        return self._problem.text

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
        counts = np.maximum(np.bincount(self._groups.of_row, self._problem.trials_of_row), 1)
        return self._groups.by_group(self._dimensions * np.log(counts) - 2 * self._log_likelihood, "bic")

    @cached_property
    def _dimensions(self) -> np.ndarray:
        """How many combinations of the weights the design can tell apart."""
        blocks = zip(self._problem.blocks, self._maximum.most_likely_polarities, strict=True)
        structure = self._problem.structure
        return np.concatenate([intervals.dimensions(structure, packed, n > 0, own) for (packed, _, n), own in blocks])

    @property
    def circuit(self) -> Any:
        """The fitted `Circuit`; with `by=`, a Series of them."""
        return self._groups.by_group(self._circuits, "circuit")

    @cached_property
    def _circuits(self) -> list[Circuit]:
        circuits = list(map(self._problem.circuit, self._weights, self._polarities))
        if self._is_learned:  # learned rules are there because the data asked for them
            return circuits
        for circuit, alternatives in zip(circuits, self._maximum.alternatives, strict=True):
            if alternatives is not None:
                circuit.alternatives = self._problem.structure.by_feature(alternatives)
        return circuits

    @property
    def model(self) -> Any:
        """The fitted circuit, or if it was a network that was fitted, that."""
        return self.circuit

    @property
    def network(self) -> Any:
        """The fitted `Network`; with `by=`, a Series of them."""
        from nlj.reasoning.sources import network

        return self._groups.by_group(list(map(network, self._circuits)), "network")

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

    def posterior(
        self,
        prior: PriorText = "uniform",
        *,
        method: str = "auto",
        draws: int = Draws.draws,
        max_draws: int = Draws.max_draws,
    ) -> Posterior:
        """`posterior` of the same formula, data and groups."""
        return self._posterior(prior, method, Draws(self._seed, draws, max_draws))

    def _posterior(self, prior: PriorText, method: str, options: Draws) -> Posterior:
        return posterior_of(self._problem, prior, method, options)

    def __repr__(self) -> str:
        return as_text(f"Fit of {self.formula}", self.summary())

    def _repr_html_(self) -> str:
        return as_html(f"Fit of {self.formula}", self.summary())
