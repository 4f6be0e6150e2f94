"""A spec laid out as experiments, and their results as tables that all have the same columns."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nlj.inference.results import METHODS
from nlj.io.table import with_results
from nlj.sweeps.cases import CaseDraws, needs_cases
from nlj.sweeps.counts import CountDraws
from nlj.sweeps.experiments import Experiment
from nlj.sweeps.of_backgrounds import BackgroundExperiment, truths_of
from nlj.sweeps.of_models import ModelExperiment, models_in
from nlj.sweeps.spec import Spec
from nlj.sweeps.truths import Naming, Truth
from nlj.util.errors import TooLargeError
from nlj.util.limits import MAX_EXPERIMENTS, MAX_SWEPT_CONDITIONS


class Shard(NamedTuple):
    """Consecutive data sets of one experiment, by their numbers in the whole sweep."""

    start: int
    stop: int


class Study:
    """Data set i is replicate `i % replicates` of condition `i // replicates`."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.replicates = spec["replicates"]
        self.experiments = _experiments(spec)
        self.conditions = pd.concat([each.conditions for each in self.experiments], ignore_index=True)
        self._starts = np.cumsum([0, *(len(each.conditions) for each in self.experiments)]) * self.replicates
        self.size = int(self._starts[-1])
        self.models = list(self.experiments[0].results)
        self._drawn = dict.fromkeys(name for each in self.experiments for name in each.drawn)
        self._results = dict.fromkeys(
            name for each in self.experiments for names in each.results.values() for name in names
        )
        # A weight that the dot gives is a column for each of its terms.
        self._labels = {
            name: pa.array(values if values.dtype.kind in "biuf" else values.astype("string").astype("category"))
            for name, values in self.conditions.items()
            if name not in self._drawn and name != "true_."
        }

    @property
    def columns(self) -> set[str]:
        """The names of its tables' columns."""
        return {*self._labels, *self._drawn, "condition", "replicate", "data_set", "model", *self._results}

    def shards(self, sizes: list[int]) -> list[Shard]:
        bounds = zip(self._starts[:-1].tolist(), self._starts[1:].tolist(), sizes, strict=True)
        return [Shard(i, min(i + size, stop)) for start, stop, size in bounds for i in range(start, stop, size)]

    def count_shards(self, sizes: list[int]) -> int:
        return int((-(-np.diff(self._starts) // sizes)).sum())

    def compute(self, shard: Shard, batch: int | None) -> pa.Table:
        """One row for each data set and model."""
        place = int(np.searchsorted(self._starts, shard.start, "right")) - 1
        data_sets = np.arange(*shard)
        found = self.experiments[place].run(data_sets - self._starts[place], batch)
        rows = data_sets.repeat(len(self.models))
        absent = np.full(len(data_sets), np.nan)
        condition, replicate = np.divmod(rows, self.replicates)
        columns = {name: values.take(condition) for name, values in self._labels.items()}
        columns |= {
            name: _numbers(found.of_data_set.get(name, absent).repeat(len(self.models))) for name in self._drawn
        }
        model = pa.DictionaryArray.from_arrays(
            np.tile(np.arange(len(self.models), dtype=np.int32), len(data_sets)), self.models
        )
        columns |= {"condition": condition, "replicate": replicate, "data_set": rows, "model": model}
        for name in self._results:
            values = np.stack([found.of_model[model].get(name, absent) for model in self.models], axis=1).ravel()
            columns[name] = _numbers(values)
        if "method" in columns:
            columns["method"] = pa.DictionaryArray.from_arrays(columns["method"].cast(pa.int32()), list(METHODS))
        return pa.table(columns)

    def data(self, data_sets: np.ndarray) -> pd.DataFrame:
        places = np.searchsorted(self._starts, data_sets, "right") - 1
        frames = []
        for place in pd.unique(places):
            own = data_sets[places == place]
            frame = self.experiments[place].data(own - self._starts[place])
            frames.append(with_results(frame.items(), {"data_set": own.repeat(len(frame) // len(own))}))
        return pd.concat(frames, ignore_index=True)


def _numbers(values: np.ndarray) -> pa.Array:
    return pa.array(values, from_pandas=True)


def _experiments(spec: Spec) -> list[Experiment]:
    if (count := len(spec["truth"]) * len(spec["causes"] or [0]) * len(spec["trials"])) > MAX_EXPERIMENTS:
        raise TooLargeError(f"truths × causes × trials is {count:,}, and the limit is {MAX_EXPERIMENTS:,}")
    experiments: list[Experiment] = []
    conditions = 0
    for number, given in enumerate(spec["truth"], 1):
        for options, varied in truths_of(given["background"]) if "background" in given else []:
            experiments.append(BackgroundExperiment(spec, f"background {number}", options, varied, len(experiments)))
        for make in _makers(spec, given) if "formula" in given else []:
            experiments.append(make(conditions))
            if (conditions := conditions + len(experiments[-1].conditions)) > MAX_SWEPT_CONDITIONS:
                raise TooLargeError(f"the sweep has more than {MAX_SWEPT_CONDITIONS:,} conditions, which is the limit")
    return experiments


def _makers(spec: Spec, given: dict[str, Any]) -> Iterator[Callable[[int], Experiment]]:
    """Each makes one of a truth's experiments, from the number of its first condition."""
    models = models_in(spec)
    naming = Naming(any(len(model.formulas) > 1 for model in models))
    source = CaseDraws if needs_cases(spec, models) else CountDraws
    for causes in spec["causes"] or [0]:
        truth = Truth(spec, given, causes, naming)
        yield from (partial(ModelExperiment, spec, truth, source, trials) for trials in spec["trials"])


@lru_cache(maxsize=1)
def study_of(spec: str) -> Study:
    """The study of a checked spec in JSON. A worker keeps it, and so its compiled kernels, from shard to shard."""
    return Study(json.loads(spec))


def compute(spec: str, shard: Shard, batch: int | None) -> pa.Table:
    return study_of(spec).compute(shard, batch)
