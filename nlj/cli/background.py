"""`nlj background` and `fit-background`."""

from __future__ import annotations

import logging
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nlj
from nlj.cli.files import save_plot
from nlj.cli.options import AsJson, By, DataFile, Na, Plot, Seed, Sheet, column_names, marks, states
from nlj.cli.output import joined, showing
from nlj.util.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An option of nlj background, as in alpha=2 or shared=yes."),
]


class View(StrEnum):
    predictions = "predictions"
    preventers = "preventers"
    causes = "causes"
    together = "together"
    summary = "summary"
    relevance = "relevance"
    categories = "partition"  # a string has a method of that name


_OF_DRAWS = (View.summary, View.relevance, View.categories)
_OF_ROWS = (View.predictions, View.preventers)
"""These repeat the data's own columns, the groups' among them."""


class FitView(StrEnum):
    scores = "scores"
    queries = "queries"


def _value(text: str, default: str) -> Any:
    return typer.Option(metavar="VALUE", help=text, show_default=default)


def background(
    data: DataFile,
    cause: Annotated[str | None, typer.Option(metavar="0|1|?", help="Unless DATA has a column cause.")] = None,
    features: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="What the objects are like.")] = None,
    categories: Annotated[str | None, typer.Option(metavar="COLUMN", help="The categories, if known.")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="One preventer for all effects.")] = False,
    generative: Annotated[bool, typer.Option("--generative", help="Add a shared generative hidden cause.")] = False,
    as_printed: Annotated[bool, typer.Option("--as-printed", help="The paper's equation 3, as printed.")] = False,
    show: Annotated[View, typer.Option(help="What to print.")] = View.predictions,
    predict: Annotated[
        str | None, typer.Option(metavar="FILE", help="Predict these new objects on a new trial, from their features.")
    ] = None,
    predict_cause: Annotated[str | None, typer.Option(metavar="0|1|?", help="On that trial.", show_default="1")] = None,
    predict_effects: Annotated[
        list[str] | None, typer.Option(metavar="EFFECT=STATE", help="The known objects that are seen on that trial.")
    ] = None,
    base_rate: Annotated[str | None, _value("A prior or a number, as are the next five.", "beta(1,3)")] = None,
    cause_strength: Annotated[str | None, _value("", "beta(5,1)")] = None,
    preventer_strength: Annotated[str | None, _value("", "beta(5,1)")] = None,
    preventer_rate: Annotated[str | None, _value("", "beta(1,1)")] = None,
    generative_rate: Annotated[str | None, _value("", "beta(1,1)")] = None,
    generative_strength: Annotated[str | None, _value("", "beta(5,1)")] = None,
    alpha: Annotated[str | None, _value("A number, unknown, or gamma(shape,rate).", "1")] = None,
    concentration: Annotated[str | None, _value("For each level of a feature.", "0.5")] = None,
    cause_rate: Annotated[str | None, _value("The prior of a cause that is ?.", "0.5")] = None,
    relevance: Annotated[str | None, _value("The prior that a feature matters.", "1 for one trial, else 0.5")] = None,
    levels: Annotated[list[str] | None, typer.Option(metavar="FEATURE=N", help="If more than those seen.")] = None,
    method: Annotated[str, typer.Option(metavar="auto|exact|sampled", help="Force a route.")] = "auto",
    seed: Annotated[int, typer.Option(help="Of the sampler.")] = 0,
    tolerance: Annotated[float, typer.Option(help="The largest standard error of a sampled prediction.")] = 0.005,
    draws: Annotated[int, typer.Option(help="For each chain, at first.")] = 500,
    max_draws: Annotated[int, typer.Option(help="Refuse if a chain needs more than this.")] = 10_000,
    by: By = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Predict effects that share a cause and hidden preventers.

    DATA has one effect a row, whose state is 0, 1, ? (asked about) or empty. Many trials of the same objects come as
    rows of trial, effect, cause and state. --plot draws which effects belong together.

    \b
    nlj background aliens.csv --cause 1 --features colour,size
    nlj background trials.csv --features brand,size --show summary
    nlj background trials.csv --features brand,size --predict new.csv --predict-effects u=0,v=0
    """
    given = dict(locals())
    import pandas as pd

    from nlj.background.hyperparameters import Hyperparameters

    if by and plot:
        raise InputError("--plot draws the effects of one data set: leave out --by")
    if (predict_cause or predict_effects) and not predict:
        raise InputError("--predict-cause and --predict-effects need the new objects: name their file with --predict")
    if predict and show != View.predictions:
        raise InputError(f"--predict and --show {show} each choose what to print: leave out one of the two")
    if method == "auto" and (predict or show in _OF_DRAWS):
        method = "sampled"
    seen = states(predict_effects, "--predict-effects")

    chosen = {name: given[name] for name in Hyperparameters._fields if given[name] is not None}
    model = nlj.Background(**chosen, shared=shared, as_printed=as_printed, levels=_levels(levels))
    sampling = nlj.Sampling(seed=seed, tolerance=tolerance, draws=min(draws, max_draws), max_draws=max_draws)
    columns: dict[str, Any] = {"features": column_names(features), "categories": categories, "by": column_names(by)}
    source = nlj.File(data, sheet)
    learned = model.learn(source, cause=cause, **columns, na=marks(na), method=method, sampling=sampling)

    def records_of(result: nlj.Learned) -> pd.DataFrame:
        return result.predict(predict_cause or 1, predict, seen, na=marks(na)) if predict else _view(result, show)

    if not by:
        records = records_of(learned)
    elif show in _OF_ROWS and not predict:
        records = pd.concat(map(records_of, learned), ignore_index=True)
    else:
        records = joined(learned.index, map(records_of, learned))
    if records.empty and show == View.predictions:
        logger.warning("No state is ?, so there is nothing to predict. --show prints what else was inferred.")
    with showing(records, as_json):
        save_plot(learned, plot)


def _levels(options: list[str] | None) -> dict[str, int]:
    pairs = [option.rpartition("=") for option in column_names(options)]
    if not all(name and number.strip().isdecimal() for name, _, number in pairs):
        raise InputError(f"--levels takes a feature and its number of levels, as in colour=3, not {options}")
    return {name: int(number) for name, _, number in pairs}


def _view(result: nlj.Learned, view: View) -> pd.DataFrame:
    if view == View.together:
        return result.together.rename_axis(columns="other").stack().rename("together").reset_index()
    if view == View.summary:
        return result.summary().reset_index()
    return getattr(result, view).reset_index() if view in _OF_DRAWS else getattr(result, view)


def fit_background(
    data: DataFile,
    cause: Annotated[str, typer.Option(metavar="COLUMN", help="The common cause.")],
    effects: Annotated[list[str], typer.Option(metavar="COLUMNS", help="Its effects.")],
    settings: Settings = None,
    free: Annotated[
        list[str] | None, typer.Option(metavar="NAMES", help="The hyperparameters to fit: by default all that matter.")
    ] = None,
    categories: Annotated[
        list[str] | None, typer.Option(metavar="LEVELS", help="Each effect's category, if they are known.")
    ] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LEVELS", help="Each effect's level of a feature. Repeatable.")
    ] = None,
    scale: Annotated[float | None, typer.Option(help="The rating that means certainty.", show_default="100")] = None,
    folds: Annotated[int, typer.Option(help="Of participants, each held out once.")] = 5,
    show: Annotated[FitView, typer.Option(help="What to print.")] = FitView.scores,
    seed: Seed = 0,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Fit the background's hyperparameters to judgments of probability.

    DATA has one judgment a row: participant, query, rating, and each variable's state where it was given. --set gives
    the model and its starting values.

    \b
    nlj fit-background judgments.csv --cause c --effects e1,e2 --set shared=yes
    """
    result = nlj.fit_background(
        background_of(settings),
        nlj.File(data, sheet),
        cause=cause,
        effects=column_names(effects),
        categories=column_names(categories) or None,
        features={name: column_names([levels]) for name, _, levels in (x.rpartition("=") for x in features or [])}
        or None,
        free=[name.replace("-", "_") for name in column_names(free)] or None,
        scale=scale,
        folds=folds,
        seed=seed,
        na=marks(na),
    )
    with showing(getattr(result, show), as_json):
        save_plot(result, plot)


def background_of(settings: list[str] | None) -> nlj.Background:
    """The model that the values of `--set` describe."""
    from dataclasses import fields

    from nlj.sweeps.spec import keyed
    from nlj.util.values import as_truth, parse_value

    pairs = {name.replace("-", "_"): value for name, _, value in (each.partition("=") for each in settings or [])}
    given = keyed(pairs, [field.name for field in fields(nlj.Background) if field.name != "levels"], "--set")
    for name in given.keys() & {"shared", "generative", "as_printed"}:
        if (truth := as_truth(parse_value(given[name]))) is None:
            raise InputError(f"--set {name} takes yes or no, not {given[name]!r}")
        given[name] = truth
    return nlj.Background(**given)
