"""`nlj ratings`."""

from typing import Annotated

import typer

import nlj
from nlj.cli.options import (
    AsJson,
    By,
    CellColumns,
    DataFile,
    Direction,
    Level,
    Missing,
    Na,
    Plot,
    Seed,
    Sheet,
    column_names,
    marks,
)
from nlj.cli.output import showing


def ratings(
    data: DataFile,
    rating: Annotated[str, typer.Option(metavar="COLUMN", help="People's mean ratings.")] = "rating",
    direction: Direction = None,
    prevention: Annotated[
        str | None, typer.Option(metavar="negative|positive", help="The sign of prevention in the ratings.")
    ] = None,
    study: Annotated[str | None, typer.Option(metavar="COLUMN", help="Hold out each of these in turn.")] = None,
    prior: Annotated[
        list[str] | None,
        typer.Option("--prior", metavar="PRIOR", help="Repeatable; by default uniform and sparse-strong."),
    ] = None,
    fit_prior: Annotated[
        str | None, typer.Option(metavar="FAMILY", help="Also fit sparse-strong, beta or logical to the ratings.")
    ] = None,
    by: By = None,
    cells: CellColumns = None,
    level: Level = 0.95,
    seed: Seed = 0,
    missing: Missing = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Score delta P, power, support and strength against people's ratings of 2x2 tables."""
    from nlj.data.files import File

    result = nlj.ratings(
        File(data, sheet),
        rating=rating,
        direction=direction,
        prevention=prevention,
        study=study,
        priors=prior or ("uniform", "sparse-strong"),
        fit_prior=fit_prior,
        by=column_names(by),
        cells=None if cells is None else column_names([cells]),
        missing=missing,
        na=marks(na),
        level=level,
        seed=seed,
    )
    with showing(result.scores, as_json):
        if plot:
            from nlj.plots import ratings, save

            save(ratings.against_theories(result.predictions), plot)
