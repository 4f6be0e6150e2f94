"""`nlj fit`."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nlj
from nlj.cli.files import save_model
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
    Pool,
    Prior,
    Save,
    Seed,
    Sheet,
    Vary,
    column_names,
    marks,
    priors,
)
from nlj.cli.output import joined, showing
from nlj.util.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class View(StrEnum):
    summary = "summary"
    draws = "draws"
    density = "density"
    population = "population"


def fit(
    data: DataFile,
    formula: Annotated[str, typer.Argument(metavar="MODEL", help="A formula such as 'y ~ 1 + A - B', or a network.")],
    posterior: Annotated[
        bool, typer.Option("--posterior", help="Add means and sds; intervals are then credible.")
    ] = False,
    show: Annotated[View, typer.Option(help="All but the summary are of a posterior.")] = View.summary,
    predict: Annotated[
        str | None, typer.Option(metavar="FILE", help="Give the effect's probability in each of these rows instead.")
    ] = None,
    method: Annotated[str, typer.Option(metavar="auto|exact|sampled", help="Force a posterior's route.")] = "auto",
    draws: Annotated[int, typer.Option(help="For each chain of a sampled posterior, at first.")] = 1000,
    max_draws: Annotated[int, typer.Option(help="Refuse if a chain needs more than this.")] = 16_000,
    by: By = None,
    pool: Pool = None,
    vary: Vary = None,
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
    from nlj.analysis.estimation import has_mode

    if method != "auto" and not posterior:
        raise InputError("--method is for --posterior")
    if show != View.summary and (predict or not posterior):
        raise InputError(f"--show {show} is for --posterior, without --predict")
    if save and (by or pool):
        raise InputError("--save writes one model: leave out --by and --pool")
    if (pool or vary) and not posterior:
        raise InputError("pooled weights have a posterior, and no one best fit: add --posterior")
    chosen, source = priors(prior), nlj.File(data, sheet)
    rows: dict[str, Any] = {"by": column_names(by), "drop": column_names(drop), "hidden": column_names(hidden)}
    rows |= {"count": count, "missing": missing, "na": marks(na), "do": do, "seed": seed}
    sampling: dict[str, Any] = {"method": method, "draws": min(draws, max_draws), "max_draws": max_draws}
    result: Any = None
    belief: Any
    if pool or vary:
        belief = nlj.posterior(formula, source, pool=pool, vary=column_names(vary), prior=chosen, **rows, **sampling)
    else:
        # A prior that is infinite at an end has a posterior, but no mode: the weights are then the likelihood's own.
        result = nlj.fit(formula, source, prior="uniform" if posterior and not has_mode(chosen) else chosen, **rows)
        belief = result.posterior(chosen, **sampling) if posterior else None

    if predict:
        # Under error and keep, the gaps of the rows are as `nlj predict` takes them by default.
        of_rows = missing if missing in ("drop", "level") else None
        records = (belief or result).predictions(predict, of_rows, marks(na)).with_rows()
    elif belief and show == View.population:
        records = belief.population_at(level)
    elif belief and show != View.summary:
        records = _of_each_group(belief, _draws if show == View.draws else _density, bool(by or pool))
    else:
        records = belief.summary(level) if pool else _summary(result, belief, level)
    with showing(records, as_json):
        if save:
            save_model(result.model, save)
        if plot:
            from nlj import plots
            from nlj.plots import weights

            plots.save(nlj.plot(belief) if belief else weights.intervals(result.summary(level)), plot)


def _summary(result: nlj.Fit, belief: nlj.Posterior | None, level: float) -> pd.DataFrame:
    records = result.summary(level)
    return records.assign(**belief.summary(level)) if belief else records


def _of_each_group(
    belief: nlj.Posterior, records_of: Callable[[nlj.Posterior], pd.DataFrame], has_groups: bool
) -> pd.DataFrame:
    if not has_groups:
        return records_of(belief)
    return joined(belief.method.index, map(records_of, belief.by_group().values()))


def _draws(belief: nlj.Posterior) -> pd.DataFrame:
    """One row a draw: each weight, and whether each `+-` is generative."""
    import numpy as np
    import pandas as pd

    chain, draw = np.indices(belief.draws.shape[:2]).reshape(2, -1)
    columns: dict[str, Any] = {"chain": chain, "draw": draw}
    for term, weights in zip(belief.mean.index, belief.draws[chain, draw].T, strict=True):
        columns[f"weight_{term}"] = weights
    for number, polarities in enumerate(belief.generative[chain, draw].T, 1):
        columns[f"generative_{number}"] = polarities
    return pd.DataFrame(columns)


def _density(belief: nlj.Posterior) -> pd.DataFrame:
    return belief.density().rename_axis(columns="term").unstack().reset_index(name="density")
