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
from nlj.cli.output import showing, writes_file
from nlj.util.errors import InputError, check_level


class View(StrEnum):
    scores = "scores"
    predictions = "predictions"
    best = "best"
    individual_scores = "individual_scores"
    queries = "queries"
    shares = "shares"
    people = "people"


class Kind(StrEnum):
    conditions = "conditions"
    scatter = "scatter"
    best = "best"
    weights = "weights"


_OF_THEORIES = ("theory", "condition", "direction", "prevention", "study", "sd", "n", "prior", "fit_prior", "cells")
_OF_NETWORKS = ("hidden", "scale", "folds")
_VIEWS_OF_THEORIES = (View.best, View.individual_scores, Kind.scatter)
_VIEWS_OF_NETWORKS = (View.queries, Kind.weights)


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
    network: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL", help="Fit its free weights to judgments of probability instead. Repeatable."),
    ] = None,
    hidden: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="Its variables that have no column.")
    ] = None,
    scale: Annotated[float | None, typer.Option(help="The rating that means certainty.", show_default="100")] = None,
    folds: Annotated[int | None, typer.Option(help="Of participants, each held out once.", show_default="5")] = None,
    show: Annotated[
        View | None, typer.Option(help="shares says who follows which theory; queries is for --network.")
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
    figure: Annotated[Kind | None, typer.Option(help="What --plot draws; by default what suits the result.")] = None,
) -> None:
    """Score theories against people's ratings: your own, and delta P, power, support and strength of 2x2 tables.

    \b
    nlj ratings conditions.csv --direction framing --prevention positive
    nlj ratings people.csv --theory mine --theory rival --show best
    nlj ratings judgments.csv --network 'a, b ~ 1{rate}; e ~ 1 + a{w} + b{w}' --by participant
    """
    _check_options(locals())
    is_brief, show = not (show or as_json or writes_file()), show or View.scores
    source = nlj.File(data, sheet)
    options: dict[str, Any] = {"rating": rating, "participant": participant, "by": column_names(by)}
    options |= {"missing": missing, "na": marks(na), "seed": seed}
    if network is not None:
        options |= {name: value for name, value in (("scale", scale), ("folds", folds)) if value is not None}
        is_one = len(network) == 1
        fit = nlj.fit_judgments(
            network[0] if is_one else network, source, hidden=column_names(hidden), level=level, **options
        )
        if show in (View.shares, View.people) and isinstance(fit, nlj.JudgmentFit):
            raise InputError(f"--show {show} needs rivals: repeat --network")
        with showing(fit.rows if show == View.predictions else getattr(fit, show), as_json):
            if plot:
                from nlj.plots import save

                save(nlj.plot(fit, figure), plot)
        return
    result = nlj.ratings(
        source,
        theories=column_names(theory),
        direction=direction,
        prevention=prevention,
        study=study,
        condition=column_names(condition),
        sd=sd,
        n=n,
        priors=prior or ("uniform", "sparse-strong"),
        fit_prior=fit_prior,
        cells=None if cells is None else column_names([cells]),
        level=level,
        **options,
    )
    with showing(result.ranking if is_brief else getattr(result, show), as_json):
        if plot:
            from nlj.plots import ratings, save

            save(ratings.of_ratings(result, figure or (Kind.best if show == View.best else None)), plot)


def _check_options(given: dict[str, Any]) -> None:
    """Refuse, before any work, an option of theories that networks would ignore, or the reverse."""
    check_level(given["level"])
    if given["figure"] and not given["plot"]:
        raise InputError("--figure says what to draw: name a file for it with --plot")
    has_network = given["network"] is not None
    names, views = (_OF_THEORIES, _VIEWS_OF_THEORIES) if has_network else (_OF_NETWORKS, _VIEWS_OF_NETWORKS)
    stray = [f"--{name.replace('_', '-')}" for name in names if given[name] is not None]
    stray += [f"--{name} {given[name]}" for name in ("show", "figure") if given[name] in views]
    if stray:
        raise InputError(f"{stray[0]} {'does not go with' if has_network else 'needs'} --network")
