"""The posterior of a formula's weights: from grids where they reach, and from samplers beyond."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.cells import Cells
from nlj.data.circuits import predict_by_group
from nlj.data.distinct import distinct_flags
from nlj.data.table import Data, DataOptions, Groups, Marks
from nlj.display import as_html
from nlj.errors import InputError, check_level, require_extra
from nlj.fitting.problem import Problem
from nlj.inference import marginals
from nlj.inference.marginals import Marginals
from nlj.inference.mcmc import Draws, check_method, diagnose
from nlj.inference.plan import TooCostlyError
from nlj.inference.planner import integrate
from nlj.inference.results import Accuracy
from nlj.inference.sampling import Batch, posterior_draws
from nlj.kernels.circuit import Weights, chances
from nlj.model.lowering import features_on, layout_of
from nlj.model.named_priors import Component, Named, PriorText, check_terms, components, parse_prior
from nlj.model.structure import Structure
from nlj.progress import spinner, tracked

_GROUP_POINTS = 2**22
"""Among many groups, each larger exact grid would need a kernel of its own, where windows share one."""
_MANY_GROUPS = 3
_PREDICTING_DRAWS, _PREDICTED_TOGETHER = 4000, 64
_IF_FIXED = {"sd": 0.0, "error": 0.0, "method": "exact", "r_hat": np.nan, "ess": np.nan}


@dataclass(frozen=True)
class OfGroup:
    structure: Structure
    cells: Cells
    mixture: Sequence[Component]
    options: Draws
    method: str
    on_grid: Marginals | None

    @cached_property
    def draws(self) -> Batch:
        return posterior_draws(self.mixture, self.cells, self.options)

    @property
    def mean(self) -> np.ndarray:
        if self.on_grid:
            return np.array([each.mean for each in self.on_grid.weights])
        return self.draws.weights.mean((0, 1))

    @property
    def generative(self) -> np.ndarray:
        return self.on_grid.generative if self.on_grid else self.draws.polarities.mean((0, 1))

    def summary(self, tails: list[float]) -> pd.DataFrame:
        if self.on_grid:
            moments = [(m.mean, m.sd, m.error) for m in self.on_grid.weights]
            found = pd.DataFrame(moments, columns=["mean", "sd", "error"], dtype=float)
            limits = [np.interp(tails, *m.distribution[::-1]) for m in self.on_grid.weights]
            lower, upper = np.reshape(limits, (-1, 2)).T
        else:
            series = dict(zip(self.structure.weight_names, np.moveaxis(self.draws.weights, 2, 0), strict=True))
            found = diagnose(series) if series else pd.DataFrame(columns=["mean", "sd", "error"], dtype=float)
            lower, upper = np.quantile(self.draws.weights, tails, axis=(0, 1))
        found = found.assign(lower=lower, upper=upper, method=self.method)
        return found.filter(["mean", "sd", "lower", "upper", "error", "method", "r_hat", "ess"])

    def masses(self, edges: np.ndarray) -> list[np.ndarray]:
        if self.on_grid:
            return [np.diff(np.r_[0, np.interp(edges[1:-1], *m.distribution), 1]) for m in self.on_grid.weights]
        return [np.histogram(draws, edges)[0] / draws.size for draws in np.moveaxis(self.draws.weights, 2, 0)]

    def predict(self, x: np.ndarray) -> np.ndarray:
        """For `x[row, cause]`."""
        pattern, examples = distinct_flags(x)
        on = np.asarray(features_on(self.structure, x[examples])).T
        blocks = np.split(on, range(_PREDICTED_TOGETHER, len(on), _PREDICTED_TOGETHER))
        of_block = self._by_evidence if self.on_grid else self._over_draws
        return np.concatenate(list(map(of_block, blocks)))[pattern]

    def _over_draws(self, on: np.ndarray) -> np.ndarray:
        weights = np.concatenate(self.draws.weights)
        polarities = np.concatenate(self.draws.polarities)
        some = slice(None, None, -(-len(weights) // _PREDICTING_DRAWS))
        with np.errstate(divide="ignore"):
            drawn = Weights.of(self.structure.by_feature(weights[some]).T)
        return chances(layout_of(self.structure), on.T[..., None] * 1.0, drawn, polarities[some].T).p.mean(1)

    def _by_evidence(self, on: np.ndarray) -> np.ndarray:
        """The evidence with one more trial that shows the effect, over the evidence as it is."""
        counts = (np.r_[old.repeat(len(on), axis=1), np.eye(len(on))] for old in (self.cells.events, self.cells.trials))
        extended = Cells(np.r_[self.cells.on, on], *counts).merged()
        log_ratios = integrate(self.mixture, extended, Accuracy()).log_evidence - self._log_evidence
        return np.exp(log_ratios.clip(max=0))

    @cached_property
    def _log_evidence(self) -> np.ndarray:
        return integrate(self.mixture, self.cells, Accuracy()).log_evidence


@dataclass(frozen=True, repr=False)
class Posterior:
    """The result of `posterior`. With `by=`, a Series becomes a frame of groups by terms, and an array gains a first
    axis of groups. Under `+-`, a weight's posterior is over both of its polarities."""

    _problem: Problem
    _groups: Groups
    _parts: Sequence[OfGroup]

    @property
    def method(self) -> Any:
        """`exact`, `adaptive` or `sampled`: how the summaries were found."""
        return self._groups.by_group([part.method for part in self._parts], "method")

    @property
    def mean(self) -> Any:
        return self._problem.by_term(np.array([part.mean for part in self._parts]), "mean", self._groups)

    @cached_property
    def _draws(self) -> Batch:
        if not self._groups.labels:
            return self._parts[0].draws
        batches = [part.draws for part in self._parts]
        length = min(batch.diverging.shape[1] for batch in batches)
        return Batch(*(np.stack([x[:, :length] for x in field]) for field in zip(*batches, strict=True)))

    @property
    def draws(self) -> np.ndarray:
        """Joint draws `[chain, draw, weight]`. Unless the method is `sampled`, they are made when first asked for."""
        return self._draws.weights

    @property
    def generative(self) -> np.ndarray:
        """`[chain, draw, +-]`: whether each `+-` of the formula is generative in that draw."""
        return self._draws.polarities > 0

    def by_group(self) -> dict[str, "Posterior"]:
        """Each group's own, by its labels."""
        names = (", ".join(str(values[i]) for values in self._groups.labels.values()) for i in range(len(self._parts)))
        whole = replace(self._groups, size=1, labels={})
        return {
            name: replace(self, _groups=whole, _parts=[part]) for name, part in zip(names, self._parts, strict=True)
        }

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight: `term`, `gate`, `mean`, `sd`, the equal-tailed interval `lower, upper`, the mean's standard
        `error` and the `method`; if sampled, also `r_hat` and the effective sample size `ess`. Under `+-`, `gate` is
        the likelier one, and `generative` is the probability of `+`."""
        tails = [(1 - check_level(level)) / 2, (1 + level) / 2]
        frame = pd.concat([part.summary(tails) for part in self._parts], ignore_index=True)
        shape = len(self._parts), len(self._problem.weight_names)
        found = {
            name: self._problem.by_record(column.to_numpy().reshape(shape), _IF_FIXED.get(name))
            for name, column in frame.items()
        }
        unknown = np.array([part.generative for part in self._parts]).reshape(len(self._parts), -1)
        if unknown.size:
            found["generative"] = self._problem.generative(unknown)
        return self._problem.records(unknown >= 0.5, found, self._groups)

    def density(self, points: int = 200) -> pd.DataFrame:
        """Each weight's marginal density, by term: its mean in each of `points` equal bins, by their middles."""
        if not self._problem.weight_names:
            raise InputError("every weight is fixed, so none has a density")
        if self._groups.labels:
            return pd.concat({name: each.density(points) for name, each in self.by_group().items()}, axis=1)
        edges = np.linspace(0, 1, points + 1)
        middles = pd.Index(edges[1:] - 0.5 / points, name="weight")
        return pd.DataFrame(np.transpose(self._parts[0].masses(edges)) * points, middles, self.mean.index)

    def predict(self, data: Data, *, missing: str = "error", na: Marks = None) -> np.ndarray:
        """The effect's probability in each row, averaged over the weights. With `by=`, the rows need those columns."""
        return predict_by_group(
            self._problem.named,
            [part.predict for part in self._parts],
            self._groups,
            data,
            DataOptions(missing=missing, na=na),
        )

    def to_arviz(self) -> Any:
        """The draws as ArviZ's `DataTree`."""
        require_extra("arviz_base", "arviz")
        from arviz_base import from_dict

        draws = self._draws
        first = ["group"] * bool(self._groups.labels)
        if first:
            draws = Batch(*(np.moveaxis(x, 0, 2) for x in draws))
        signs = {"generative": draws.polarities > 0} if draws.polarities.size else {}
        groups: dict[str, Any] = {
            "posterior": {"weight": draws.weights} | signs,
            "sample_stats": {"diverging": draws.diverging},
        }
        coords = {"term": self._problem.weight_names, "group": list(self.by_group())}
        dims = {"weight": [*first, "term"], "generative": [*first, "gate"], "diverging": first}
        return from_dict(groups, coords=coords, dims=dims)

    def __repr__(self) -> str:
        return f"Posterior of {self._problem.text}\n{self.summary()}"

    def _repr_html_(self) -> str:
        return as_html(f"Posterior of {self._problem.text}", self.summary())


@spinner("Finding the posterior")
def posterior_of(problem: Problem, prior: PriorText, method: str, options: Draws) -> Posterior:
    check_method(method)
    problem.check_possible()
    choice = parse_prior(prior)
    structure = problem.structure
    groups = problem.trials.groups
    check_terms(choice, [structure])
    mixture = components(choice.for_strength() if isinstance(choice, Named) else choice, structure)
    if len(structure.unknown) and {0.0, 1.0} & set(structure.ties or ()):  # each row may be possible, but not all
        rough = Accuracy(1.0, options.seed, patient=False)
        logs = np.concatenate([integrate(mixture, cells, rough).log_evidence for cells in problem.cells()])
        problem.check_some_polarities_fit(logs)

    each = (block.select(slice(i, i + 1)) for block in problem.cells() for i in range(block.size))
    parts = [
        posterior_of_group(mixture, own, method, options, groups.size) for own in tracked(each, "Groups", groups.size)
    ]
    return Posterior(problem, groups, parts)


def posterior_of_group(mixture: Sequence[Component], cells: Any, method: str, options: Draws, groups: int) -> OfGroup:
    """Of one data set among so many `groups`, by the first route that reaches. Its `cells` may be `Completions`."""
    structure, priors = mixture[0].structure, mixture[0].priors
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

    found = OfGroup(structure, cells, mixture, options, *by_first_route())
    _ = found.on_grid or found.draws  # chains that do not mix are refused here, and not at a later look
    return found
