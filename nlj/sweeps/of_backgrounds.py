"""Experiments on the causal background: a panel is drawn, and each model predicts its last effect from the others."""

import math
from dataclasses import fields
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from nlj.background.model import Background
from nlj.background.worlds import World, draw_worlds
from nlj.io.table import Table, as_list, with_results
from nlj.sweeps.experiments import Columns, batch_for
from nlj.sweeps.simulation import law_for_design
from nlj.sweeps.spec import Spec, distinct_values, keyed
from nlj.util.backend import in_batches
from nlj.util.distinct import distinct_flags
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_BACKGROUND_SETTINGS

_FEW_EFFECTS, _SHARD_OF_FEW, _SHARD_OF_MANY = 12, 2**14, 2**8
"""Panels of few effects recur, and each is worked out once."""
_ENTRIES_AN_EFFECT = 64
_KINDS = {"shared": bool, "generative": bool, "as_printed": bool, "levels": dict, "categories": str}
_KEYS = [*(field.name for field in fields(Background)), "features", "categories"]


def truths_of(given: dict[str, Any]) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each point of a true background's grid, with the settings that the grid varies."""
    truth = keyed(given, [*_KEYS, "cause"], "the truth's background")
    axes = {key: distinct_values(x, key) for key, x in truth.items() if isinstance(x, list) and key != "features"}
    if (points := math.prod(map(len, axes.values()))) > MAX_BACKGROUND_SETTINGS:
        raise TooLargeError(f"the background has {points:,} settings, and the limit is {MAX_BACKGROUND_SETTINGS:,}")
    varied = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    return [(truth | point, point) for point in varied]


def _model(options: dict[str, Any]) -> tuple[Background, list[str], str | None]:
    for key, kind in _KINDS.items():
        if key in options and not isinstance(options[key], kind):
            raise InputError(f"{key} in a background cannot be {options[key]!r:.60}")
    own = {key: value for key, value in options.items() if key not in ("features", "categories", "cause")}
    return Background(**own), as_list(options.get("features")), options.get("categories")


class BackgroundExperiment:
    """One condition: a setting of the true background."""

    def __init__(self, spec: Spec, label: str, truth: dict[str, Any], varied: dict[str, Any], condition: int) -> None:
        self._spec = spec
        self._condition = condition
        self._table = Table.read(pd.DataFrame(spec["design"]), [], na=())
        model, features, categories = _model(truth)
        self._law = law_for_design(model, self._table, truth.get("cause", 1), features, categories)
        self._models = {
            name: _model(keyed(options, _KEYS, f"the model {name}"))
            for name, options in spec["analysis"]["background"].items()
        }
        for rival, its_features, its_categories in self._models.values():  # refuse a bad one before the sweep starts
            law_for_design(rival, self._table, 1, [], None)
            self._table.complete([*its_features, *as_list(its_categories)])
        self.conditions = pd.DataFrame([{"truth": label} | {f"true_{key}": value for key, value in varied.items()}])
        self.drawn = ["cause", "state"]
        self.results = {name: ["predicted", "error", "log_score"] for name in self._models}
        self.shard_size = _SHARD_OF_FEW if len(self._table) <= _FEW_EFFECTS else _SHARD_OF_MANY

    def _draw(self, data_sets: np.ndarray, batch: int | None) -> World:
        seed = self._spec["seed"]
        effects = len(self._table)
        size = batch_for(_ENTRIES_AN_EFFECT * effects, batch, min(self.shard_size, self._spec["replicates"]))
        return in_batches(
            lambda some: draw_worlds(self._law, seed, self._condition, data_sets[some], effects, 1, ()),
            len(data_sets),
            size,
            axis=0,
        )

    def run(self, data_sets: np.ndarray, batch: int | None) -> Columns:
        worlds = self._draw(data_sets, batch)
        cause, states = worlds.cause[:, 0], worlds.states[:, 0]
        places, examples = distinct_flags(np.c_[cause, states[:, :-1]])
        panels = np.c_[states[examples, :-1].astype(int).astype(object), ["?"] * len(examples)]
        of_model = {}
        for name, (model, features, categories) in self._models.items():
            given = {feature: self._table[feature].series for feature in features} or None
            known = None if categories is None else self._table[categories].series
            beliefs = model.infer(cause[examples], panels, given, known)
            predicted = beliefs.probability[places, -1]
            with np.errstate(divide="ignore"):
                log_score = np.log(np.where(states[:, -1], predicted, 1 - predicted))
            of_model[name] = {"predicted": predicted, "error": beliefs.error[places, -1], "log_score": log_score}
        return Columns({"cause": cause * 1.0, "state": states[:, -1] * 1.0}, of_model)

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        worlds = self._draw(data_sets, None)
        effects = len(self._table)
        drawn = {
            "category": worlds.category.ravel(),
            "cause": worlds.cause.repeat(effects) * 1,
            "state": worlds.states.ravel() * 1,
        }
        return with_results(self._table.frame.iloc[np.tile(np.arange(effects), len(data_sets))].items(), drawn)
