"""The evidence of a model, and the comparison of several."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nlj.comparison.records import log_model_prior, note_errors, records, running_labels
from nlj.data.cells import Cells, Design, Trials, read_trials
from nlj.data.table import Data, DataOptions, Groups, Marks, Names
from nlj.display import as_html
from nlj.errors import InputError, TooLargeError
from nlj.inference import linear
from nlj.inference.planner import integrate, integrate_linear
from nlj.inference.results import METHODS, Accuracy, Integrals, by_model, joined
from nlj.model.descriptions import Model, needs_networks, single_formula
from nlj.model.lowering import outcomes
from nlj.model.named_priors import Choice, Named, PriorText, check_terms, components, parse_prior
from nlj.model.priors import Prior
from nlj.model.structure import Structure
from nlj.model.syntax import Formula
from nlj.progress import spinner

logger = logging.getLogger(__name__)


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
        prior: `uniform`, `beta(a,b)`, `logical(m)` or `sparse-strong(α,β)`; or a mapping from terms to the first three.
        combine: `noisy-logical`, or `linear` to add and subtract the weights.
        count: a column that says how many times each row occurred.
        drop: columns to leave out of the formula's dot.
        missing: `error`; `drop`, to leave out rows with a missing value; or `keep`, to sum over unknown values.
        na: the marks of a missing value, in place of the usual ones such as `NA`. An empty cell is always missing.
        hidden: the variables that have a formula and no column.
        do: a column that lists the variables set in each row. Columns such as `do_A` need no naming.
        tolerance: the error to aim for: by default 1e-6 where a grid reaches, and 0.01 beyond. With 0, the answer is
            exact wherever it can be, however slow.
        seed: of the routes that are not exact.

    Raises:
        InputError: the message names the cause. `TooLargeError` is the kind for a problem past the limits.
    """
    job = _Job(DataOptions(by, count, drop, missing, na), hidden, do, prior, combine, Accuracy(tolerance, seed))
    _, (found,), groups, _ = job.run([formula], data)
    fields = found._replace(method=METHODS[found.method])._asdict()
    return Evidence(**{name: groups.by_group(values, name) for name, values in fields.items()})


@spinner("Comparing")
def compare(
    formulas: Sequence[Model],
    data: Data,
    *,
    by: Names = None,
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
    job = _Job(DataOptions(by, count, drop, missing, na), hidden, do, prior, combine, Accuracy(tolerance, seed))
    texts, integrals, _, labels = job.run(models, data, by_trial)
    return records(texts, by_model(integrals), labels, log_prior)


class _Job(NamedTuple):
    options: DataOptions
    hidden: Names
    do: str | None
    prior: PriorText
    combine: str
    accuracy: Accuracy

    def run(
        self, models: list[Model], data: Data, by_trial: bool = False
    ) -> tuple[list[str], list[Integrals], Groups, Any]:
        """The models' names and integrals, the groups, and the data sets' labels."""
        how = self.prior, self.combine, self.accuracy, by_trial
        if needs_networks(models, str(self.options.missing), self.hidden, self.do):
            from nlj.comparison.networks import of_networks
            from nlj.reasoning.observed import read_networks

            networks = read_networks(models, data, self.options, self.hidden, self.do)
            texts = [each.text for each in networks]
            integrals = of_networks(networks, *how)
            table, groups, counts = networks[0].table, networks[0].groups, networks[0].counts
        else:
            trials = read_trials(formulas := list(map(single_formula, models)), data, self.options)
            texts = models
            integrals = _integrals(trials, formulas, *how)
            table, groups, counts = trials.table, trials.groups, trials.trials
        return texts, integrals, groups, running_labels(table, groups, counts) if by_trial else groups.labels


def routes_for(
    structures: list[Structure], choice: Choice, combine: str
) -> list[Callable[[Cells, Accuracy], Integrals]]:
    """How each of several rival models is integrated."""
    if combine not in ("noisy-logical", "linear"):
        raise InputError(f"combine must be noisy-logical or linear, not {combine!r}")
    check_terms(choice, structures)
    mixtures = [components(choice, structure, structures) for structure in structures]
    if combine != "linear":
        return [partial(integrate, mixture) for mixture in mixtures]
    if any(set(part.priors) - {Prior()} for mixture in mixtures for part in mixture):
        raise InputError(
            "the linear model's prior is uniform over the weights that give probabilities: it takes no other"
        )
    for structure in structures:
        linear.check_meaning(structure)
    return [partial(integrate_linear, structure) for structure in structures]


def _integrals(
    trials: Trials, formulas: list[Formula], prior: PriorText, combine: str, accuracy: Accuracy, by_trial: bool
) -> list[Integrals]:
    choice, results = parse_prior(prior), []
    designs = [trials.design(formula, anonymous=isinstance(choice, Named)) for formula in formulas]
    routes = routes_for([design.structure for design in designs], choice, combine)
    for formula, design, route in zip(formulas, designs, routes, strict=True):
        blocks = trials.running_cells(design) if by_trial else trials.cells(design)
        try:
            results.append(found := joined([route(cells, accuracy) for cells in blocks]))
        except TooLargeError as error:
            raise TooLargeError(f"{formula.text!r}: {error}") from None
        note_errors(repr(formula.text), found.error, accuracy)
        if (impossible := found.log_evidence == -np.inf).any():
            groups = trials.groups
            rows = impossible[np.argsort(groups.order)] if by_trial else impossible[groups.of_row]
            _explain(trials, formula, design, rows)
    return results


def _explain(trials: Trials, formula: Formula, design: Design, suspects: np.ndarray) -> None:
    reason = trials.why_impossible(*(x[design.cell_of_row] | ~suspects for x in outcomes(design.structure, design.on)))
    otherwise = "no one choice of polarities, or of the weights that the prior allows, fits every row"
    logger.warning("%r cannot produce the data: %s", formula.text, reason or otherwise)
