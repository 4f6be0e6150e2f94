"""`nlj compare` and `nlj support`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import nlj
from nlj.cli.options import (
    AsJson,
    By,
    CellColumns,
    Count,
    DataFile,
    Direction,
    DoColumn,
    Drop,
    Gaps,
    Hidden,
    Missing,
    ModelPrior,
    Na,
    Plot,
    Pool,
    Prior,
    Seed,
    Sheet,
    Tolerance,
    Vary,
    column_names,
    marks,
    priors,
)
from nlj.cli.output import show, showing
from nlj.util.errors import InputError


def compare(
    data: DataFile,
    formulas: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Formulas such as 'y ~ 1 + A - B', or networks.")
    ],
    by: By = None,
    pool: Pool = None,
    vary: Vary = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    combine: Annotated[str, typer.Option(metavar="noisy-logical|linear", help="How causes combine.")] = "noisy-logical",
    subsets: Annotated[bool, typer.Option("--subsets", help="Compare every subset of one formula's terms.")] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="TERMS", help="Those that every subset has, beside 1.")
    ] = None,
    by_trial: Annotated[bool, typer.Option("--by-trial", help="Compare after each row, for learning curves.")] = False,
    tolerance: Tolerance = None,
    seed: Seed = 0,
    count: Count = None,
    drop: Drop = None,
    missing: Gaps = "error",
    hidden: Hidden = None,
    do: DoColumn = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give each model's evidence, its support over the first, and its probability.

    \b
    nlj compare trials.csv 'y ~ 1' 'y ~ 1 + A' 'y ~ 1 + A - B'
    nlj compare counts.csv 'sick/n ~ site' 'sick/n ~ site +- drug' --by year
    nlj compare trials.csv 'A ~ 1; B ~ 1 + A; C ~ 1 + B' 'A ~ 1; B, C ~ 1 + A' --missing keep
    """
    options: dict[str, Any] = {"by": column_names(by), "drop": column_names(drop), "count": count, "missing": missing}
    options |= {"prior": priors(prior), "tolerance": tolerance, "seed": seed, "na": marks(na)}
    if subsets or keep:
        if (
            not subsets
            or len(formulas) > 1
            or any((by_trial, model_prior, hidden, do, pool, vary))
            or combine != "noisy-logical"
        ):
            raise InputError(
                "--subsets takes one formula and may take --keep, "
                "but not --by-trial, --model-prior, --hidden, --do, --pool or --combine"
            )
        _show_subsets(
            nlj.compare_subsets(formulas[0], nlj.File(data, sheet), keep=column_names(keep), **options), as_json, plot
        )
        return
    options |= {"hidden": column_names(hidden), "do": do, "pool": pool, "vary": column_names(vary)}
    options["model_prior"] = None if model_prior is None else model_prior.split(",")
    result = nlj.compare(formulas, nlj.File(data, sheet), combine=combine, by_trial=by_trial, **options)
    with showing(result, as_json):
        if plot:
            from nlj.plots import results, save

            save((results.learning_curves if by_trial else results.comparison)(result), plot)


def _show_subsets(result: nlj.SubsetComparison, as_json: bool, plot: Path | None) -> None:
    try:
        if plot:
            from nlj.plots import results, save

            save(results.term_probabilities(result.terms), plot)
    finally:
        show(result.in_one() if as_json else result.models, as_json)
        if not as_json:
            print()
            show(result.terms)


def support(
    data: DataFile,
    direction: Direction = None,
    prior: Prior = None,
    cells: CellColumns = None,
    tolerance: Tolerance = None,
    missing: Missing = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give delta P, causal power, support and strength for each 2x2 table.

    A row is one table: a, b (effect present and absent with the cause) and c, d (the same without it); or
    events_present, trials_present, events_absent, trials_absent.
    """
    names = None if cells is None else column_names([cells])
    result = nlj.support(
        nlj.File(data, sheet),
        direction=direction,
        prior=priors(prior),
        cells=names,
        missing=missing,
        na=marks(na),
        tolerance=tolerance,
    )
    with showing(result, as_json):
        if plot:
            from nlj.plots import results, save

            save(results.support(result), plot)
