"""`nlj graphs` and `nlj design`."""

from __future__ import annotations

import logging
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import nlj
from nlj.cli.files import save_model, save_plot
from nlj.cli.options import (
    AsJson,
    By,
    Count,
    DataFile,
    DoColumn,
    Gaps,
    Level,
    ModelPrior,
    Na,
    Plot,
    Prior,
    Seed,
    Sheet,
    Tolerance,
    column_names,
    marks,
    priors,
)
from nlj.cli.output import showing, writes_file
from nlj.util.errors import InputError
from nlj.util.limits import MAX_LISTED_NODES

logger = logging.getLogger(__name__)

_MOST_PRINTED = 25
_WEIGHT = "NUMBER|COLUMN|shared"
Most = Annotated[int | None, typer.Option(min=0, help="Variables to set in one trial: by default, all but one.")]


class View(StrEnum):
    graphs = "graphs"
    edges = "edges"
    consensus = "consensus"
    next = "next"
    choices = "choices"
    shares = "shares"
    accuracy = "accuracy"


_OF_PEOPLE = (View.choices, View.shares, View.accuracy)


def graphs(
    data: DataFile,
    nodes: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="By default, all that have no other use.")
    ] = None,
    background: Annotated[str | None, typer.Option(metavar=_WEIGHT, help="By default each node has its own.")] = None,
    link: Annotated[str | None, typer.Option(metavar=_WEIGHT, help="By default each edge has its own.")] = None,
    preventive: Annotated[bool, typer.Option("--preventive", help="Let each edge generate or prevent.")] = False,
    max_parents: Annotated[
        int | None, typer.Option(min=0, help="Of one node: by default any number up to 5 nodes, and 3 beyond.")
    ] = None,
    show: Annotated[View | None, typer.Option(help="By default graphs, and edges past 5 nodes.")] = None,
    most: Most = None,
    judged: Annotated[str | None, typer.Option(metavar="COLUMN", help="The graph that was judged.")] = None,
    true: Annotated[str | None, typer.Option(metavar="COLUMN", help="The true graph, for accuracy.")] = None,
    participant: Annotated[str | None, typer.Option(metavar="COLUMN", help="Fit each one's choices alone.")] = None,
    level: Level = 0.95,
    do: DoColumn = None,
    by: By = None,
    by_trial: Annotated[bool, typer.Option("--by-trial", help="Weigh after each row, for learning curves.")] = False,
    prior: Prior = None,
    tolerance: Tolerance = None,
    seed: Seed = 0,
    count: Count = None,
    missing: Gaps = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the most probable graph, or the consensus if shown: .nlj or .json."),
    ] = None,
) -> None:
    """Weigh every causal graph on some variables, or find the best intervention to try next.

    A column do_A holds the value that A was set to, and is empty where A was free.

    \b
    nlj graphs trials.csv --nodes A,B,C --background 0.1 --link 0.8
    nlj graphs trials.csv --nodes A,B,C --show next --most 1
    nlj graphs people.csv --nodes A,B,C --by participant,problem --show choices --judged answer
    """
    if most is not None and show != View.next:
        raise InputError("--most is for --show next. The limit on a node's parents is --max-parents")
    if (judged or true or participant) and show not in _OF_PEOPLE:
        raise InputError("--judged, --true and --participant are for --show choices, shares or accuracy")
    if not true and (show == View.accuracy or (plot and show in _OF_PEOPLE)):
        raise InputError("accuracy, and its figure, need the column of true graphs: name it with --true")
    if save and by:
        raise InputError("--save writes one network, and with --by each group has its own")
    result = nlj.graphs(
        nlj.File(data, sheet),
        column_names(nodes),
        background=background,
        link=link,
        preventive=preventive,
        max_parents=max_parents,
        do=do,
        by=column_names(by),
        by_trial=by_trial,
        prior=priors(prior),
        count=count,
        missing=missing,
        na=marks(na),
        tolerance=tolerance,
        seed=seed,
    )
    is_brief = not (show or by or by_trial or as_json or writes_file())
    show = show or (View.graphs if result.is_listed else View.edges)
    views = {
        View.next: lambda: result.next(most),
        View.choices: lambda: result.choices(judged, participant),
        View.shares: lambda: result.shares(judged, participant or "participant", level),
        View.accuracy: lambda: result.accuracy(str(true), judged),
    }
    records = views[show]() if show in views else getattr(result, show)
    if is_brief and result.is_listed and len(result.nodes) == MAX_LISTED_NODES:
        records = records.head(_MOST_PRINTED)
        logger.info("These are the %d most probable graphs. --show graphs lists all.", _MOST_PRINTED)
    with showing(records, as_json):
        if save:
            save_model(result.best(consensus=show == View.consensus), save)
        if show == View.next:
            save_plot(records, plot)
        elif show in _OF_PEOPLE:
            save_plot(plot and views[View.accuracy](), plot)
        else:
            save_plot(result, plot, show)


def design(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Rival networks, each as formulas or a file.")
    ],
    data: Annotated[str | None, typer.Option(metavar="FILE", help="The trials so far.")] = None,
    most: Most = None,
    hidden: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLES", help="Those that can be neither seen nor set.")
    ] = None,
    prior: Prior = None,
    model_prior: ModelPrior = None,
    do: DoColumn = None,
    by: By = None,
    tolerance: Tolerance = None,
    seed: Seed = 0,
    count: Count = None,
    missing: Gaps = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Rank interventions by the bits that one trial is expected to give about which model is true.

    \b
    nlj design 'A ~ 1; B ~ 1 + A' 'B ~ 1; A ~ 1 + B' --data trials.csv
    """
    records = nlj.design(
        models,
        None if data is None else nlj.File(data, sheet),
        most=most,
        hidden=column_names(hidden),
        prior=priors(prior),
        model_prior=None if model_prior is None else model_prior.split(","),  # type: ignore[arg-type]
        do=do,
        by=column_names(by),
        count=count,
        missing=missing,
        na=marks(na),
        tolerance=tolerance,
        seed=seed,
    )
    with showing(records, as_json):
        save_plot(records, plot)
