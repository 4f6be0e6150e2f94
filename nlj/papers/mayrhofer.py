"""Mayrhofer, Goodman, Waldmann & Tenenbaum (2008), Structured Correlation from the Causal Background, CogSci 30.

One cause has five effects: a target, two of its colour and two of another. People's ratings are known to us in words.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlj.background.model import Background
from nlj.judgments.factorial import CELLS, main_effects

SOURCE = "Mayrhofer et al."
COLOURS = {"colour": ["target's"] * 3 + ["other"] * 2}
PANELS = [["?", same > 0, same > 1, other > 0, other > 1] for _, same, other in CELLS]
UNPUBLISHED = {
    "alpha": [0.01, 0.1, 1, 10, 100],
    "concentration": [0.01, 0.1, 0.5, 2, 10],
    "cause_strength": ["beta(1,5)", "beta(1,1)", "beta(5,1)", "beta(20,1)", 0.9],
    "preventer_rate": ["beta(1,5)", "beta(1,1)", "beta(5,1)", 0.1, 0.5],
}
_FLAT = 1e-12


class Outcome(NamedTuple):
    predictions: pd.DataFrame
    """The 18 cells, with the target's `probability`."""
    effects: pd.DataFrame
    """The main effects, in the form of `main_effects`."""
    grid: pd.DataFrame
    """Each setting of the unpublished hyperparameters, with the quantities that the claims are about."""

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        wide = self.predictions.pivot(index=["cause", "same"], columns="other", values="probability")
        grid = self.grid.assign(
            ratio=self.grid.same_slope / self.grid.other_slope, holds=_verdicts(self.grid).all(axis=1)
        )
        summaries = [
            {"hyperparameter": name, "value": value, "claims_hold": f"{rows.holds.sum()} of {len(rows)}"}
            | {"least_ratio": rows.ratio.min(), "median_ratio": rows.ratio.median()}
            for name in UNPUBLISHED
            for value, rows in grid.groupby(grid[name].astype(str), sort=False)
        ]
        return {
            f"{SOURCE} (2008): the target's probability, by how many effects of its own colour and of the other are "
            "present": wide.add_prefix("other_").reset_index(),
            f"{SOURCE}: the same-colour slope over the other-colour slope, in {len(grid)} settings of the "
            "hyperparameters that the paper does not give": pd.DataFrame(summaries),
        }


def predictions(model: Background) -> np.ndarray:
    """The target's probability, `[setting, cause, same, other]`."""
    beliefs = model.infer(CELLS.get_level_values("cause").to_numpy(), PANELS, COLOURS)
    return beliefs.probability[..., 0].reshape(-1, *CELLS.levshape)


def run() -> Outcome:
    model = Background.grid(**UNPUBLISHED)
    found = predictions(model)
    grid = pd.DataFrame({name: getattr(model, name) for name in UNPUBLISHED}).join(_measures(found))
    (defaults,) = Background().settings  # they are in the grid, which spares a compile for one setting
    cells = CELLS.to_frame(index=False).assign(probability=found[model.settings.index(defaults)].ravel())
    return Outcome(cells, main_effects(cells.rename(columns={"probability": "rating"})), grid)


def _measures(probabilities: np.ndarray) -> pd.DataFrame:
    absent, present = probabilities.swapaxes(0, 1)
    same, other = ((means[:, 2] - means[:, 0]) / 2 for means in (present.mean(2), present.mean(1)))
    return pd.DataFrame({"absent_range": np.ptp(absent, axis=(1, 2)), "same_slope": same, "other_slope": other})


def _verdicts(measures: pd.DataFrame) -> pd.DataFrame:
    gap = measures.same_slope - measures.other_slope
    return pd.concat([measures.absent_range < _FLAT, measures.other_slope > _FLAT, gap > _FLAT], axis=1)


def claims(outcome: Outcome) -> Iterator[dict[str, object]]:
    measures = _measures(outcome.predictions.probability.to_numpy().reshape(1, *CELLS.levshape))
    flat, same, other = measures.iloc[0]
    everywhere = _verdicts(outcome.grid).all(axis=1)
    values = {
        "cause absent: predictions are flat (their range)": round(flat, 12),
        "cause present: the other-colour slope is above 0": other,
        "cause present: the same-colour slope is larger still": same,
    }
    for (claim, value), holds in zip(values.items(), _verdicts(measures).iloc[0], strict=True):
        yield {"source": SOURCE, "claim": claim, "value": value, "holds": bool(holds)}
    claim = f"all three hold in each of {len(everywhere)} settings (the share)"
    yield {"source": SOURCE, "claim": claim, "value": everywhere.mean(), "holds": bool(everywhere.all())}
