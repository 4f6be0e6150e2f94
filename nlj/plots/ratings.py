"""Figures of theories against people's ratings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nlj.judgments.scoring import Ratings
from nlj.plots import (
    BLUE,
    DIRECTION_STYLES,
    GREY,
    Where,
    columns_before,
    dots_in_rows,
    legend,
    name_rows,
    panels,
    plain,
)
from nlj.plots.means import MOST_BLOCKS, Block, Prediction, group_title, people_and_theories, score_note
from nlj.util.errors import InputError, TooLargeError

_MOST_PANELS = 120
_SCATTER_COLUMNS = 4
_THEORIES = {
    "delta_p": "ΔP",
    "power": "Causal power",
    "support": "Causal support",
    "strength": "Posterior strength",
    "averaged_strength": "Averaged strength",
}
_DIRECTIONS = {"generative": "generative", "preventive": "preventive", "either": "either direction", "all": ""}


def of_ratings(result: Ratings, kind: str | None = None, ax: Where = None) -> Figure:
    """A figure of ratings: by default `conditions`, or `best` where groups are too many to set side by side."""
    figures = {"conditions": _conditions, "scatter": _scatter, "best": _best}
    blocks = (result.scores.direction != "all").sum() or len(result.scores)
    is_crowded = blocks > MOST_BLOCKS * _theory_numbers(result.scores).nunique()
    kind = kind or ("best" if is_crowded else "conditions")
    if kind not in figures:
        raise InputError(f"kind must be conditions, scatter or best, not {str(kind)!r}")
    return figures[kind](result, ax)


def _theory_name(theory: str, prior: Any, with_fit: bool = True) -> str:
    """The theory in words, on two lines if it has a prior."""
    name = _THEORIES.get(theory, theory.replace("_", " "))
    if theory.removeprefix("input_") in _THEORIES.keys() - {theory}:
        name = f"{_THEORIES[theory.removeprefix('input_')]}, as given"
    if pd.isna(prior):
        return name
    if prior.startswith("fitted") and not with_fit:
        return f"{name}\nfitted prior"
    return f"{name}\n{prior.replace('sparse-strong', 'sparse and strong')} prior"


def _theory_names(frame: pd.DataFrame) -> pd.Series:
    """Each record's. Groups that have fitted priors of their own still share the theory."""
    pairs = zip(frame.theory, frame.prior, strict=True)
    return pd.Series(
        [None if pd.isna(name) else _theory_name(name, prior, False) for name, prior in pairs], frame.index
    )


def _theory_numbers(frame: pd.DataFrame) -> pd.Series:
    return pd.Series(pd.factorize(_theory_names(frame))[0], frame.index)


def _by(frame: pd.DataFrame) -> list[str]:
    return columns_before(frame, "theory")


def _groups(result: Ratings) -> Iterator[tuple[str, list[pd.DataFrame], list[pd.DataFrame]]]:
    """Each group's title, and each theory's scores and predictions in it."""
    by = _by(result.scores)
    scores, predictions = (
        frame.groupby(_by(frame) or np.zeros(len(frame)), sort=False) for frame in (result.scores, result.predictions)
    )
    for (_, own), (_, predicted) in zip(scores, predictions, strict=True):
        title = group_title({name: own[name].iloc[0] for name in by})
        of_scores, of_predictions = ([part for _, part in x.groupby(_theory_numbers(x))] for x in (own, predicted))
        yield title, of_scores, of_predictions


def _check_panels(count: int) -> None:
    if count > _MOST_PANELS:
        raise TooLargeError(f"a figure holds {_MOST_PANELS} panels, not {count:,}: the kind `best` sums up many groups")


def _conditions(result: Ratings, ax: Where) -> Figure:
    theories = _theory_names(result.scores).unique().tolist()
    blocks = []
    for group, scores, predictions in _groups(result):
        for direction in predictions[0].direction.unique():
            own = [rows[rows.direction == direction] for rows in predictions]
            lines = [rows[rows.direction == direction].iloc[0] for rows in scores]
            drawn = [
                Prediction(rows.predicted.to_numpy(), score_note(line.r, line.conditions))
                for rows, line in zip(own, lines, strict=True)
            ]
            title = ", ".join(filter(None, [group, _DIRECTIONS[direction]])) or "all conditions"
            rating, sd, n = own[0][["rating", "sd", "n"]].to_numpy(float).T
            blocks.append(Block(title, own[0].condition.tolist(), rating, sd, n, drawn))
        _check_panels(len(blocks) * (1 + len(theories)))
    has_counts = result.predictions.condition.iloc[0].count("/") == 2
    names = "effect with the cause, and without" if has_counts else "condition"
    return people_and_theories(blocks, theories, names, result.level, ax)


def _scatter(result: Ratings, ax: Where) -> Figure:
    """One panel a theory: people's means against its fitted predictions."""
    _check_panels(count := result.scores.groupby([*_by(result.scores), _theory_numbers(result.scores)]).ngroups)
    figure, grid = panels(count, _SCATTER_COLUMNS, (2.8, 3), ax)
    parts = [(title, *pair) for title, first, second in _groups(result) for pair in zip(first, second, strict=True)]
    drawn = {}
    for place, (axes, (group, scores, rows)) in enumerate(zip(grid, parts, strict=True)):
        for direction, own in rows.groupby("direction", sort=False):
            points = DIRECTION_STYLES[direction].points(len(own))
            (drawn[_DIRECTIONS[direction]],) = axes.plot(own.predicted, own.rating, **points)
            # A condition that has no prediction is still shown, as a tick on the axis.
            unscored = own.rating[own.predicted.isna()]
            axes.plot(0 * unscored, unscored, "_", color=points["color"], transform=axes.get_yaxis_transform(), ms=14)
        axes.axline((rows.rating.mean(),) * 2, slope=1, color=GREY, linewidth=0.8)
        score = scores.iloc[-1]
        name = _theory_name(score.theory, score.prior).replace("\n", ", ")
        notes = (
            score_note(score.r, score.conditions),
            score_note(score.held_out_r, score.held_out_conditions, "held-out r"),
        )
        axes.set_title("\n".join(filter(None, [plain(group, 44), plain(name, 48), *notes])), fontsize=8)
        axes.set(xlabel="predicted rating", ylabel="" if place % _SCATTER_COLUMNS else "people's mean rating")
    if len(drawn) > 1:
        legend(grid[:_SCATTER_COLUMNS][-1], list(drawn.values()), list(drawn))
    return figure


def _best(result: Ratings, ax: Where) -> Figure:
    """How closely each theory follows each person, and how many people it predicts best."""
    scores, best = result.individual_scores, result.best
    by, rows = _by(scores), _theory_numbers(scores)
    names = _theory_names(scores).unique().tolist()
    overall = scores.groupby([*by, rows], sort=False).tail(1)
    wins = _theory_names(best).value_counts().reindex(names, fill_value=0).tolist()
    if undecided := len(best) - sum(wins):
        names, wins = [*names, "none, or too few ratings"], [*wins, undecided]
    figure, (left, right) = panels(2, 2, (4.3, 0.8 + 0.38 * len(names)), ax)
    dots_in_rows(left, overall.r, rows[overall.index])
    name_rows(left, [name.replace("\n", ", ") for name in names])
    sizes = overall.conditions[overall.r.notna() | overall.r.isna().all()]
    fewest, most = sizes.min(), sizes.max()
    covered = f"{fewest:,}" + f" to {most:,}" * bool(most > fewest)
    left.set_xlabel(f"r over {covered} conditions, and its median")
    left.set_title(plain(f"A dot for each {' and '.join(by).replace('_', ' ') or 'theory'}"), fontsize=10)
    right.bar_label(right.barh(range(len(names)), wins, color=BLUE), padding=3)
    name_rows(right, [""] * len(names))
    right.set_xlabel(f"how many of {len(best):,}")
    right.locator_params("x", integer=True)
    right.set_title("Least error on held-out conditions", fontsize=10)
    return figure
