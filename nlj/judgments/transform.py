"""From a theory's values to ratings: a + b·sign(x)·|x|^γ, with its own three numbers for each direction."""

from typing import NamedTuple

import numpy as np

from nlj.kernels.backend import Number

GAMMAS = np.geomspace(0.05, 5, 921)
"""Half a percent apart."""
MIN_CONDITIONS = 4


def transformed(x: Number, gamma: Number) -> Number:
    """Rounded off within 1e-9 of 0, where its slope is infinite and a value's sign is rounding."""
    return x * (x * x + 1e-18) ** ((gamma - 1) / 2)


class Calibration(NamedTuple):
    """One entry for each weighting of the rows."""

    gamma: np.ndarray
    r: np.ndarray
    intercept: np.ndarray
    slope: np.ndarray

    def predict(self, x: np.ndarray) -> np.ndarray:
        """`[weighting, row]`"""
        return self.intercept[:, None] + self.slope[:, None] * transformed(x[None], self.gamma[:, None])


def calibrate(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Calibration:
    """The γ of closest fit and its line, for each row of `weights`: a bootstrap sample, or a set of training rows."""
    values = transformed(x[:, None], GAMMAS[None])
    centre, shares = values.mean(0), weights / np.maximum(weights.sum(1, keepdims=True), 1)
    values -= centre
    mean_x, mean_y = shares @ values, shares @ y[:, None]
    squares = shares @ values**2
    variance, covariance = squares - mean_x**2, (shares * y) @ values - mean_x * mean_y
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = np.where(variance > 1e-12 * squares, covariance / variance, 0)
        r = covariance / np.sqrt(variance * (shares @ y[:, None] ** 2 - mean_y**2))
    r = np.where((slope != 0) & np.isfinite(r), r, np.nan)
    best = np.arange(len(weights)), np.nan_to_num(np.abs(r)).argmax(1)
    fields = GAMMAS[best[1]], r[best].clip(-1, 1), (mean_y - slope * (mean_x + centre))[best], slope[best]
    return Calibration(*(np.where((weights > 0).sum(1) >= MIN_CONDITIONS, field, np.nan) for field in fields))
