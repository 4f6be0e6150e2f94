"""Figures of a model that was fitted to probability judgments."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nlj.judgments.correlations import correlation
from nlj.judgments.networks import JudgmentFit
from nlj.judgments.rivals import JudgmentComparison
from nlj.plots import Where, columns_before, results, weights
from nlj.plots.means import MOST_BLOCKS, Block, Prediction, group_title, people_and_theories, score_note
from nlj.util.errors import InputError


def of_fit(fit: JudgmentFit, kind: str | None = None, level: float = 0.95, ax: Where = None) -> Figure:
    if kind == "weights":
        if not fit.weights.size:
            raise InputError("the network has no free weights to draw")
        table = fit.weights if fit.weights.ndim > 1 else fit.weights.to_frame().T
        return weights.spread(table.melt(var_name="term", value_name="weight"), ax)
    if kind not in (None, "conditions"):
        raise InputError(f"the figure of a network's fit is conditions or weights, not {str(kind)!r}")
    by = columns_before(fit.queries, "question")
    if not by:
        return of_queries(fit.queries, "Fitted network", level, ax)
    if len(fit.scores) > MOST_BLOCKS:
        asked = fit.queries.groupby("question", sort=False)
        means = asked[["rating", "predicted"]].mean().assign(sd=asked.rating.std(), n=asked.size()).reset_index()
        blocks = [_block(f"mean of {len(fit.scores):,} fits, one for each {' and '.join(by)}", means)]
    else:
        groups = fit.queries.groupby(by, sort=False)
        blocks = [_block(group_title(dict(zip(by, key, strict=True))), own) for key, own in groups]
    return people_and_theories(blocks, ["Fitted network"], "question", level, ax)


def of_rivals(comparison: JudgmentComparison, ax: Where = None) -> Figure:
    """Each network's probability by BIC."""
    return results.comparison(comparison.scores.assign(log_evidence=comparison.scores.bic / -2), ax)


def of_queries(queries: pd.DataFrame, model: str, level: float = 0.95, ax: Where = None) -> Figure:
    return people_and_theories([_block("probability judgments", queries)], [model], "question", level, ax)


def _block(title: str, queries: pd.DataFrame) -> Block:
    rating, sd, n, predicted = queries[["rating", "sd", "n", "predicted"]].to_numpy(float).T
    note = "means: " + score_note(float(correlation(predicted, rating, np.ones(len(rating)))), len(rating))
    return Block(title, queries.question.tolist(), rating, sd, n, [Prediction(predicted, note)])
