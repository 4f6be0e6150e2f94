"""`nlj learn`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer

import nlj
from nlj.cli.circuits import draw
from nlj.cli.fitting import Save, save_circuit
from nlj.cli.options import (
    AsJson,
    Count,
    DataFile,
    Level,
    Missing,
    Na,
    Plot,
    Sheet,
    column_names,
    marks,
)
from nlj.cli.output import showing

logger = logging.getLogger(__name__)


def learn(
    data: DataFile,
    effect: Annotated[str, typer.Option(metavar="COLUMN", help="Or events/trials, or a level as in y[2].")] = "y",
    categorical: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Numbers that are levels.")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Columns that are no causes.")] = None,
    max_gates: Annotated[int, typer.Option(help="Where the search stops.")] = 40,
    level: Level = 0.95,
    save: Save = None,
    count: Count = None,
    missing: Missing = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Learn a circuit of conjunctions from all the other columns. --plot draws it."""
    from nlj.data.files import File

    result = nlj.learn(
        File(data, sheet),
        effect,
        categorical=column_names(categorical),
        drop=column_names(drop),
        count=count,
        missing=missing,
        na=marks(na),
        max_gates=max_gates,
    )
    logger.info("Learned %s", result.formula)
    records = result.summary(level)
    with showing(records.assign(formula=result.formula) if as_json else records, as_json):
        save_circuit(result, save)
        draw(result.circuit, plot)
