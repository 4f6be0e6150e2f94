"""Several networks, each fitted to the same judgments."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nlj.analysis.comparisons import support_and_probability
from nlj.analysis.models import described
from nlj.analysis.shares import ModelSelection, select
from nlj.util.display import as_html, as_text
from nlj.util.errors import InputError
from nlj.util.values import fold

if TYPE_CHECKING:
    from nlj.judgments.networks import JudgmentFit

_TITLE = "Networks fitted to judgments"


def rivals_in(given: Any) -> dict[str, Any] | None:
    """By name. A list is one network's formulas, unless two of its entries have the same effect."""
    if not isinstance(given, list | tuple):
        return None
    models = [described(each, refit=True) for each in given]
    effects = Counter(effect for model in models for effect in {fold(each) for each in model.effects})
    if all(isinstance(each, str) and "~" in each for each in given) and max(effects.values(), default=1) == 1:
        return None
    if len(named := {model.text: each for model, each in zip(models, given, strict=True)}) < len(given):
        raise InputError("a network is given twice")
    return named


@dataclass(frozen=True, repr=False)
class JudgmentComparison:
    """The result of `fit_judgments` for several networks. Its frames are those of a `JudgmentFit`, with a `model`."""

    fits: dict[str, JudgmentFit]
    _labels: list[str]
    _populations: list[str]
    """Those of the labels whose groups each have people of their own."""
    _level: float

    def _joined(self, name: str) -> pd.DataFrame:
        frames = [getattr(fit, name).copy() for fit in self.fits.values()]
        for model, frame in zip(self.fits, frames, strict=True):
            if "model" in frame:
                raise InputError("a column of groups is called model, as the networks' is: rename it")
            frame.insert(len(self._labels), "model", model)
        return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The fits' scores, with each network's `probability` in its group, by BIC."""
        frame = self._joined("scores")
        probability = support_and_probability(np.reshape(frame.bic.to_numpy() / -2, (-1, len(self.fits))))[1]
        frame.insert(frame.columns.get_loc("bic") + 1, "probability", probability.ravel())
        return frame

    @property
    def queries(self) -> pd.DataFrame:
        return self._joined("queries")

    @property
    def rows(self) -> pd.DataFrame:
        return self._joined("rows")

    @cached_property
    def _selected(self) -> ModelSelection:
        if self._labels == self._populations:
            raise InputError("shares need each person's own fit: name the column of people in by")
        return select(self.scores[[*self._labels, "model", "bic"]], ["model"], self._populations, self._level)

    @property
    def shares(self) -> pd.DataFrame:
        """Each network's share of the people, who are the groups of `by`, as in `Ratings.shares`."""
        return self._selected.shares

    @property
    def people(self) -> pd.DataFrame:
        """Each person's probability of following each network, as in `Ratings.people`."""
        return self._selected.people

    def __repr__(self) -> str:
        return as_text(_TITLE, self.scores)

    def _repr_html_(self) -> str:
        return as_html(_TITLE, self.scores)
