"""The evidence of a model, and the comparison of several."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nlj.analysis.comparisons import log_model_prior, records, running_labels
from nlj.analysis.integrals import marginal_likelihoods
from nlj.analysis.models import described
from nlj.analysis.pooling import Pooling, pooled_evidences
from nlj.dataset.datasets import Dataset
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.formats.formulas import Model
from nlj.inference.results import METHODS, Accuracy, Integrals, by_model
from nlj.io.table import Data, Marks, Names
from nlj.model.named_priors import Named, PriorText, parse_prior
from nlj.util.display import as_html
from nlj.util.errors import InputError
from nlj.util.progress import spinner


@dataclass(frozen=True)
class Evidence:
    """A model's evidence. With `by=`, each field is a Series with one entry a group."""

    log_evidence: float | pd.Series
    """The log-probability of the sequence of trials, with the weights integrated out."""
    error: float | pd.Series
    """The standard error of `log_evidence`: 0 when there is none but rounding."""
    method: str | pd.Series
    """`exact`, `adaptive` or `sampled`."""

    def _repr_html_(self) -> str:
        return as_html("Evidence", pd.DataFrame(vars(self) if np.ndim(self.error) else [vars(self)]))


@spinner("Integrating")
def evidence(
    formula: Model,
    data: Data,
    *,
    by: Names = None,
    pool: str | None = None,
    vary: Names = None,
    prior: PriorText = "uniform",
    combine: str = "noisy-logical",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    hidden: Names = None,
    do: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Evidence:
    """The evidence ∫ P(data | ω) p(ω) dω of one model, with no binomial coefficients.

    >>> trials = {"A": [0, 1], "k": [2, 6], "n": [8, 8]}
    >>> round(evidence("k/n ~ 1 + A", trials).log_evidence, 6)
    -10.698879

    Args:
        formula: the model, such as `y ~ 1 + A - B`, or `events/trials ~ …` for counts; or a network, as
            `network` takes it.
        data: a path or a data frame.
        by: the column or columns whose groups are separate data sets.
        pool: a column whose groups each have their own weights, with normal logits around those of a population.
        vary: the weights that differ among those groups, by default all. The others are common to them.
        prior: `uniform`, `beta(a,b)`, `logical(m)` or `sparse-strong(α,β)`; or a mapping from terms to the first three.
        combine: `noisy-logical`, or `linear` to add and subtract the weights.
        count: a column that says how many times each row occurred.
        drop: columns to leave out of the formula's dot.
        missing: `error`; `drop`, to leave out rows with a missing value; `keep`, to sum over the gaps of variables
            that have a formula; or `level`, to take a gap in any other cause as a value.
        na: the marks of a missing value, in place of the usual ones such as `NA`. An empty cell is always missing.
        hidden: the variables that have a formula and no column.
        do: a column that lists the variables set in each row. Columns such as `do_A` need no naming.
        tolerance: the error to aim for: by default 1e-6 where a grid reaches, and 0.01 beyond. With 0, the answer is
            exact wherever it can be, however slow.
        seed: of the routes that are not exact.

    Raises:
        InputError: the message names the cause. `TooLargeError` is the kind for a problem past the limits.
    """
    options = DataOptions(by, count, drop, missing, na, hidden, do)
    accuracy, pooling = Accuracy(tolerance, seed), Pooling.of(pool, vary)
    (dataset,), (found,) = _integrated([formula], data, options, prior, combine, accuracy, pooling)
    fields = found._replace(method=METHODS[found.method])._asdict()
    return Evidence(**{name: dataset.groups.by_group(values, name) for name, values in fields.items()})


@spinner("Comparing")
def compare(
    formulas: Sequence[Model],
    data: Data,
    *,
    by: Names = None,
    pool: str | None = None,
    vary: Names = None,
    prior: PriorText = "uniform",
    combine: str = "noisy-logical",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
    hidden: Names = None,
    do: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    by_trial: bool = False,
    model_prior: Sequence[float] | None = None,
) -> pd.DataFrame:
    """Compare models of the same variables on the same rows. The other arguments are those of `evidence`.

    >>> trials = {"A": [0, 1], "k": [2, 6], "n": [8, 8]}
    >>> compare(["k/n ~ 1", "k/n ~ 1 + A"], trials).probability.round(3).tolist()
    [0.168, 0.832]

    With `by_trial`, each row of the data ends a data set of its own: its group's trials so far. The records then have
    its number, `row`, and the count of those `trials`.

    Returns:
        One row for each group and model: the `by` columns, then `model`, `log_evidence`, `error`, `method`,
        `support` (log evidence minus the first model's), `probability` (when beforehand the models are as probable
        as `model_prior` says, by default equally) and `possible` (whether the model can produce the data at all).
    """
    models = list(formulas) if isinstance(formulas, Iterable) and not isinstance(formulas, str) else [formulas]
    if not models:
        raise InputError("there is no formula to compare")
    log_prior = log_model_prior(model_prior, len(models))
    options = DataOptions(by, count, drop, missing, na, hidden, do)
    accuracy, pooling = Accuracy(tolerance, seed), Pooling.of(pool, vary)
    datasets, integrals = _integrated(models, data, options, prior, combine, accuracy, pooling, by_trial)
    labels = running_labels(datasets[0]) if by_trial else datasets[0].groups.labels
    return records([dataset.model.text for dataset in datasets], by_model(integrals), labels, log_prior)


def _integrated(
    models: Sequence[Model],
    data: Data,
    options: DataOptions,
    prior: PriorText,
    combine: str,
    accuracy: Accuracy,
    pooling: Pooling | None,
    by_trial: bool = False,
) -> tuple[list[Dataset], list[Integrals]]:
    choice = parse_prior(prior)
    if pooling:
        if by_trial:
            raise InputError("pooled weights cannot be compared trial by trial")
        datasets = read_datasets(list(map(described, models)), data, pooling.grouping(options))
        found = pooled_evidences(datasets, pooling, choice, accuracy, combine)
        return [replace(each, groups=pooling.data_sets(each)) for each in datasets], found
    is_one_prior = isinstance(choice, Named)  # then no level's name matters
    datasets = read_datasets(list(map(described, models)), data, options, anonymous=is_one_prior)
    return datasets, marginal_likelihoods(datasets, choice, accuracy, combine, by_trial)
