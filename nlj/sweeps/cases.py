"""Data sets as cases, one for each trial. A shard's data sets are analysed as the groups of one table."""

import numpy as np
import pandas as pd

from nlj.analysis.integrals import Integrator, integrators
from nlj.analysis.maxima import maximise
from nlj.analysis.pooling import Pooling, pooled_evidence
from nlj.dataset.datasets import Dataset
from nlj.dataset.descriptions import Description
from nlj.dataset.gaps import KEEP
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import select_rows
from nlj.inference.optimise.intervals import drop_for
from nlj.inference.results import Accuracy, Integrals
from nlj.io.notation import intervened_on
from nlj.io.table import DO_PREFIX
from nlj.model.graph import Graph
from nlj.model.logits import logit, sigmoid
from nlj.model.named_priors import parse_prior
from nlj.model.priors import Prior
from nlj.queries.network import Network
from nlj.queries.samples import WorldSampler, check_sample_size, uniforms
from nlj.sweeps.experiments import shard_size
from nlj.sweeps.of_models import Analysed, Fitted, models_in
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Truth
from nlj.util.errors import InputError, TooLargeError
from nlj.util.messages import suggestion
from nlj.util.values import fold

_DATA_SET, _PARTICIPANT = "the data set", "participant"
_SHARD_CELLS, _MOST_IN_A_SHARD, _MOST_POOLED = 2**21, 2**9, 2**6
_COINS, _WEIGHTS, _GAPS, _PEOPLE = range(4)
"""Streams of random numbers."""


def needs_cases(spec: Spec, models: list[Description]) -> bool:
    """Whether counts of one effect in the design's cells would not say all that a data set holds."""
    effects = [effect for model in models for effect in model.effects]
    is_set = {fold(intervened_on(name)) for name in spec["design"] if intervened_on(name)}
    return (
        any(len(model.formulas) > 1 for model in models)
        or any("missing" in truth or "participants" in truth for truth in spec["truth"])
        or any(effect.level is not None or fold(effect.column) in is_set for effect in effects)
        or bool(spec["analysis"].get("hidden"))
    )


class CaseDraws:
    def __init__(self, spec: Spec, truth: Truth, trials: int, first_condition: int) -> None:
        self._spec = spec
        self._analysis = analysis = spec["analysis"]
        self._truth = truth
        self._graph = truth.graph
        self._first_condition = first_condition
        models = models_in(spec)
        self._hidden = _hidden_among(models, analysis.get("hidden", []))
        self._trial_columns = {effect.trials for model in models for effect in model.effects if effect.trials}

        has_design = truth.cells.columns or truth.cells.causes
        self._sampler = WorldSampler(self._graph, truth.cells.frame if has_design else None)
        self._people = truth.people.get("participants", 1)
        if truth.people and _PARTICIPANT in map(fold, [*truth.cells.columns, *self._graph.indicators_of]):
            raise InputError(f"the column {_PARTICIPANT} numbers the participants: rename that variable")
        self._pooling = Pooling(_PARTICIPANT, analysis.get("vary", [])) if analysis.get("pool") else None
        check_sample_size(self._graph, self._sampler.size * trials * self._people)
        self._rows = np.tile(np.repeat(np.arange(self._sampler.size), trials), self._people)
        """The design's row for each case of a data set."""

        # One data set is read now, so that a bad model is refused before the sweep starts.
        _, example = self._draw(np.arange(1))
        self._integrators(compared := self._datasets(analysis["compare"], example))
        if self._pooling:
            self._pooling.check_names([dataset.graph for dataset in compared])
        self.fitted = [self._datasets([text], example)[0].graph for text in analysis["fit"]]

    def shard_size(self, columns: int) -> int:
        most = _MOST_POOLED if self._pooling else _MOST_IN_A_SHARD
        return shard_size(min(_SHARD_CELLS // (len(self._rows) * len(self._graph.indicators)), most))

    def _datasets(self, texts: list[str], cases: pd.DataFrame) -> list[Dataset]:
        """A data set for each of some models that are compared, or for one."""
        if not (models := list(map(Description.of_text, texts))):
            return []
        hidden = [effect.column for model in models for effect in model.effects if fold(effect.column) in self._hidden]
        options = DataOptions(by=_DATA_SET, missing=KEEP, hidden=hidden)
        if self._pooling:
            options = self._pooling.grouping(options)
        elif self._truth.people:
            cases = cases.drop(columns=_PARTICIPANT)
        return select_rows(models, cases, options).datasets(models)

    def _integrators(self, datasets: list[Dataset]) -> list[Integrator]:
        analysis = self._analysis
        how = parse_prior(analysis["prior"]), Accuracy(analysis["tolerance"], self._spec["seed"]), analysis["combine"]
        return integrators([dataset.graph for dataset in datasets], *how) if datasets else []

    def _draw(self, data_sets: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        """Draw consecutive data sets: their free `weights[data set, weight]`, and their cases."""
        points, replicates = np.divmod(data_sets, self._spec["replicates"])
        drawn = [self._draw_at(point, replicates[points == point]) for point in np.unique(points).tolist()]
        weights, frames = zip(*drawn, strict=True)
        cases = pd.concat(frames, ignore_index=True)
        cases = cases.drop(columns=[name for name in cases if fold(name) in self._hidden])
        cases = cases.assign(**dict.fromkeys(sorted(self._trial_columns), 1))
        if self._truth.people:
            cases[_PARTICIPANT] = 1 + np.arange(len(cases)) // (len(self._rows) // self._people) % self._people
        cases[_DATA_SET] = data_sets.repeat(len(self._rows))
        return np.concatenate(weights), cases

    def _draw_at(self, point: int, replicates: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        """Consecutive replicates of one condition. Each has its own stretch of each stream, whatever the shard."""
        key = [self._spec["seed"], self._first_condition + point]
        first = int(replicates[0])
        count = len(replicates)
        size = len(self._graph.weight_names)
        quantiles = uniforms([*key, _WEIGHTS], first * size, count * size).reshape(count, size)
        weights = self._truth.weights.at(point, quantiles)

        start = first * len(self._rows)
        by_person = self._of_people(weights, key, first) if self._truth.people else weights
        by_case = self._graph.by_feature(by_person).T.repeat(len(self._rows) // self._people, axis=1)
        cases = self._sampler.table(np.tile(self._rows, count), by_case, [*key, _COINS], start)
        if self._truth.missing:
            for column, (node, *_) in self._graph.indicators_of.items():
                if node < len(self._graph.nodes):
                    is_lost = uniforms([*key, _GAPS, node], start, len(cases)) < self._truth.missing
                    cases[column] = cases[column].convert_dtypes().mask(is_lost)
        return weights, cases

    def _of_people(self, typical: np.ndarray, key: list[int], first: int) -> np.ndarray:
        """`[person, weight]`, data set after data set: normal logits around those of `typical[data set, weight]`."""
        from scipy.special import ndtri

        with np.errstate(divide="ignore"):
            means = logit(typical.repeat(self._people, axis=0))
        quantiles = uniforms([*key, _PEOPLE], first * self._people * typical.shape[1], means.size)
        offsets = ndtri(quantiles.clip(np.finfo(float).tiny)).reshape(means.shape)
        return sigmoid(means + self._truth.people["spread"] * offsets)

    def _evidence(self, dataset: Dataset, integrator: Integrator, size: int) -> Integrals:
        if not self._pooling:
            return integrator.of_blocks(dataset.blocks(integrator.prior.kinds), size)
        accuracy = Accuracy(self._analysis["tolerance"], self._spec["seed"])
        return pooled_evidence(dataset, self._pooling, parse_prior(self._analysis["prior"]), integrator, accuracy)

    def analyse(self, data_sets: np.ndarray, batch: int | None, most: int) -> Analysed:
        weights, cases = self._draw(data_sets)
        datasets = self._datasets(self._analysis["compare"], cases)
        compared = [
            self._evidence(dataset, integrator, len(data_sets))
            for dataset, integrator in zip(datasets, self._integrators(datasets), strict=True)
        ]
        fitted = [self._fits(*model, cases) for model in zip(self._analysis["fit"], self.fitted, strict=True)]
        wants_truth = self._analysis["likelihood"]
        of_truth = self._true_log_likelihoods(cases, self._graph.by_feature(weights)) if wants_truth else None
        return Analysed(weights, compared, fitted, of_truth)

    def _fits(self, text: str, graph: Graph, cases: pd.DataFrame) -> Fitted:
        """Halving finds the data sets that cannot be fitted."""
        size = len(cases) // len(self._rows)
        try:
            (dataset,) = self._datasets([text], cases)
            found = maximise(dataset, [Prior()] * len(graph.weight_names), seed=0)
            identified, (lower, upper) = found.intervals(drop_for(self._analysis["level"]))
        except TooLargeError:
            raise
        except InputError:
            if size == 1:
                weights, polarities = (
                    np.full((n, 1), np.nan) for n in (len(graph.weight_names), graph.unknown_starts[-1])
                )
                return Fitted(np.full(1, np.nan), weights, weights, weights, polarities)
            cut = size // 2 * len(self._rows)
            halves = self._fits(text, graph, cases[:cut]), self._fits(text, graph, cases[cut:])
            return Fitted(*(np.concatenate(field, axis=-1) for field in zip(*halves, strict=True)))
        weights = np.where(identified, found.weights.T, np.nan)
        return Fitted(found.log_likelihood, weights, lower, upper, 2.0 * found.polarities.T - 1)

    def _true_log_likelihoods(self, cases: pd.DataFrame, true_weights: np.ndarray) -> np.ndarray:
        wanted = {fold(prefix + variable.column) for variable in self._graph.indicators for prefix in ("", DO_PREFIX)}
        columns = [name for name in cases if fold(name) in wanted]
        pairs = zip(true_weights, cases.groupby(_DATA_SET), strict=True)
        return np.array([Network(self._graph, weights).log_prob(own[columns]).sum() for weights, (_, own) in pairs])

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        frames = [self._draw(np.array([data_set]))[1] for data_set in data_sets]
        return pd.concat(frames, ignore_index=True).drop(columns=_DATA_SET)


def _hidden_among(models: list[Description], hidden: list[str]) -> set[str]:
    """Their names in the form that is compared."""
    effects = list(dict.fromkeys(effect.column for model in models for effect in model.effects))
    for name in hidden:
        if fold(name) not in map(fold, effects):
            raise InputError(f"the hidden variable {name} has no formula: {suggestion(name, effects, 'effects')}")
    return set(map(fold, hidden))
