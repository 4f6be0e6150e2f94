"""The result of a fit."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlj.analysis.maxima import Estimates
from nlj.analysis.models import on_one_line
from nlj.analysis.posteriors import Posterior, posterior_of
from nlj.analysis.predictions import PointPredictor, Predictions, predict_rows
from nlj.analysis.weight_tables import WeightTable
from nlj.dataset.datasets import Dataset
from nlj.inference.optimise.intervals import drop_for
from nlj.inference.sampling.mcmc import Draws
from nlj.io.table import Data, Marks
from nlj.model.circuits import Circuit
from nlj.model.graph import Graph
from nlj.model.named_priors import PriorText
from nlj.util.display import as_html, as_text
from nlj.util.errors import InputError

if TYPE_CHECKING:
    from nlj.queries.network import Network


class Fit:
    """The result of `fit` or `learn`. With `by=`, a Series becomes a frame of groups by terms, and a number a Series.

    With one formula a weight has its term's name, and with several the name `effect ~ term`, unless a formula names it.
    Whatever needs profile likelihoods is computed when it is first asked for.
    """

    def __init__(self, dataset: Dataset, estimates: Estimates, seed: int = 0) -> None:
        self._dataset = dataset
        self._graph = dataset.graph
        self._groups = dataset.groups
        self._table = WeightTable(dataset.graph)
        self._estimates = estimates
        self._seed = seed

    @property
    def formula(self) -> str:
        """The model as it was given; or if that was a circuit or a network, its formulas with the fitted weights."""
        model = self._dataset.model
        return on_one_line(self.network) if model.is_written_out and not self._groups.labels else model.text

    @property
    def weights(self) -> Any:
        """The free ones at a maximum, by term or name. Where `identified` is false, there are others as good."""
        return self._table.by_name(self._estimates.weights, "weight", self._groups)

    @property
    def identified(self) -> Any:
        return self._table.by_name(self._identified.T, "identified", self._groups)

    @cached_property
    def _identified(self) -> np.ndarray:
        return self._estimates.intervals(0).identified

    @property
    def log_likelihood(self) -> Any:
        """The log-probability of the sequence of trials, at `weights`."""
        return self._groups.by_group(self._estimates.log_likelihood, "log_likelihood")

    @property
    def aic(self) -> Any:
        return self._groups.by_group(self._criteria["aic"], "aic")

    @property
    def bic(self) -> Any:
        return self._groups.by_group(self._criteria["bic"], "bic")

    @cached_property
    def _criteria(self) -> dict[str, np.ndarray]:
        deviance = -2 * self._estimates.log_likelihood
        dimensions = self._estimates.dimensions()
        trials = np.maximum(self._groups.sums(self._dataset.trials.informative()), 1)
        return {"aic": deviance + 2 * dimensions, "bic": deviance + dimensions * np.log(trials)}

    @property
    def circuit(self) -> Any:
        """The fitted `Circuit` of one formula; with `by=`, a Series of them."""
        if not self._graph.is_one_formula:
            raise InputError("the fit of a network has a `network`, which has its `circuits`")
        return self._groups.by_group(self._models, "circuit")

    @property
    def network(self) -> Any:
        """The fitted `Network`; with `by=`, a Series of them."""
        return self._groups.by_group(self._networks, "network")

    @property
    def model(self) -> Any:
        """The fitted circuit, or with several formulas their network."""
        return self.circuit if self._graph.is_one_formula else self.network

    @cached_property
    def _fitted(self) -> list[tuple[Graph, np.ndarray, np.ndarray | None]]:
        """Each group's graph with its polarities settled, its features' weights, and their alternatives."""
        graph, estimates = self._graph, self._estimates
        alternatives = estimates.alternatives() if estimates.alternatives else [None] * self._groups.size
        return [
            (graph.settled(polarities), graph.by_feature(weights), None if others is None else graph.by_feature(others))
            for weights, polarities, others in zip(estimates.weights, estimates.polarities, alternatives, strict=True)
        ]

    @cached_property
    def _networks(self) -> list["Network"]:
        from nlj.queries.network import Network

        return [Network(*fitted) for fitted in self._fitted]

    @cached_property
    def _models(self) -> list[Any]:
        if not self._graph.is_one_formula:
            return self._networks
        return [Circuit.of(graph.nodes[0], weights, alternatives) for graph, weights, alternatives in self._fitted]

    def predict(self, data: Data, *, missing: str | None = None, na: Marks = None) -> Any:
        """The probabilities that `nlj.predict` gives: an array for one formula, and for several a frame by effect.

        They are NaN where the data left them open. With `by=`, the rows need those columns too.
        """
        return self.predictions(data, missing, na).alone()

    def predictions(self, data: Data, missing: str | None = None, na: Marks = None) -> Predictions:
        return predict_rows(self._graph, list(map(PointPredictor, self._models)), self._groups, data, missing, na)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a weight: `term`, `gate`, `weight`, `identified`, `lower`, `upper`, `log_likelihood`, `aic`, `bic`.

        The limits are a profile-likelihood interval. A weight that is not identified is NaN, with its flat range.
        A fixed weight is its own limits. With several formulas, each row starts with its `effect`.
        """
        identified, (lower, upper) = self._estimates.intervals(drop_for(level))
        by_record = self._table.by_record
        columns = {
            "weight": by_record(np.where(identified.T, self._estimates.weights, np.nan)),
            "identified": by_record(identified.T, if_fixed=True),
            "lower": by_record(lower.T),
            "upper": by_record(upper.T),
        }
        scores = {"log_likelihood": self._estimates.log_likelihood, **self._criteria}
        columns |= {name: values.repeat(self._table.size) for name, values in scores.items()}
        return self._table.records(self._estimates.polarities, columns, self._groups)

    def rules(self) -> pd.DataFrame:
        """The `term`, `gate` and `weight` of `summary`, with no intervals to compute."""
        columns = {"weight": self._table.by_record(self._estimates.weights)}
        return self._table.records(self._estimates.polarities, columns, self._groups)

    def posterior(
        self,
        prior: PriorText = "uniform",
        *,
        method: str = "auto",
        draws: int = Draws.draws,
        max_draws: int = Draws.max_draws,
    ) -> Posterior:
        """`posterior` of the same model, data and groups."""
        return posterior_of(self._dataset, prior, method, Draws(self._seed, draws, max_draws))

    @property
    def title(self) -> str:
        """What it is a fit of, in its heading."""
        return self.formula

    def __repr__(self) -> str:
        return as_text(f"Fit of {self.title}", self.summary())

    def _repr_html_(self) -> str:
        return as_html(f"Fit of {self.title}", self.summary())
