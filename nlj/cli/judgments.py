"""`nlj ratings`."""

from enum import StrEnum
from typing import Annotated, Any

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
from nlj.errors import InputError


class View(StrEnum):
    scores = "scores"
    predictions = "predictions"
    best = "best"


class Kind(StrEnum):
    conditions = "conditions"
    scatter = "scatter"
    best = "best"


def _column(text: str) -> Any:
    return typer.Option(metavar="COLUMN", help=text)


def ratings(
    data: DataFile,
    rating: Annotated[str, _column("People's ratings.")] = "rating",
    theory: Annotated[list[str] | None, _column("Your own predictions. Repeatable.")] = None,
    participant: Annotated[str | None, _column("Whose rating each row is; by default participant.")] = None,
    condition: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="These name the conditions.")] = None,
    direction: Direction = None,
    prevention: Annotated[
        str | None,
        typer.Option(metavar="SIGN", help="Its sign in the ratings: negative, positive or a column of these."),
    ] = None,
    study: Annotated[str | None, _column("Hold out each of these in turn; by default study.")] = None,
    sd: Annotated[str | None, _column("For error bars: each mean's standard deviation.")] = None,
    n: Annotated[str | None, _column("For error bars: each mean's number of people.")] = None,
    prior: Annotated[
        list[str] | None,
        typer.Option("--prior", metavar="PRIOR", help="Repeatable; by default uniform and sparse-strong."),
    ] = None,
    fit_prior: Annotated[
        str | None, typer.Option(metavar="FAMILY", help="Also fit sparse-strong, beta or logical to the ratings.")
    ] = None,
    show: Annotated[View, typer.Option(help="What to print: best is each person's best theory.")] = View.scores,
    by: By = None,
    cells: CellColumns = None,
    level: Level = 0.95,
    seed: Seed = 0,
    missing: Missing = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
    figure: Annotated[Kind | None, typer.Option(help="What --plot draws; by default what suits the result.")] = None,
) -> None:
    """Score theories against people's ratings: your own, and delta P, power, support and strength of 2x2 tables.

    \b
    nlj ratings conditions.csv --direction framing --prevention positive
    nlj ratings people.csv --theory mine --theory rival --show best
    """
    from nlj.data.files import File

    if figure and not plot:
        raise InputError("--figure says what to draw: name a file for it with --plot")
    result = nlj.ratings(
        File(data, sheet),
        rating=rating,
        theories=column_names(theory),
        direction=direction,
        prevention=prevention,
        study=study,
        participant=participant,
        condition=column_names(condition),
        sd=sd,
        n=n,
        priors=prior or ("uniform", "sparse-strong"),
        fit_prior=fit_prior,
        by=column_names(by),
        cells=None if cells is None else column_names([cells]),
        missing=missing,
        na=marks(na),
        level=level,
        seed=seed,
    )
    with showing(getattr(result, show), as_json):
        if plot:
            from nlj.plots import ratings, save

            save(ratings.of_ratings(result, figure or (Kind.best if show == View.best else None)), plot)
