"""From a theory's values to ratings: a + b·sign(x)·|x|^γ, with b ≥ 0, since a theory's sign is part of it."""

from typing import NamedTuple

import numpy as np

GAMMAS = np.geomspace(0.05, 5, 921)
"""Half a percent apart."""
MIN_CONDITIONS = 4
_FLAT = 1e-12
"""A variance under this share of the mean square is rounding."""
_ROUNDING = 1e-9
_NO_CORRELATION = -2
"""This is lower than any real correlation."""
_SAME_FIT = 1e-12
"""Correlations that are this close are tied."""


def transformed(x: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """Rounded off within 1e-9 of 0, where its slope is infinite and a value's sign is rounding."""
    return x * np.exp(np.log(x * x + _ROUNDING**2) * ((gamma - 1) / 2))


class Lines(NamedTuple):
    """Lines of least squares that do not fall. `r` keeps its sign, and is NaN if either variable is constant."""

    r: np.ndarray
    intercept: np.ndarray
    slope: np.ndarray
    variance_explained: np.ndarray


def fit_lines(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Lines:
    """Regress `y[condition]` on each column of `x[condition, column]`, for each of `weights[fit, condition]`."""
    shares = weights / np.maximum(weights.sum(1, keepdims=True), 1)
    centre_x, centre_y = x.mean(0), y.mean()
    x, y = x - centre_x, (y - centre_y)[:, None]
    mean_x, mean_y = shares @ x, shares @ y
    square_x, square_y = shares @ x**2, shares @ y**2
    variance_x, variance_y = square_x - mean_x**2, square_y - mean_y**2
    covariance = (shares * y.T) @ x - mean_x * mean_y
    varies = variance_x > _FLAT * (square_x + _FLAT * centre_x**2)
    varies &= variance_y > _FLAT * (square_y + _FLAT * centre_y**2)
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = np.where(varies & (covariance > 0), covariance / variance_x, 0)
        r = np.where(varies, covariance / np.sqrt(variance_x * variance_y), np.nan)
    return Lines(r, mean_y + centre_y - slope * (mean_x + centre_x), slope, slope * covariance)


class Calibration(NamedTuple):
    """One entry for each fit."""

    gamma: np.ndarray
    intercept: np.ndarray
    slope: np.ndarray
    """0 if no γ makes the ratings rise with the theory. The prediction is then their mean, whatever γ is."""

    def shapes(self, x: np.ndarray) -> np.ndarray:
        """`[fit, condition]`: the values, raised to each fit's power."""
        return transformed(x[None], self.gamma[:, None])

    def predict(self, x: np.ndarray) -> np.ndarray:
        """`[fit, condition]`"""
        return self.intercept[:, None] + self.slope[:, None] * self.shapes(x)


def calibrate(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Calibration:
    """For each of `weights[fit, condition]`, the γ of highest correlation (of equals, that nearest 1) and its line."""
    lines = fit_lines(transformed(x[:, None], GAMMAS[None]), y, weights)
    merit = np.nan_to_num(lines.r, nan=_NO_CORRELATION) - _SAME_FIT * abs(np.log(GAMMAS))[None]
    best = np.arange(len(weights)), merit.argmax(1)
    return Calibration(GAMMAS[best[1]], lines.intercept[best], lines.slope[best])
