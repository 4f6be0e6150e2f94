"""The posterior of a formula's weights: from the evidence's grids where they reach, and by NUTS beyond."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.cells import Cells, read_trials
from nlj.data.circuits import read_causes
from nlj.data.distinct import distinct_flags
from nlj.data.table import Data, DataOptions, Marks, Names
from nlj.errors import InputError, TooLargeError, check_level, require_extra
from nlj.fitting.problem import Problem
from nlj.integration import marginals
from nlj.integration.draws import Draws, check_method
from nlj.integration.limits import TooCostlyError
from nlj.integration.marginals import Marginal
from nlj.integration.peaks import find_peaks
from nlj.integration.planner import integrate
from nlj.integration.results import Accuracy
from nlj.kernels.gates import Gate
from nlj.model.evaluation import features_on
from nlj.model.named_priors import Component, Named, PriorText, check_terms, components, parse_prior
from nlj.model.syntax import parse


@dataclass(frozen=True, repr=False)
class Posterior:
    """The result of `posterior`."""

    _problem: Problem
    _cells: Cells
    _mixture: Sequence[Component]
    method: str
    """`exact`, `adaptive` or `sampled`."""
    _marginals: Sequence[Marginal] = ()
    draws: np.ndarray | None = None
    """`[chain, draw, weight]`, if the method is `sampled`."""
    _diverging: np.ndarray | None = None

    @property
    def mean(self) -> pd.Series:
        if self.draws is not None:
            means = self.draws.mean((0, 1))
        else:
            means = np.array([marginal.mean for marginal in self._marginals])
        return pd.Series(means, pd.Index(self._problem.wiring.terms, name="term"), name="mean")

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight: `term`, `gate`, `mean`, `sd`, the equal-tailed interval `lower, upper`, the mean's standard
        `error` and the `method`; if sampled, also `r_hat` and the effective sample size `ess`."""
        tails, wiring = [(1 - check_level(level)) / 2, (1 + level) / 2], self._problem.wiring
        if self.draws is not None:
            from nlj.integration.diagnostics import diagnose

            found = diagnose(dict(zip(wiring.terms, np.moveaxis(self.draws, 2, 0), strict=True))).reset_index(drop=True)
            lower, upper = np.quantile(self.draws, tails, axis=(0, 1))
        else:
            found = pd.DataFrame([{"mean": m.mean, "sd": m.sd, "error": m.error} for m in self._marginals])
            lower, upper = np.transpose([np.interp(tails, *m.distribution[::-1]) for m in self._marginals])
        gates = self._problem.gate_names(np.array(True))
        first = pd.DataFrame({"term": wiring.terms, "gate": gates}).join(found[["mean", "sd"]])
        return first.assign(lower=lower, upper=upper, error=found.error, method=self.method).join(
            found.filter(["r_hat", "ess"])
        )

    def density(self, points: int = 200) -> pd.DataFrame:
        """Each weight's marginal density, by term: its mean in each of `points` equal bins, by their middles."""
        edges = np.linspace(0, 1, points + 1)
        if self.draws is None:
            masses = [np.diff(np.r_[0, np.interp(edges[1:-1], *m.distribution), 1]) for m in self._marginals]
        else:
            masses = [np.histogram(draws, edges)[0] / draws.size for draws in np.moveaxis(self.draws, 2, 0)]
        return pd.DataFrame(
            np.transpose(masses) * points, pd.Index(edges[1:] - 0.5 / points, name="weight"), self.mean.index
        )

    def predict(self, data: Data, *, missing: str = "error", na: Marks = None) -> np.ndarray:
        """The effect's probability in each row, averaged over the weights."""
        structure, cells = self._problem.structure, self._cells
        x = read_causes(structure, data, [], DataOptions(missing=missing, na=na))[1]
        pattern, examples = distinct_flags(x)
        if self.draws is not None:
            draws = self.draws.reshape(-1, structure.size)
            return np.mean([self._problem.circuit(w)(x[examples]) for w in draws[:: 1 + len(draws) // 4001]], axis=0)[
                pattern
            ]
        # The evidence with one more trial that shows the effect, over the evidence as it is.
        new = np.asarray(features_on(structure, x[examples])).T
        base, ratios = integrate(self._mixture, cells, Accuracy()).log_evidence, []
        for start in range(0, len(new), 64):
            extra = np.eye(len(new[start : start + 64]))
            counts = (np.r_[old.repeat(len(extra), axis=1), extra] for old in cells[1:])
            extended = Cells(np.r_[cells.on, new[start : start + 64]], *counts).merged()
            ratios.append(integrate(self._mixture, extended, Accuracy()).log_evidence - base)
        return np.exp(np.concatenate(ratios).clip(max=0))[pattern]

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree`."""
        if self.draws is None:
            raise InputError(f"this posterior is {self.method}, and has no draws: for them, use the method sampled")
        require_extra("arviz_base", "arviz")
        from arviz_base import from_dict

        groups: dict[str, Any] = {"posterior": {"weight": self.draws}, "sample_stats": {"diverging": self._diverging}}
        return from_dict(groups, coords={"term": self._problem.wiring.terms}, dims={"weight": ["term"]})

    def __repr__(self) -> str:
        return f"Posterior of {self._problem.formula.text}\n{self.summary()}"


def posterior(
    formula: str,
    data: Data,
    *,
    prior: PriorText = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    method: str = "auto",
    seed: int = 0,
    draws: int = 1000,
    max_draws: int = 16_000,
    progress: bool = True,
) -> Posterior:
    """The posterior of the weights. The first arguments are those of `evidence`.

    >>> posterior("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}).mean.round(3).to_dict()
    {'1': 0.322, 'A': 0.556}

    Args:
        method: `exact`, `sampled`, or `auto` to choose from the cost.
        draws: for each of four chains. They double until the chains have mixed, or past `max_draws` are refused.
    """
    parsed = parse(formula)
    problem = Problem(parsed, read_trials([parsed], data, DataOptions(None, count, drop, missing, na)))
    return posteriors(problem, prior, method, Draws(seed, draws, max_draws, progress))[0]


def posteriors(problem: Problem, prior: PriorText, method: str, options: Draws) -> list[Posterior]:
    """One for each group."""
    check_method(method)
    if Gate.EITHER in problem.wiring.gate:
        raise InputError("a posterior of weights needs their polarities: write + or -, and weigh the two with compare")
    problem.check_possible()
    choice = parse_prior(prior)
    check_terms(choice, [problem.wiring])
    mixture = components(choice.for_strength() if isinstance(choice, Named) else choice, problem.wiring)
    groups = (block.select(slice(i, i + 1)) for block in problem.cells() for i in range(block.size))
    return [_one(problem, cells, mixture, method, options) for cells in groups]


def _one(problem: Problem, cells: Cells, mixture: Sequence[Component], method: str, options: Draws) -> Posterior:
    priors = mixture[0].priors
    is_beta, bodies = all(prior.is_beta for prior in priors), [prior.body for prior in priors]
    if method != "auto" and not is_beta:
        raise InputError(f"the method {method} needs uniform or Beta priors: leave it to auto")
    if method != "sampled" and is_beta:
        try:
            found = marginals.exactly(
                problem.wiring, cells, bodies, method == "exact" or problem.trials.groups.size < 3
            )
            return Posterior(problem, cells, mixture, "exact", found)
        except TooCostlyError:
            if method == "exact":
                raise
    if method == "auto":
        try:
            return Posterior(problem, cells, mixture, "adaptive", marginals.on_windows(mixture, cells, options.seed))
        except TooCostlyError:
            if not is_beta:
                raise TooLargeError("this posterior is past a grid's reach, and NUTS needs a Beta prior") from None
    from nlj.fitting.nuts import sample  # NumPyro takes as long to import as JAX

    top = find_peaks(problem.wiring, cells, priors)
    draws = sample(problem.structure, cells, bodies, top.weights[0], top.curvature[0], options)
    return Posterior(problem, cells, mixture, "sampled", (), *draws)
