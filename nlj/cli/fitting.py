"""`nlj fit`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated

import typer

import nlj
from nlj.cli.options import (
    AsJson,
    By,
    Count,
    DataFile,
    DoColumn,
    Drop,
    Gaps,
    Hidden,
    Level,
    Na,
    Plot,
    Prior,
    Seed,
    Sheet,
    column_names,
    marks,
    priors,
)
from nlj.cli.output import showing
from nlj.errors import InputError

logger = logging.getLogger(__name__)

Save = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the model, for predict, query, table and export.")
]


def save_circuit(result: nlj.Fit, path: Path | None) -> None:
    if path:
        nlj.save(result.model, path)
        logger.info("Wrote %s", path)


def fit(
    data: DataFile,
    formula: Annotated[str, typer.Argument(metavar="MODEL", help="A formula such as 'y ~ 1 + A - B', or a network.")],
    posterior: Annotated[
        bool, typer.Option("--posterior", help="Add means and sds; intervals are then credible.")
    ] = False,
    method: Annotated[str, typer.Option(metavar="auto|exact|sampled", help="Force a posterior's route.")] = "auto",
    draws: Annotated[int, typer.Option(help="For each chain of a sampled posterior, at first.")] = 1000,
    max_draws: Annotated[int, typer.Option(help="Refuse if a chain needs more than this.")] = 16_000,
    by: By = None,
    prior: Prior = None,
    level: Level = 0.95,
    seed: Seed = 0,
    save: Save = None,
    count: Count = None,
    drop: Drop = None,
    missing: Gaps = "error",
    hidden: Hidden = None,
    do: DoColumn = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Estimate the weights, with profile-likelihood intervals; or their posterior."""
    from nlj.data.files import File
    from nlj.fitting.models import has_mode

    if method != "auto" and not posterior:
        raise InputError("--method is for --posterior")
    if save and by:
        raise InputError("--save writes one model: leave out --by")
    # A prior that is infinite at an end has a posterior, but no mode: the weights are then the likelihood's own.
    chosen = priors(prior)
    mode_prior = "uniform" if posterior and not has_mode(chosen) else chosen
    source, columns = File(data, sheet), {"by": column_names(by), "drop": column_names(drop)}
    columns["hidden"] = column_names(hidden)
    result = nlj.fit(
        formula, source, **columns, prior=mode_prior, count=count, missing=missing, na=marks(na), do=do, seed=seed
    )
    records = result.summary(level)
    belief = (
        result.posterior(chosen, method=method, draws=min(draws, max_draws), max_draws=max_draws) if posterior else None
    )
    if belief:
        records = records.assign(**belief.summary(level))
    with showing(records, as_json):
        save_circuit(result, save)
        if plot:
            from nlj import plots
            from nlj.plots import weights

            plots.save(weights.densities(belief) if belief else weights.intervals(records), plot)
