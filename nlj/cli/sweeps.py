"""`nlj simulate`, `sweep` and `info`."""

from __future__ import annotations

import logging
import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import nlj
from nlj.cli.background import Settings, background_of
from nlj.cli.options import AsJson, Na, Plot, Seed, Sheet, assignments, column_names, marks, states
from nlj.cli.output import show, showing
from nlj.util.errors import InputError

logger = logging.getLogger(__name__)


def simulate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Formulas, a model's file, or the word background.")],
    design: Annotated[
        str | None,
        typer.Argument(metavar="[DESIGN]", help="A table of cells; for background, of effects, or their number."),
    ] = None,
    weights: Annotated[
        list[str] | None, typer.Option(metavar="TERM=W", help="Those that a formula does not fix, as in 1=0.1,A=0.8.")
    ] = None,
    trials: Annotated[str, typer.Option(metavar="N|COLUMN", help="In each cell, or of each world.")] = "1",
    replicates: Annotated[int, typer.Option(help="How many data sets.")] = 1,
    seed: Seed = 0,
    do: Annotated[
        list[str] | None, typer.Option("--do", metavar="A=1", help="For a network: set in every cell.")
    ] = None,
    cause: Annotated[str, typer.Option(metavar="0|1|?", help="For background: on every trial, or ? to draw it.")] = "1",
    features: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="For background.")] = None,
    categories: Annotated[str | None, typer.Option(metavar="COLUMN", help="For background.")] = None,
    settings: Settings = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Draw data sets from a circuit, a network or a background model.

    \b
    nlj simulate 'y ~ 1 + A' --weights 1=0.1,A=0.8 --trials 20 --replicates 100 --out data.csv
    nlj simulate 'y ~ 1{0.1} + A{0.8}' --trials 20
    nlj simulate background aliens.csv --categories colour --trials 50
    """
    from nlj.formats.sources import read_model

    if (weights and model == "background") or (settings and model != "background"):
        raise InputError("--weights is for formulas, as in 'y ~ 1 + A', and --set is for background")
    source: Any = None if design is None else int(design) if design.isdecimal() else nlj.File(design, sheet)
    frame = nlj.simulate(
        background_of(settings) if model == "background" else read_model(model, assignments(weights, "--weights")),
        source,
        trials=int(trials) if trials.isdecimal() else trials,
        replicates=replicates,
        seed=seed,
        do=states(do, "--do"),
        cause=cause,
        na=marks(na),
        features=column_names(features),
        categories=categories,
    )
    show(frame, as_json)


class View(StrEnum):
    power = "power"
    trials = "trials"
    participants = "participants"
    recovery = "recovery"
    estimates = "estimates"
    scores = "scores"
    rows = "rows"


def sweep(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A TOML file.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For the results: new, empty, or this spec's own.")],
    view: Annotated[View | None, typer.Option("--show", help="The summary: by default the first that applies.")] = None,
    data: Annotated[
        list[int] | None, typer.Option(metavar="DATA_SET", help="Print this data set, drawn again. Repeatable.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="The support that reveals a model.", show_default="log 3")
    ] = math.log(3),
    power: Annotated[float, typer.Option(help="What --show trials or participants must reach.")] = 0.8,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Start a Dask cluster on this machine.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Join your Dask cluster.")] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", help="Data sets at once; by default from the memory.")
    ] = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Simulate and analyse many data sets. Run it again to resume, or for another summary."""
    if (data and view) or (plot and (data or view == View.rows)):
        raise InputError("--data and --show rows print no summary: they go with no other --show, and with no --plot")
    result = nlj.sweep(spec, out, workers=workers, scheduler=scheduler, batch=batch)
    if data:
        show(result.data(data), as_json)
        return
    analysis = result.spec["analysis"]
    if view is None and len(analysis.get("compare", [])) == 1 and not (analysis["fit"] or analysis["likelihood"]):
        logger.info("Wrote %s. With one model there is nothing to compare.", out)
        return
    view = view or View(result.first_summary)
    is_fewest = view in (View.trials, View.participants)
    summary = result.power(threshold) if is_fewest or view == View.power else getattr(result, view)()
    with showing(getattr(result, f"fewest_{view}")(power, threshold) if is_fewest else summary, as_json):
        if plot:
            from nlj.plots import save, sweeps

            save(sweeps.of_summary(summary, power, analysis.get("level")), plot)


def info(as_json: AsJson = False) -> None:
    """List the versions, devices and extras that nlj has here."""
    show(nlj.info(), as_json)
