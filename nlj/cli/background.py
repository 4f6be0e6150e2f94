"""`nlj background`."""

from __future__ import annotations

import logging
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nlj
from nlj.cli.options import AsJson, By, DataFile, Na, Plot, Sheet, column_names, marks
from nlj.cli.output import showing
from nlj.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


class View(StrEnum):
    predictions = "predictions"
    preventers = "preventers"
    causes = "causes"
    together = "together"
    summary = "summary"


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
    """
    given = dict(locals())
    import pandas as pd

    from nlj.background.hyperparameters import Hyperparameters
    from nlj.data.files import File

    if by and plot:
        raise InputError("--plot draws the effects of one data set: leave out --by")
    chosen = {name: given[name] for name in Hyperparameters._fields if given[name] is not None}
    model = nlj.Background(**chosen, shared=shared, as_printed=as_printed, levels=_levels(levels))
    sampling = nlj.Sampling(seed=seed, tolerance=tolerance, draws=min(draws, max_draws), max_draws=max_draws)
    columns: dict[str, Any] = {"features": column_names(features), "categories": categories, "by": column_names(by)}
    learned = model.learn(File(data, sheet), cause=cause, **columns, na=marks(na), method=method, sampling=sampling)
    groups: Any = zip(learned.index.to_frame().to_dict("records"), learned, strict=True) if by else [({}, learned)]
    has_labels = show in (View.predictions, View.preventers)  # among the rows' own columns
    frames = [_labelled(_view(result, show), {} if has_labels else labels) for labels, result in groups]
    records = pd.concat(frames, ignore_index=True)
    if records.empty:
        logger.warning("No state is ?, so there is nothing to predict. --show prints what else was inferred.")
    with showing(records, as_json):
        if plot:
            from nlj.plots import save
            from nlj.plots.background import together

            save(together(learned.together), plot)


def _levels(options: list[str] | None) -> dict[str, int]:
    pairs = [option.rpartition("=") for option in column_names(options)]
    if not all(name and number.strip().isdecimal() for name, _, number in pairs):
        raise InputError(f"--levels takes a feature and its number of levels, as in colour=3, not {options}")
    return {name: int(number) for name, _, number in pairs}


def _view(result: nlj.Learned, view: View) -> pd.DataFrame:
    if view == View.together:
        return result.together.rename_axis(columns="other").stack().rename("together").reset_index()
    return result.summary().reset_index() if view == View.summary else getattr(result, view)


def _labelled(frame: pd.DataFrame, labels: dict[str, Any]) -> pd.DataFrame:
    from nlj.data.table import with_results

    return with_results(labels.items(), dict(frame.items()))
