"""`nlj learn`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

import nlj
from nlj.cli.files import save_drawing, save_model, save_plot
from nlj.cli.options import (
    AsJson,
    Count,
    DataFile,
    Level,
    Na,
    Plot,
    Save,
    Seed,
    Sheet,
    column_names,
    marks,
)
from nlj.cli.output import showing
from nlj.util.errors import InputError

logger = logging.getLogger(__name__)


def learn(
    data: DataFile,
    effect: Annotated[str, typer.Option(metavar="COLUMN", help="Or events/trials, or a level as in y[2].")] = "y",
    hidden: Annotated[
        int | None, typer.Option(metavar="K", help="Find up to K hidden causes of all the columns instead.")
    ] = None,
    average: Annotated[
        bool, typer.Option("--average", help="Predict from many good circuits, and list their commonest rules.")
    ] = False,
    categorical: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Numbers that are levels.")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Columns that are no causes.")] = None,
    max_gates: Annotated[int, typer.Option(help="The most rules in a circuit.")] = 40,
    level: Level = 0.95,
    save: Save = None,
    count: Count = None,
    missing: Annotated[
        str, typer.Option(metavar="level|drop|error", help="A gap in a cause is by default a value of its own.")
    ] = "level",
    na: Na = None,
    seed: Seed = 0,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Learn rules for one column from all the others: numbers, words and gaps. --plot draws them."""
    if average and plot:
        raise InputError("--plot draws one circuit, and --average has many: leave out one of the two")
    result = nlj.learn(
        nlj.File(data, sheet),
        effect,
        hidden=hidden,
        average=average,
        categorical=column_names(categorical),
        drop=column_names(drop),
        count=count,
        missing=missing,
        na=marks(na),
        max_gates=max_gates,
        seed=seed,
    )
    if hidden is not None:
        logger.info("Found %s.", result.title)
        with showing(result.summary(level), as_json):
            save_model(result.network, save)
            save_plot(result, plot)
    elif average:
        with showing(result.summary(), as_json):
            save_model(result.ensemble, save)
    else:
        logger.info("Learned %s", result.formula)
        records = result.summary(level)
        with showing(records.assign(formula=result.formula) if as_json else records, as_json):
            save_model(result.model, save)
            save_drawing(result.circuit, plot)
