"""How far Markov chains can be trusted. Draws have the leading axes `[chain, draw]`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin


def _varies(draws: np.ndarray) -> np.ndarray:
    return np.ptp(draws, axis=(0, 1)) > 1e-12


def effective_size(draws: np.ndarray) -> np.ndarray:
    """A quantity that never changes is known as well as any. Antithetic chains count for at most N·log₁₀N draws."""
    total = draws.shape[0] * draws.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        sizes = effective_sample_size(draws)
    most = total * np.log10(total)
    return np.where(_varies(draws), np.where(sizes > 0, np.minimum(sizes, most), most), total)


def standard_error(draws: np.ndarray) -> np.ndarray:
    independent = np.minimum(effective_size(draws), draws.shape[0] * draws.shape[1])
    return draws.std((0, 1), ddof=1) / np.sqrt(independent)


def diagnose(series: Mapping[str, np.ndarray]) -> pd.DataFrame:
    draws = np.stack(list(series.values()), axis=-1).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        r_hat = np.where(_varies(draws), split_gelman_rubin(draws), 1)
    columns = {"mean": draws.mean((0, 1)), "sd": draws.std((0, 1)), "error": standard_error(draws)}
    return pd.DataFrame({**columns, "r_hat": r_hat, "ess": effective_size(draws)}, pd.Index(series, name="quantity"))
