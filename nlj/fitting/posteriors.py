"""The posterior of a formula's weights: from the evidence's grids where they reach, and by NUTS beyond."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.cells import Cells, read_trials
from nlj.data.circuits import read_causes
from nlj.data.distinct import distinct_flags
from nlj.data.table import Data, Names, as_list
from nlj.errors import InputError, require_extra
from nlj.fitting.likelihoods import OnCells
from nlj.fitting.newton import with_pseudo_counts
from nlj.fitting.problem import Problem, check_level
from nlj.fitting.search import objective_of, search
from nlj.integration import exact
from nlj.integration.draws import Draws, check_method
from nlj.integration.limits import TooCostlyError
from nlj.integration.marginals import base_of, marginals
from nlj.kernels.gates import Gate
from nlj.kernels.quadrature import Rule
from nlj.model.evaluation import features_on
from nlj.model.priors import Beta, parse_prior
from nlj.model.syntax import parse

_EDGES = np.sin(np.linspace(0, np.pi / 2, 8001)) ** 2
"""Of the bins in which a marginal is summed: closest at the ends, where a posterior can be narrowest."""


@dataclass(frozen=True, repr=False)
class Posterior:
    """The result of `posterior`."""

    _problem: Problem
    _cells: Cells
    _prior: Beta
    _marginals: list[tuple[Rule, np.ndarray]] | None
    draws: np.ndarray | None = None
    """`[chain, draw, weight]`, if the method is `sampled`."""
    _diverging: np.ndarray | None = None

    @property
    def method(self) -> str:
        return "exact" if self.draws is None else "sampled"

    @property
    def mean(self) -> pd.Series:
        if self.draws is not None:
            means = self.draws.mean((0, 1))
        else:
            means = np.array([masses @ rule.p for rule, masses in self._marginals or []])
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
            spreads = [np.sqrt(masses @ (rule.p - masses @ rule.p) ** 2) for rule, masses in self._marginals or []]
            found = pd.DataFrame({"mean": self.mean.to_numpy(), "sd": spreads, "error": 0.0})
            lower, upper = np.transpose([np.interp(tails, np.r_[0, bins.cumsum()], _EDGES) for bins in self._bins().T])
        gates = self._problem.gate_names(np.array(True))
        first = pd.DataFrame({"term": wiring.terms, "gate": gates}).join(found[["mean", "sd"]])
        return first.assign(lower=lower, upper=upper, error=found.error, method=self.method).join(
            found.filter(["r_hat", "ess"])
        )

    def _bins(self) -> np.ndarray:
        """`[bin, weight]`: the base density's exact mass, times the polynomial interpolated to the bin's middle."""
        from scipy.special import betainc

        base, middles = base_of(self._prior), (_EDGES[1:] + _EDGES[:-1]) / 2
        a, b = base.a, base.b
        prior = np.where(middles < 0.5, np.diff(betainc(a, b, _EDGES)), -np.diff(betainc(b, a, 1 - _EDGES)))
        columns = []
        for rule, masses in self._marginals or []:
            # Lagrange's formula, whose weights for a Gauss–Jacobi rule are ±√(p·q·mass), in logarithms.
            gaps = middles[:, None] - rule.p
            log_gaps = np.log(np.maximum(np.abs(gaps), 1e-300))
            with np.errstate(divide="ignore"):
                log_nodes = np.log(masses) + (np.log(rule.p * rule.q) - rule.log_mass) / 2
                logs = (log_gaps.sum(1) + np.log(prior))[:, None] - log_gaps + log_nodes
            signs = (-1.0) ** (np.arange(len(rule.p)) + (gaps < 0).sum(1)[:, None]) * np.where(gaps < 0, -1, 1)
            columns.append(np.abs((signs * np.exp(logs - logs.max())).sum(1)))
        return np.transpose(columns) / np.sum(columns, axis=1)

    def density(self, points: int = 200) -> pd.DataFrame:
        """Each weight's marginal density, by term: its mean in each of `points` equal bins, by their middles."""
        edges = np.linspace(0, 1, points + 1)
        if self.draws is None:
            masses = [np.diff(np.interp(edges, _EDGES, np.r_[0, bins.cumsum()])) for bins in self._bins().T]
        else:
            masses = [np.histogram(draws, edges)[0] / draws.size for draws in np.moveaxis(self.draws, 2, 0)]
        return pd.DataFrame(
            np.transpose(masses) * points, pd.Index(edges[1:] - 0.5 / points, name="weight"), self.mean.index
        )

    def predict(self, data: Data, *, missing: str = "error") -> np.ndarray:
        """The effect's probability in each row, averaged over the weights."""
        structure, cells = self._problem.structure, self._cells
        x = read_causes(structure, data, [], missing)[1]
        pattern, examples = distinct_flags(x)
        if self.draws is not None:
            draws = self.draws.reshape(-1, structure.size)
            return np.mean([self._problem.circuit(w)(x[examples]) for w in draws[:: 1 + len(draws) // 4001]], axis=0)[
                pattern
            ]
        # The evidence with one more trial that shows the effect, over the evidence as it is.
        new = np.asarray(features_on(structure, x[examples])).T
        priors, ratios = (self._prior,) * structure.size, []
        base = exact.log_evidence(self._problem.wiring, cells, priors)
        for start in range(0, len(new), 64):
            on = np.r_[cells.on, new[start : start + 64]]
            cell, kept = distinct_flags(on)
            extra = np.eye(len(kept))[:, cell[len(cells.on) :]]
            counts = (np.bincount(cell[: len(cells.on)], n[:, 0], len(kept))[:, None] + extra for n in cells[1:])
            ratios.append(exact.log_evidence(self._problem.wiring, Cells(on[kept], *counts), priors) - base)
        return np.exp(np.concatenate(ratios))[pattern]

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree`."""
        if self.draws is None:
            raise InputError("this posterior is exact, and has no draws: for them, use the method sampled")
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
    prior: str = "uniform",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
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
    problem = Problem(parsed, read_trials([parsed], data, [], count, as_list(drop), missing))
    return posteriors(problem, parse_prior(prior), method, Draws(seed, draws, max_draws, progress))[0]


def posteriors(problem: Problem, prior: Beta, method: str, options: Draws) -> list[Posterior]:
    """One for each group."""
    check_method(method)
    if Gate.EITHER in problem.wiring.gate:
        raise InputError("a posterior of weights needs their polarities: write + or -, and weigh the two with compare")
    problem.check_possible()
    groups = (block.select(slice(i, i + 1)) for block in problem.cells() for i in range(block.size))
    return [_one(problem, cells, prior, method, options) for cells in groups]


def _one(problem: Problem, cells: Cells, prior: Beta, method: str, options: Draws) -> Posterior:
    if method != "sampled":
        try:
            return Posterior(problem, cells, prior, marginals(problem.wiring, cells, prior))
        except TooCostlyError:
            if method == "exact":
                raise
    from nlj.fitting.nuts import sample  # NumPyro takes as long to import as JAX

    likelihood, first = OnCells(problem.structure, cells), np.zeros(1, int)
    mode = search(likelihood, problem.wiring, Beta(prior.a + 1, prior.b + 1), options.seed, None)
    density = with_pseudo_counts(objective_of(likelihood, mode.generative, first), prior.a, prior.b)
    curvature = density(mode.weights, first).curvature[0]
    return Posterior(
        problem, cells, prior, None, *sample(problem.structure, cells, prior, mode.weights[0], curvature, options)
    )
