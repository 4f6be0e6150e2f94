"""What a sweep found. Summaries read one shard at a time, so a sweep of any size fits in memory."""

import json
import logging
import math
import os
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from nlj.model.variables import term_parts
from nlj.util.display import as_html
from nlj.util.errors import InputError

logger = logging.getLogger(__name__)

THRESHOLD = math.log(3)
"""The support that counts as revealing a model: odds of three to one."""
_TIE = 1e-9
_FIT_FIELDS = ("weight", "lower", "upper", "polarity", "truth_polarity", "target")


class Sweep:
    """The results in a folder. Each summary starts with the columns of `conditions`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from nlj.sweeps.folder import Folder

        self._folder = Folder(path)
        manifest = self._folder.manifest()
        self._shards = self._folder.finished()
        self.spec = manifest["spec"]
        self.models = manifest["models"]
        self._size = manifest["data_sets"]
        self.conditions = pd.DataFrame(manifest["conditions"])
        """One row a condition: its `truth`, `causes` and `trials`, and the values that a grid gives."""
        if (done := sum(stop - start for start, stop in self._shards)) < self._size:
            logger.warning(
                "%s has %s of its %s data sets: run the sweep again to finish.", path, f"{done:,}", f"{self._size:,}"
            )

    def __repr__(self) -> str:
        return f"Sweep({str(self._folder.path)!r}: {len(self.conditions):,} conditions, {self._size:,} data sets)"

    def _repr_html_(self) -> str:
        return as_html(repr(self), self.conditions)

    def rows(self) -> pd.DataFrame:
        """One for each data set and model, as `pandas.read_parquet` gives them."""
        return pd.read_parquet(self._folder.path)

    def data(self, data_sets: int | Sequence[int] | np.ndarray) -> pd.DataFrame:
        """The simulated data with these numbers in `data_set`, drawn again, for `compare` or `fit` with `by=`."""
        from nlj.sweeps.study import study_of

        numbers = pd.unique(np.ravel(data_sets))
        if not len(numbers) or numbers.dtype.kind not in "iu" or not ((numbers >= 0) & (numbers < self._size)).all():
            raise InputError(f"data sets are numbered from 0 to {self._size - 1:,}")
        return study_of(json.dumps(self.spec)).data(numbers.astype(int))

    @property
    def first_summary(self) -> str:
        """The first of `power`, `estimates` and `scores` that the spec's analysis allows."""
        analysis = self.spec["analysis"]
        if len(analysis.get("compare", [])) > 1:
            return "power"
        return "estimates" if analysis.get("fit") else "scores"

    def _needs(self, analysis: str, least: int = 1) -> list[int]:
        """The places among `models` of those that have this analysis."""
        if len(names := self.spec["analysis"].get(analysis, [])) < least:
            raise InputError(f"this summary needs {least} or more models under {analysis}, in the spec's analysis")
        return [self.models.index(name) for name in names]

    def _means(
        self, names: list[str], models: list[int], measures: Callable[..., dict[str, np.ndarray]]
    ) -> pd.DataFrame:
        """By condition and model, the mean of each measure `[data set, model]` of these columns, less its NaNs."""
        sums: dict[str, np.ndarray] = {}  # `[total or count, condition, model]`
        for shard in self._shards:
            table = self._folder.read(shard, names)
            columns = (table[name].to_numpy().reshape(-1, len(self.models))[:, models] for name in names)
            condition = np.arange(*shard) // self.spec["replicates"]
            starts = np.flatnonzero(np.diff(condition, prepend=-1))
            with np.errstate(invalid="ignore"):
                measured = {"replicates": np.ones((len(condition), len(models)))} | measures(*columns)
            for name, values in measured.items():
                known = ~np.isnan(values)
                total = sums.setdefault(name, np.zeros((2, len(self.conditions), len(models))))
                total[:, condition[starts]] += np.add.reduceat([np.where(known, values, 0), known], starts, axis=1)
        if not sums:
            raise InputError(f"{self._folder.path} has no results yet")
        with np.errstate(invalid="ignore"):
            means = {name: (total / count).ravel() for name, (total, count) in sums.items()}
        frame = self.conditions.loc[self.conditions.index.repeat(len(models))].reset_index(drop=True)
        labels = np.tile(np.array(self.models, object)[models], len(self.conditions))
        return frame.assign(model=labels, **means | {"replicates": sums["replicates"][0].ravel().astype(int)})

    def power(self, threshold: float = THRESHOLD) -> pd.DataFrame:
        """For each model but the first: the share of data sets whose support passes `threshold`, as `power` with its
        standard `error`; and the mean `support`."""
        rivals = self._needs("compare", 2)[1:]
        frame = self._means(["support"], rivals, lambda x: {"support": x, "power": (x > threshold).astype(float)})
        return frame.assign(error=np.sqrt(frame.power * (1 - frame.power) / frame.replicates))

    def fewest_trials(self, power: float = 0.8, threshold: float = THRESHOLD) -> pd.DataFrame:
        """The fewest of the spec's trials from which a model's power stays at `power` or more; missing if none do."""
        return self._fewest("trials", power, threshold)

    def fewest_participants(self, power: float = 0.8, threshold: float = THRESHOLD) -> pd.DataFrame:
        """The fewest of the truth's participants that reach this power, as in `fewest_trials`."""
        if "participants" not in self.conditions:
            raise InputError("no truth in the spec has participants")
        return self._fewest("participants", power, threshold)

    def _fewest(self, size: str, power: float, threshold: float) -> pd.DataFrame:
        if not 0 < power <= 1:
            raise InputError(f"the power must be above 0 and at most 1, as in 0.8, not {power}")
        curves = self.power(threshold)
        keys = [*self.conditions.columns.drop(size), "model"]
        curve = curves.groupby(keys, sort=False, dropna=False).ngroup()
        last_miss = curves[size].where(~(curves.power >= power), 0).groupby(curve).transform("max")
        reached = curves[curves[size] > last_miss].sort_values(size).groupby(curve)[[size, "power"]].first()
        return curves[keys].groupby(curve).head(1).reset_index(drop=True).join(reached).astype({size: "Int64"})

    def recovery(self) -> pd.DataFrame:
        """For each model, the share of data sets in which it is `best`, with ties split; and its mean `probability`."""

        def measures(log_evidence: np.ndarray, probability: np.ndarray) -> dict[str, np.ndarray]:
            is_best = log_evidence > log_evidence.max(1, keepdims=True) - _TIE
            return {"best": is_best / np.maximum(is_best.sum(1, keepdims=True), 1), "probability": probability}

        return self._means(["log_evidence", "probability"], self._needs("compare", 2), measures)

    def estimates(self) -> pd.DataFrame:
        """For each fitted `term`: the share `identified`; among those, the `mean`, `bias` and `rmse`; and the
        share whose interval has the truth, as `coverage`. A term that the truth lacks is truly 0, and a weight
        of the wrong polarity counts as negative. A shared weight has a truth only where its terms have the same one."""
        models = self._needs("fit")
        known = self._folder.columns(self._shards)
        frames = []
        truths = {term_parts(name.removeprefix("true_")): name for name in known if name.startswith("true_")}
        for term in (name.removeprefix("weight_") for name in known if name.startswith("weight_")):
            names = {field: f"{field}_{term}" for field in _FIT_FIELDS} | {"true": truths.get(term_parts(term), "")}
            names = {field: name for field, name in names.items() if name in known}
            frame = self._means(list(names.values()), models, partial(_of_estimates, list(names)))
            frame.insert(frame.columns.get_loc("model") + 1, "term", term)
            frames.append(frame)
        if not frames:
            raise InputError("the formulas under fit have no free weights: their log_likelihood is in the rows")
        frame = pd.concat(frames).dropna(subset="identified").sort_index(kind="stable").reset_index(drop=True)
        return frame.assign(rmse=np.sqrt(frame.rmse))

    def scores(self) -> pd.DataFrame:
        """For each background model, its mean prediction and `log_score`, and `brier`, the mean square error. For the
        `likelihood` analysis, the truth's mean `log_likelihood`."""
        if self.spec["analysis"].get("likelihood"):
            return self._means(["log_likelihood"], [len(self.models) - 1], lambda x: {"log_likelihood": x})
        return self._means(
            ["predicted", "log_score", "state"],
            self._needs("background"),
            lambda predicted, score, state: {
                "predicted": predicted,
                "log_score": score,
                "brier": (predicted - state) ** 2,
            },
        )


def _of_estimates(fields: list[str], *columns: np.ndarray) -> dict[str, np.ndarray]:
    """What `Sweep.estimates` averages, from one term's columns. `rmse` is still to have its root taken."""
    own = dict(zip(fields, columns, strict=True))
    sign = np.nan_to_num(own.get("polarity", 1) * own.get("truth_polarity", 1), nan=1)
    weight = sign * own["weight"]
    lower, upper = np.sort([sign * own["lower"], sign * own["upper"]], axis=0)
    true = own.get("target", np.nan_to_num(own.get("true", 0.0)))
    was_fitted = ~np.isnan(lower)
    return {
        "identified": np.where(was_fitted, ~np.isnan(weight), np.nan),
        "mean": weight,
        "bias": weight - true,
        "rmse": (weight - true) ** 2,
        "coverage": np.where(was_fitted & ~np.isnan(true), (lower <= true) & (true <= upper), np.nan),
    }
