"""The posterior of one block on one data set: from grids where they reach, and from samplers beyond."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nlj.dataset.cells import Cells
from nlj.dataset.entangled import Completions
from nlj.inference.planner import integrate
from nlj.inference.quadrature import marginals
from nlj.inference.quadrature.elimination_order import TooCostlyError
from nlj.inference.quadrature.marginals import Marginals
from nlj.inference.results import Accuracy
from nlj.inference.sampling.mcmc import Draws, diagnose
from nlj.inference.sampling.samplers import Batch, posterior_draws
from nlj.likelihood.circuits import Weights, chances
from nlj.model.lowering import layout_of
from nlj.model.named_priors import Component
from nlj.model.structure import Structure
from nlj.util.blocks import split
from nlj.util.errors import InputError

_GROUP_POINTS = 2**22
"""Among many groups, each larger exact grid would need a kernel of its own, where windows share one."""
_MANY_GROUPS = 3
_PREDICTING_DRAWS, _PREDICTED_TOGETHER = 4000, 64


@dataclass(frozen=True)
class BlockPosterior:
    structure: Structure
    counts: Cells | Completions
    mixture: Sequence[Component]
    options: Draws
    method: str
    on_grid: Marginals | None

    @cached_property
    def draws(self) -> Batch:
        return posterior_draws(self.mixture, self.counts, self.options)

    @property
    def mean(self) -> np.ndarray:
        if self.on_grid:
            return np.array([each.mean for each in self.on_grid.weights])
        return self.draws.weights.mean((0, 1))

    @property
    def generative(self) -> np.ndarray:
        return self.on_grid.generative if self.on_grid else self.draws.polarities.mean((0, 1))

    def summary(self, tails: list[float]) -> dict[str, np.ndarray]:
        """Each column is `[weight]`."""
        if self.on_grid:
            mean, sd, error = np.reshape([(m.mean, m.sd, m.error) for m in self.on_grid.weights], (-1, 3)).T
            limits = [np.interp(tails, *m.distribution[::-1]) for m in self.on_grid.weights]
            lower, upper = np.reshape(limits, (-1, 2)).T
            mixing = {}
        else:
            series = dict(zip(self.structure.weight_names, np.moveaxis(self.draws.weights, 2, 0), strict=True))
            found = diagnose(series) if series else pd.DataFrame(columns=["mean", "sd", "error"], dtype=float)
            mean, sd, error = (found[name].to_numpy() for name in ("mean", "sd", "error"))
            lower, upper = np.quantile(self.draws.weights, tails, axis=(0, 1))
            mixing = {name: own.to_numpy() for name, own in found.filter(["r_hat", "ess"]).items()}
        method = np.full(len(mean), self.method, object)
        return {"mean": mean, "sd": sd, "lower": lower, "upper": upper, "error": error, "method": method} | mixing

    def masses(self, edges: np.ndarray) -> list[np.ndarray]:
        if self.on_grid:
            return [np.diff(np.r_[0, np.interp(edges[1:-1], *m.distribution), 1]) for m in self.on_grid.weights]
        return [np.histogram(draws, edges)[0] / draws.size for draws in np.moveaxis(self.draws.weights, 2, 0)]

    def predict(self, on: np.ndarray) -> np.ndarray:
        """The effect's probability where the features are `on[cell, feature]`. The block must be one circuit."""
        if not self.on_grid:
            return mean_chances(self.structure, on, self.draws)
        return np.concatenate(list(map(self._by_evidence, split(on, _PREDICTED_TOGETHER))))

    def _by_evidence(self, on: np.ndarray) -> np.ndarray:
        """The evidence with one more trial that shows the effect, over the evidence as it is."""
        cells = self.counts
        assert isinstance(cells, Cells)
        counts = (np.r_[old.repeat(len(on), axis=1), np.eye(len(on))] for old in (cells.events, cells.trials))
        extended = Cells.of(np.r_[cells.on, on], *counts).merged()
        log_ratios = integrate(self.mixture, extended, Accuracy()).log_evidence - self._log_evidence
        return np.exp(log_ratios.clip(max=0))

    @cached_property
    def _log_evidence(self) -> np.ndarray:
        return integrate(self.mixture, self.counts, Accuracy()).log_evidence


def mean_chances(structure: Structure, on: np.ndarray, draws: Batch) -> np.ndarray:
    """`[cell]`: the effect's chance where the features are `on[cell, feature]`, over the weights' draws."""
    weights = np.concatenate(draws.weights)
    some = slice(None, None, -(-len(weights) // _PREDICTING_DRAWS))
    polarities = np.concatenate(draws.polarities)[some].T
    with np.errstate(divide="ignore"):
        drawn = Weights.of(structure.by_feature(weights[some]).T)
    found = (
        chances(layout_of(structure), own.T[..., None] * 1.0, drawn, polarities)
        for own in split(on, _PREDICTED_TOGETHER)
    )
    return np.concatenate([chance.p.mean(1) for chance in found])


def block_posterior(
    mixture: Sequence[Component],
    structure: Structure,
    cells: Cells | Completions,
    method: str,
    options: Draws,
    groups: int,
) -> BlockPosterior:
    """The posterior on one data set among so many `groups`, by the first route that reaches."""
    if method == "exact" and isinstance(cells, Completions):
        raise InputError("with gaps or hidden variables a posterior is sampled: leave the method to auto")
    priors = mixture[0].priors
    is_beta = all(prior.is_beta for prior in priors)
    bodies = [prior.body for prior in priors]
    if method == "exact" and not is_beta:
        raise InputError("the method exact needs uniform or Beta priors: leave it to auto")

    def by_first_route() -> tuple[str, Marginals | None]:
        if not isinstance(cells, Cells):
            return "sampled", None
        if method == "exact":
            return "exact", marginals.exactly(structure, cells, bodies)
        if (method == "auto" and is_beta) or not priors:
            with suppress(TooCostlyError):
                most_points = marginals.MAX_POINTS if groups < _MANY_GROUPS else _GROUP_POINTS
                return "exact", marginals.exactly(structure, cells, bodies, most_points)
        if method == "auto" and priors:
            with suppress(TooCostlyError):
                return "adaptive", marginals.on_windows(mixture, cells, options.seed)
        return "sampled", None

    found = BlockPosterior(structure, cells, mixture, options, *by_first_route())
    _ = found.on_grid or found.draws  # chains that do not mix are refused here, and not at a later look
    return found
