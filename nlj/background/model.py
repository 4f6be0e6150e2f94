"""The background model as users hold it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from nlj.background import exact
from nlj.background.beliefs import Beliefs
from nlj.background.hyperparameters import Hyperparameters, declare_levels, encode_features, parse_hyperparameter
from nlj.background.learned import Learned
from nlj.background.options import Sampling
from nlj.background.panels import ASKED, COLUMNS, PanelData, from_arrays, from_table
from nlj.background.partitions import Features
from nlj.inference.sampling.mcmc import check_method
from nlj.io.table import Data, Marks, Names, Table, as_list
from nlj.util.errors import InputError
from nlj.util.progress import tracked

logger = logging.getLogger(__name__)

_SETTABLE = tuple(name for name in Hyperparameters._fields if name != "generative")


@dataclass(frozen=True)
class Background:
    """Effects of one cause, with a hidden preventer for each category of effects (Mayrhofer et al. 2008).

    Each effect follows the circuit `1 + (cause - preventer)`. Categories follow a Chinese restaurant process, and each
    feature is Dirichlet–categorical within a category.

    >>> colour = ["green", "green", "yellow", "yellow", "green"]
    >>> Background().predict(1, [1, 1, 0, 0, "?"], features={"colour": colour}).round(4)
       effect  probability  error method
    0       4       0.5917    0.0  exact

    A weight or rate is a prior, `beta(a,b)` or `uniform`, or a fixed number. Any of the first ten attributes may be a
    list, all of one length, to give many settings at once; `grid` makes every combination.

    Attributes:
        base_rate: of each effect, independently.
        cause_strength, preventer_strength, preventer_rate: shared by all effects and categories.
        generative_rate, generative_strength: of the generative hidden cause.
        alpha: the process's concentration: a number, `gamma(shape,rate)`, or `unknown` for `gamma(1,1)`.
        concentration: the Dirichlet's, for each level of a feature.
        cause_rate: the prior chance of a cause that is `?`.
        relevance: the prior chance that a feature follows the categories. By default 1 for one trial, ½ for many.
        generative: add a hidden cause that all effects share: `1 + (cause - preventer) + generative`.
        shared: one preventer for all effects, in place of categories.
        as_printed: weight partitions by the features alone, as the paper's equation 3 is printed.
        levels: for features that have more levels than those seen: their number, or their names.
    """

    _: KW_ONLY
    base_rate: Any = "beta(1,3)"
    cause_strength: Any = "beta(5,1)"
    preventer_strength: Any = "beta(5,1)"
    preventer_rate: Any = "beta(1,1)"
    generative_rate: Any = "beta(1,1)"
    generative_strength: Any = "beta(5,1)"
    alpha: Any = 1.0
    concentration: Any = 0.5
    cause_rate: Any = 0.5
    relevance: Any = None
    generative: bool = False
    shared: bool = False
    as_printed: bool = False
    levels: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _ = self.settings  # a bad hyperparameter is refused here, not at the first query

    @classmethod
    def grid(cls, **options: Any) -> Background:
        """The model with one setting for each combination of the hyperparameters that are given as lists."""
        varied = {name: values for name, values in options.items() if name in _SETTABLE and np.ndim(values)}
        return cls(**{**options, **dict(zip(varied, zip(*product(*varied.values()), strict=True), strict=False))})

    @cached_property
    def _varied(self) -> list[str]:
        return [name for name in _SETTABLE if np.ndim(getattr(self, name))]

    @cached_property
    def settings(self) -> tuple[Hyperparameters, ...]:
        lengths = {name: len(getattr(self, name)) for name in self._varied}
        if len(set(lengths.values())) > 1 or 0 in lengths.values():
            raise InputError(f"hyperparameters given as lists must have one length, above 0, not {lengths}")
        columns = []
        for name in _SETTABLE:
            values = getattr(self, name) if name in lengths else [getattr(self, name)] * max([1, *lengths.values()])
            parsed = {value: parse_hyperparameter(name, value) for value in set(values)}
            columns.append([parsed[value] for value in values])
        return tuple(Hyperparameters._make((*row, bool(self.generative))) for row in zip(*columns, strict=True))

    def predict(
        self,
        cause: Any,
        effects: Any,
        features: Any = None,
        categories: Any = None,
        *,
        method: str = "auto",
        sampling: Sampling | None = None,
    ) -> pd.DataFrame:
        """The chance of each effect that is `?`. The arguments are those of `infer`.

        Returns:
            One row for each `?`: the hyperparameters that vary, `panel` if there are many, then `effect`,
            `probability`, `error` and `method`.
        """
        observations = self._with_categories(from_arrays(cause, effects, features, categories))
        beliefs = self._panels(observations, method, sampling, together=False)
        setting, panel, effect = where = np.nonzero(np.broadcast_to(observations.states == ASKED, beliefs.error.shape))
        columns = {name: pd.Series(getattr(self, name)).to_numpy()[setting] for name in self._varied}
        if observations.trials is not None:
            columns["panel"] = panel
        columns["effect"] = np.array(observations.objects.names)[effect]
        answers = {"probability": beliefs.probability[where], "error": beliefs.error[where], "method": beliefs.method}
        return pd.DataFrame({**columns, **answers})

    def infer(
        self,
        cause: Any,
        effects: Any,
        features: Any = None,
        categories: Any = None,
        *,
        together: bool = False,
        method: str = "auto",
        sampling: Sampling | None = None,
    ) -> Beliefs:
        """Beliefs about the effects, their preventers and the cause, for one panel or many independent ones.

        Args:
            cause: 0, 1 or `?`; or one of these for each panel.
            effects: each effect's state, 0, 1, `?` or None for unobserved; or rows of them, one a panel.
            features: each effect's level, as a mapping or frame of features.
            categories: each effect's category, if they are known.
            together: also find which effects belong together, which costs more.
            method: `exact`, `sampled`, or `auto` to choose from the cost.
        """
        observations = self._with_categories(from_arrays(cause, effects, features, categories))
        index = (slice(None) if self._varied else 0, 0 if observations.trials is None else slice(None))
        return self._panels(observations, method, sampling, together).select(index)

    def learn(
        self,
        data: Data,
        *,
        cause: Any = None,
        features: Names = None,
        categories: str | None = None,
        by: Names = None,
        na: Marks = None,
        method: str = "auto",
        sampling: Sampling | None = None,
    ) -> Any:
        """Condition on a table of one trial, or of many trials of the same objects. The result is a `Learned`.

        Args:
            data: a path or a frame, one effect a row, with `state`; for many trials also `trial` and `effect`.
            cause: 0, 1 or `?` on every trial, if the data have no column `cause`.
            features: the columns that describe the objects.
            categories: the column of their categories, if these are known.
            by: the columns whose groups are data sets of their own. The result is then a Series, by group.
            na: the marks of a missing value, as in `evidence`.
            method: `exact`, `sampled`, or `auto` to choose from the cost.
        """
        if self._varied:
            raise InputError(f"learn takes one setting, but there is a list for {', '.join(self._varied)}")
        by = as_list(by)
        table = Table.read(data, [*COLUMNS, *as_list(features), *as_list(categories), *by], na).by_case().complete(by)
        groups = table.groups(by)
        parts = (Table(rows, table.notation) for _, rows in table.frame.groupby(groups.of_row))
        found = [
            self._learn(part, cause, features, categories, method, sampling)
            for part in tracked(parts, "Groups", groups.size)
        ]
        return groups.by_group(found, "learned")

    def _learn(
        self, table: Table, cause: Any, features: Names, categories: str | None, method: str, sampling: Sampling | None
    ) -> Learned:
        table = table.without_blank_rows().complete([name for name in ("trial", "effect") if name in table])
        observations, trial_of, effect_of = from_table(table, cause, as_list(features), categories)
        observations = self._with_categories(observations)

        def beliefs(together: bool) -> Beliefs:
            found = self._panels(observations, method, sampling, together).select(0)
            return replace(found, together=None if found.together is None else found.together[0])

        if len(observations.states) > 1:
            if check_method(method) == "exact":
                raise exact.OutOfReachError("many trials share their base rates and their partition")
            found = self._sample(self.settings[0], observations, sampling)
        else:
            found = beliefs(together=False)
        levels = declare_levels(observations.objects, self.levels)
        places = trial_of, effect_of
        return Learned(self.settings[0], table, places, observations, levels, found, partial(beliefs, together=True))

    def plan(self, cause: Any, effects: Any, features: Any = None, categories: Any = None) -> exact.Plan:
        """The exact route's kernel and its arrays for the panels of `infer`, for a fit to differentiate."""
        observations = self._with_categories(from_arrays(cause, effects, features, categories))
        arguments = self.settings, observations, self._features(observations)
        exact.infer(*arguments, False, False, exact.PATIENT_WORK)  # refuses what is impossible, or out of reach
        return exact.plan(*arguments)

    def _with_categories(self, observations: PanelData) -> PanelData:
        objects = observations.objects
        if self.shared + (objects.categories is not None) + bool(objects.features) > 1:
            raise InputError("features, known categories and one shared preventer are three models: choose one")
        if not self.shared:
            return observations
        return replace(observations, objects=replace(objects, categories=np.zeros(len(objects.names), int)))

    def _features(self, observations: PanelData) -> Features:
        objects = observations.objects
        return encode_features(objects.features, declare_levels(objects, self.levels), len(objects.names))

    def _panels(self, observations: PanelData, method: str, sampling: Sampling | None, together: bool) -> Beliefs:
        """Beliefs with the axes `[setting, panel, …]`."""
        if check_method(method) != "sampled":
            insists = method == "exact" or self.as_printed
            most_work = exact.PATIENT_WORK if insists else exact.USUAL_WORK
            try:
                return exact.infer(
                    self.settings, observations, self._features(observations), self.as_printed, together, most_work
                )
            except exact.OutOfReachError as error:
                if insists:
                    raise
                logger.info("Sampling, since %s.", error)
        panels = [observations.trial(panel) for panel in range(len(observations.states))]
        rows = [[self._sample(setting, panel, sampling).as_panel() for panel in panels] for setting in self.settings]
        return Beliefs.join([Beliefs.join(row, axis=1) for row in rows], axis=0)

    def _sample(self, setting: Hyperparameters, observations: PanelData, sampling: Sampling | None) -> Beliefs:
        from nlj.background.sampler import sample  # NumPyro takes as long to import as JAX

        if self.as_printed:
            raise InputError("equation 3 as printed is for one panel, exactly: it has no sampled form")
        return sample(setting, observations, self._features(observations), sampling or Sampling())
