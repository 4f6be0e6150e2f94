"""`nlj compare` and `nlj support`."""

from typing import Annotated

import typer

import nlj
from nlj.cli.options import AsJson, By, Count, DataFile, Drop, Missing, Plot, Prior, Sheet, column_names
from nlj.cli.output import showing


def compare(
    data: DataFile,
    formulas: Annotated[list[str], typer.Argument(metavar="FORMULA...", help="Models such as 'y ~ 1 + A - B'.")],
    by: By = None,
    prior: Prior = "uniform",
    combine: Annotated[str, typer.Option(metavar="noisy-logical|linear", help="How causes combine.")] = "noisy-logical",
    count: Count = None,
    drop: Drop = None,
    missing: Missing = "error",
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give each model's evidence, its support over the first, and its probability.

    \b
    nlj compare trials.csv 'y ~ 1' 'y ~ 1 + A' 'y ~ 1 + A - B'
    nlj compare counts.csv 'sick/n ~ site' 'sick/n ~ site +- drug' --by year
    """
    from nlj.data.files import File

    result = nlj.compare(
        formulas,
        File(data, sheet),
        by=column_names(by),
        prior=prior,
        combine=combine,
        count=count,
        drop=column_names(drop),
        missing=missing,
    )
    with showing(result, as_json):
        if plot:
            from nlj.plots import results, save

            save(results.comparison(result, len(formulas)), plot)


def support(
    data: DataFile,
    direction: Annotated[
        str | None,
        typer.Option(metavar="WHICH", help="generative (the default), preventive, either, or a column of these."),
    ] = None,
    prior: Prior = "uniform",
    cells: Annotated[
        str | None, typer.Option(metavar="COLUMNS", help="Your names for a,b,c,d; or k1/n1,k0/n0 for events/trials.")
    ] = None,
    missing: Missing = "error",
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give delta P, causal power, support and strength for each 2x2 table.

    A row is one table: a, b (effect present and absent with the cause) and c, d (the same without it); or
    events_present, trials_present, events_absent, trials_absent.
    """
    from nlj.data.files import File

    names = None if cells is None else column_names([cells])
    result = nlj.support(File(data, sheet), direction=direction, prior=prior, cells=names, missing=missing)
    with showing(result, as_json):
        if plot:
            from nlj.plots import results, save

            save(results.support(result), plot)
