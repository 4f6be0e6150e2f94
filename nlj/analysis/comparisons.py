"""What every comparison of models reports."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlj.dataset.datasets import Dataset
from nlj.inference.results import METHODS, Accuracy, Integrals
from nlj.io.table import repeated, with_results
from nlj.util.errors import InputError

logger = logging.getLogger(__name__)

_NOTABLE_ERROR = 0.1


def log_model_prior(given: Sequence[float] | None, models: int) -> np.ndarray:
    """`[1, model]`, from chances or odds."""
    try:
        shares = np.ones(models) if given is None else np.array(given, float)
    except (TypeError, ValueError):
        shares = np.array([np.nan])
    if shares.shape != (models,) or not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise InputError(f"the model prior takes a probability for each of the {models} models, not {given}")
    with np.errstate(divide="ignore"):
        return np.log(shares)[None]


def support_and_probability(log_evidence: np.ndarray, log_prior: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Each model's support and posterior probability, from `log_evidence[data set, model]`."""
    with np.errstate(invalid="ignore"):  # −∞ minus −∞ is rightly undefined
        joint = log_evidence + log_prior
        odds = np.exp(joint - joint.max(1, keepdims=True))
        return log_evidence - log_evidence[:, :1], odds / odds.sum(1, keepdims=True)


def records(
    models: Sequence[str], integrals: Integrals, labels: Mapping[str, Any], log_prior: Any = 0.0
) -> pd.DataFrame:
    """One row for each entry of `integrals[data set, model]`, after the data sets' labels."""
    values = integrals.log_evidence
    support, probability = support_and_probability(values, log_prior)
    results = {
        "model": np.tile(np.array(models, object), len(values)),
        "log_evidence": values.ravel(),
        "error": integrals.error.ravel(),
        "method": METHODS[integrals.method.ravel()] if integrals.method.any() else METHODS[0],
        "support": support.ravel(),
        "probability": probability.ravel(),
        "possible": values.ravel() > -np.inf,
    }
    return with_results(repeated(labels, len(models)), results, copy=False, index=pd.RangeIndex(values.size))


def running_labels(dataset: Dataset) -> pd.DataFrame:
    """The labels of the data sets that end at each row, group after group."""
    table, groups, trials = dataset.table, dataset.groups, dataset.trials.of_row
    order = groups.order
    group = groups.of_row[order]
    so_far = pd.Series(trials[order].astype(int)).groupby(group).cumsum()
    labels = [(name, values[group]) for name, values in groups.labels.items()]
    return with_results(labels, {"row": table.frame.index[order], "trials": so_far})


def note_errors(what: str, errors: np.ndarray, accuracy: Accuracy) -> None:
    """Say so where the work ran out before the tolerance was met."""
    wanted = _NOTABLE_ERROR if accuracy.tolerance is None else accuracy.tolerance
    if (worst := errors.max(initial=0)) > wanted:
        logger.warning("The error for %s is %.2g: %g was out of reach.", what, worst, wanted)
