"""One function that draws any result."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import nlj
from nlj.plots import Where, background, experiments, graphs, hidden, judgments, ratings, results, sweeps, weights
from nlj.util.errors import InputError

_SWEEP_KINDS = ("power", "recovery", "estimates", "scores")


def plot(result: Any, kind: str | None = None, *, ax: Where = None) -> Figure:
    """The figure that `--plot` draws of a result. Circuits and networks have `draw`.

    >>> figure = plot(nlj.fit("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 14], "n": 20}))
    >>> figure.axes[0].get_xlabel()
    'weight, with its interval'

    Args:
        result: what `compare`, `compare_subsets`, `support`, `fit`, `posterior`, `ratings`, `fit_judgments`,
            `fit_background`, `Background.learn`, `main_effects`, `graphs`, `design`, `sweep` or `reproduce` returns;
            or a fit's or a sweep's summary.
        kind: for `ratings`, `conditions`, `scatter` or `best`. For `fit_judgments`, `conditions` or `weights`. For a
            sweep, the name of one of its summaries. For `graphs` by trial, `graphs` or `edges`.
        ax: Matplotlib's axes to draw in: one for each panel, or one subplot whose place the panels share.
    """
    if isinstance(result, nlj.Ratings):
        return ratings.of_ratings(result, kind, ax)
    if isinstance(result, nlj.JudgmentFit):
        return judgments.of_fit(result, kind, result.level, ax)
    if isinstance(result, nlj.Graphs):
        return graphs.of_graphs(result, kind, ax)
    if isinstance(result, nlj.Sweep):
        return _of_sweep(result, kind, ax)
    if kind is not None:
        raise InputError(f"a {type(result).__name__} has one kind of figure: leave out kind")
    if isinstance(result, pd.DataFrame):
        return _of_frame(result, ax)
    if isinstance(result, nlj.JudgmentComparison):
        return judgments.of_rivals(result, ax)
    if isinstance(result, nlj.HiddenFit):
        return hidden.links(result, ax)
    if isinstance(result, nlj.Fit):
        return weights.intervals(result.summary(), ax)
    if isinstance(result, nlj.Posterior):
        return (weights.pooled if result.is_pooled else weights.densities)(result, ax)
    if isinstance(result, nlj.SubsetComparison):
        return results.term_probabilities(result.terms, ax)
    if isinstance(result, nlj.Learned):
        return background.together(result.together, ax)
    if isinstance(result, nlj.BackgroundFit):
        return judgments.of_queries(result.queries, "Fitted background", ax=ax)
    if isinstance(result, experiments.Reproduction) and ax is None:
        return experiments.figures(result, in_one=True)["all"]
    raise InputError(f"there is no figure of a {type(result).__name__}{' in given axes' * (ax is not None)}")


def _of_sweep(sweep: "nlj.Sweep", kind: str | None, ax: Where) -> Figure:
    kind = kind or sweep.first_summary
    if kind not in _SWEEP_KINDS:
        raise InputError(f"kind must be one of {', '.join(_SWEEP_KINDS)}, not {kind!r}")
    return sweeps.of_summary(getattr(sweep, kind)(), level=sweep.spec["analysis"].get("level"), ax=ax)


def _of_frame(frame: pd.DataFrame, ax: Where) -> Figure:
    """A frame is known by its columns."""
    columns = set(frame.columns)
    if frame.empty:
        raise InputError("the frame has no rows to draw")
    if {"direction", "delta_p", "power", "support", "strength"} <= columns:
        return results.support(frame, ax)
    if {"model", "probability", "log_evidence", "row", "trials"} <= columns:
        return results.learning_curves(frame, ax)
    if {"model", "probability", "log_evidence"} <= columns:
        return results.comparison(frame, ax)
    if {"gate", "weight", "lower", "upper", "identified"} <= columns:
        return weights.intervals(frame, ax)
    if "information" in columns and any(str(name).startswith("do_") for name in columns):
        return graphs.information(frame, ax)
    if {"trials", "problems", "probability"} <= columns:
        return graphs.accuracy(frame, ax)
    if {"cause", "factor", "level", "rating"} <= columns:
        return background.main_effects(frame, ax)
    if "replicates" in columns:
        return sweeps.of_summary(frame, ax=ax)
    raise InputError(
        "the frame is no result of compare, support, design, main_effects, a fit's summary or a sweep's summaries"
    )
