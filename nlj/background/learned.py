"""What a table of trials has taught, as data frames."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlj.background.beliefs import Beliefs
from nlj.background.hyperparameters import Hyperparameters, encode_features
from nlj.background.panels import ASKED, PanelData, from_arrays
from nlj.io.columns import Column
from nlj.io.table import Data, Marks, Table, with_results
from nlj.util.backend import on_device
from nlj.util.display import as_html
from nlj.util.errors import InputError
from nlj.util.messages import suggestion
from nlj.util.values import fold, level_key

if TYPE_CHECKING:
    from nlj.background.chains import Chains


@dataclass(frozen=True, repr=False)
class Learned:
    """The result of `Background.learn`."""

    _setting: Hyperparameters
    _table: Table
    _places: tuple[np.ndarray, np.ndarray]
    """Each row's trial and effect."""
    _observations: PanelData
    _levels: dict[str, list[Any]]
    beliefs: Beliefs
    """The arrays behind the frames, with one leading axis for the trials."""
    _find_together: Callable[[], Beliefs]
    """The exact route leaves `together` until it is asked for."""

    def __repr__(self) -> str:
        trials, effects = self._observations.states.shape
        return f"Learned(trials={trials}, effects={effects}, method={self.method!r})"

    def _repr_html_(self) -> str:
        return as_html(repr(self), self.preventers if self.predictions.empty else self.predictions)

    @property
    def method(self) -> str:
        return self.beliefs.method

    @property
    def predictions(self) -> pd.DataFrame:
        """One row for each `?`: its own columns, then `probability`, `error` and `method`."""
        found = {name: getattr(self.beliefs, name)[self._places] for name in ("probability", "error")}
        rows = with_results(self._table.own_columns(), {**found, "method": self.method})
        return rows[self._observations.states[self._places] == ASKED].reset_index(drop=True)

    @property
    def preventers(self) -> pd.DataFrame:
        """Every row, with the chance that its effect's preventer was present."""
        return with_results(
            self._table.own_columns(), {"prevented": self.beliefs.prevented[self._places], "method": self.method}
        )

    @property
    def causes(self) -> pd.DataFrame:
        """For each trial, the chance that the cause was present, and the generative hidden cause if there is one."""
        trials = {} if self._observations.trials is None else {"trial": self._observations.trials}
        hidden = {"generative": self.beliefs.generative} if self._setting.generative else {}
        return pd.DataFrame({**trials, "cause": self.beliefs.cause, **hidden, "method": self.method})

    @cached_property
    def together(self) -> pd.DataFrame:
        """The co-clustering matrix: the chance that two effects are in one category."""
        matrix = self._find_together().together if self.beliefs.together is None else self.beliefs.together
        names = self._observations.objects.names
        return pd.DataFrame(matrix, pd.Index(names, name="effect"), names)

    @property
    def chains(self) -> Chains:
        if self.beliefs.chains is None:
            raise InputError("this answer is exact, and has no chains: for draws, use the method sampled")
        return self.beliefs.chains

    @property
    def partition(self) -> pd.Series:
        """The sampled partition that agrees best with `together`."""
        return pd.Series(self.chains.partition, self.together.index, name="category")

    @property
    def relevance(self) -> pd.Series:
        """The chance that each feature follows the categories."""
        names = pd.Index(self._observations.objects.features, name="feature")
        return pd.Series(self.chains.draws.sites["relevant"].mean((0, 1)), names, name="relevance")

    def summary(self) -> pd.DataFrame:
        """Each sampled quantity's `mean`, `sd`, standard `error`, `r_hat` and effective sample size `ess`."""
        return self.chains.summary

    def to_arviz(self) -> Any:
        return self.chains.to_arviz()

    def predict(
        self, cause: Any, features: Data, effects: Mapping[Any, Any] | None = None, *, na: Marks = None
    ) -> pd.DataFrame:
        """The chance that each new object shows the effect on one new trial, from the draws already made.

        Args:
            cause: 0, 1 or `?` on that trial.
            features: one new object a row. Each is predicted as if it were the only one.
            effects: the states seen on that trial, by the name of a known object.
            na: the marks of a missing value, as in `evidence`.
        """
        from nlj.background.sampler import check_possible, make_trials

        objects, learned = self._observations.objects, self.chains.trials
        if objects.categories is not None:
            raise InputError(
                "with known categories or one shared preventer, add the new object to the data, with the state ?"
            )
        table = Table.read(features, objects.features, na).complete(objects.features)
        values = {name: self._level_codes(table[name], self._levels[name]) for name in objects.features}
        places = {fold(name): place for place, name in enumerate(objects.names)}
        states: list[Any] = [None] * len(places)
        for name, state in (effects or {}).items():
            if level_key(name) not in places:
                raise InputError(
                    f"there is no effect {name!r}: {suggestion(str(name), map(str, objects.names), 'effects')}"
                )
            states[places[level_key(name)]] = state
        observations = replace(from_arrays(cause, states, None, None), objects=objects)
        with on_device():
            trial = make_trials(self._setting, observations, learned.features.features, learned.slots)
            check_possible(self._setting, observations, trial)
        has = encode_features(values, self._levels, len(table)).has
        mean, error = self.chains.predict_new(
            replace(trial, features=learned.features), has, self._setting.base_rate.mean
        )
        return with_results(table.own_columns(), {"probability": mean, "error": error, "method": "sampled"})

    @staticmethod
    def _level_codes(column: Column, levels: list[Any]) -> np.ndarray:
        codes, seen = column.levels
        places = {fold(level): place for place, level in enumerate(levels) if level is not None}
        spare = levels.index(None) if None in levels else None
        found = [places.get(fold(level), spare) for level in seen]
        if None in found:
            row = int(np.argmax(codes == found.index(None)))
            column.refuse(row, "is a level that the model does not have: declare it with levels=")
        return np.array(found)[codes]
