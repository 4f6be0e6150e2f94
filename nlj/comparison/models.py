"""The evidence of a model, and the comparison of several."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nlj.data.cells import Design, Trials, read_trials
from nlj.data.table import Data, Names, as_list, with_results
from nlj.errors import InputError, TooLargeError
from nlj.integration import exact, linear
from nlj.integration.limits import TooCostlyError
from nlj.model.priors import UNIFORM, Beta, parse_prior
from nlj.model.syntax import Formula, parse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evidence:
    """A model's evidence. With `by=`, each field is a Series with one entry a group."""

    log_evidence: float | pd.Series
    """The log-probability of the sequence of trials, with the weights integrated out."""
    error: float | pd.Series
    """The error of `log_evidence`: 0 when there is none but rounding."""
    method: str | pd.Series


def evidence(
    formula: str,
    data: Data,
    *,
    by: Names = None,
    prior: str = "uniform",
    combine: str = "noisy-logical",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
) -> Evidence:
    """The evidence ∫ P(data | ω) p(ω) dω of one model, with no binomial coefficients.

    >>> trials = {"A": [0, 1], "k": [2, 6], "n": [8, 8]}
    >>> round(evidence("k/n ~ 1 + A", trials).log_evidence, 6)
    -10.698879

    Args:
        formula: the model, such as `y ~ 1 + A - B`, or `events/trials ~ …` for counts.
        data: a path or a data frame.
        by: the column or columns whose groups are separate data sets.
        prior: on every weight: `uniform` or `beta(a,b)`.
        combine: `noisy-logical`, or `linear` to add and subtract the weights.
        count: a column that says how many times each row occurred.
        drop: columns to leave out of the formula's dot.
        missing: `error`, or `drop` to leave out rows with a missing value.

    Raises:
        InputError: the message names the cause. `TooLargeError` is the kind for a problem past the limits.
    """
    trials, (values,) = _log_evidences([formula], data, by, prior, combine, count, drop, missing)
    if not trials.groups.labels:
        return Evidence(float(values[0]), 0.0, "exact")
    index = trials.groups.index()
    fields = {"log_evidence": values, "error": 0.0, "method": "exact"}
    return Evidence(**{name: pd.Series(value, index, name=name) for name, value in fields.items()})


def compare(
    formulas: Sequence[str],
    data: Data,
    *,
    by: Names = None,
    prior: str = "uniform",
    combine: str = "noisy-logical",
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
) -> pd.DataFrame:
    """Compare models of one effect on the same rows. The other arguments are those of `evidence`.

    >>> trials = {"A": [0, 1], "k": [2, 6], "n": [8, 8]}
    >>> compare(["k/n ~ 1", "k/n ~ 1 + A"], trials).probability.round(3).tolist()
    [0.168, 0.832]

    Returns:
        One row for each group and model: the `by` columns, then `model`, `log_evidence`, `error`, `method`,
        `support` (log evidence minus the first model's), `probability` (when the models are equally probable
        beforehand) and `possible` (whether the model can produce the data at all).
    """
    texts = as_list(formulas)
    if not texts:
        raise InputError("there is no formula to compare")
    trials, by_model = _log_evidences(texts, data, by, prior, combine, count, drop, missing)
    values = np.stack(by_model, axis=1)
    with np.errstate(invalid="ignore"):  # −∞ minus −∞ is rightly undefined
        support = values - values[:, :1]
        odds = np.exp(values - values.max(1, keepdims=True))
    labels = [(name, np.repeat(column, len(texts))) for name, column in trials.groups.labels.items()]
    results = {
        "model": np.tile(np.array(texts, object), len(values)),
        "log_evidence": values.ravel(),
        "error": 0.0,
        "method": "exact",
        "support": support.ravel(),
        "probability": (odds / odds.sum(1, keepdims=True)).ravel(),
        "possible": values.ravel() > -np.inf,
    }
    return with_results(labels, results)


def _log_evidences(
    texts: list[str], data: Data, by: Names, prior: str, combine: str, count: str | None, drop: Names, missing: str
) -> tuple[Trials, list[np.ndarray]]:
    formulas, beta = [parse(text) for text in texts], parse_prior(prior)
    if combine not in ("noisy-logical", "linear"):
        raise InputError(f"combine must be noisy-logical or linear, not {combine!r}")
    if combine == "linear" and beta != UNIFORM:
        raise InputError(f"the linear model's prior is uniform over the weights that give probabilities, not {prior}")
    trials = read_trials(formulas, data, as_list(by), count, as_list(drop), missing)
    designs = [trials.design(formula, anonymous=True) for formula in formulas]
    return trials, [_integrate(trials, *model, beta, combine) for model in zip(formulas, designs, strict=True)]


def _integrate(trials: Trials, formula: Formula, design: Design, prior: Beta, combine: str) -> np.ndarray:
    wiring, parts = design.wiring, []
    try:
        for cells in trials.cells(design):
            if combine == "linear":
                parts.append(linear.log_evidence(wiring, cells))
            else:
                parts.append(exact.log_evidence(wiring, cells, (prior,) * len(wiring.features)))
    except TooCostlyError as error:
        where = trials.groups.describe(sum(map(len, parts)) + error.data_set)
        raise TooLargeError(f"{formula.text!r}{where} is {error}") from None
    values = np.concatenate(parts)
    if (impossible := values == -np.inf).any():
        elsewhere = ~impossible[trials.groups.of_row]
        reason = trials.why_impossible(*(x[design.cell_of_row] | elsewhere for x in wiring.outcomes(design.on)))
        logger.warning(
            "%r cannot produce the data: %s", formula.text, reason or "no one choice of polarities fits every row"
        )
    return values
