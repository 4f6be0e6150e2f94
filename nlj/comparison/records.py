"""What every comparison of models reports."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from nlj.data.table import with_results
from nlj.inference.results import METHODS, Accuracy, Integrals

logger = logging.getLogger(__name__)

_NOTABLE_ERROR = 0.1


def support_and_probability(log_evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `[data set, model]`."""
    with np.errstate(invalid="ignore"):  # −∞ minus −∞ is rightly undefined
        odds = np.exp(log_evidence - log_evidence.max(1, keepdims=True))
        return log_evidence - log_evidence[:, :1], odds / odds.sum(1, keepdims=True)


def records(models: Sequence[str], integrals: Integrals, labels: Mapping[str, Any]) -> pd.DataFrame:
    """One row for each entry of `integrals[data set, model]`, after the data sets' labels."""
    values = integrals.log_evidence
    support, probability = support_and_probability(values)
    results = {
        "model": np.tile(np.array(models, object), len(values)),
        "log_evidence": values.ravel(),
        "error": integrals.error.ravel(),
        "method": METHODS[integrals.method.ravel()] if integrals.method.any() else METHODS[0],
        "support": support.ravel(),
        "probability": probability.ravel(),
        "possible": values.ravel() > -np.inf,
    }
    return with_results(
        [(name, np.repeat(np.asarray(column), len(models))) for name, column in labels.items()], results
    )


def note_errors(what: str, errors: np.ndarray, accuracy: Accuracy) -> None:
    """Say so where the work ran out before the tolerance was met."""
    wanted = _NOTABLE_ERROR if accuracy.tolerance is None else accuracy.tolerance
    if (worst := errors.max(initial=0)) > wanted:
        logger.warning("The error for %s is %.2g: %g was out of reach.", what, worst, wanted)
