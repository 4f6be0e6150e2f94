"""Running Markov chains until they can be trusted. Draws have the leading axes `[chain, draw]`."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from nlj.errors import ConvergenceError
from nlj.integration.draws import CHAINS, Draws

logger = logging.getLogger(__name__)

MAX_DIVERGING = 0.01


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


def mixing_checks(summary: pd.DataFrame, diverging: np.ndarray, r_hat: float, ess: float) -> dict[str, bool]:
    """Complaints, each with whether the chains are clear of it."""
    return {
        f"R-hat of {summary.r_hat.idxmax()} is {summary.r_hat.max():.3f}": (summary.r_hat <= r_hat).all(),
        f"{summary.ess.idxmin()} has {summary.ess.min():.0f} effective draws": summary.ess.min() >= ess,
        f"{diverging.mean():.1%} of the steps diverged": diverging.mean() <= MAX_DIVERGING,
    }


def more_draws(checks: Mapping[str, bool], draws: int, options: Draws) -> int | None:
    """None if every check has passed; else how many draws to run on to, or a refusal."""
    if (complaint := next((text for text, passed in checks.items() if not passed), None)) is None:
        return None
    if draws >= options.max_draws:
        raise ConvergenceError(f"the chains have not mixed in {draws:,} draws each: {complaint}. Raise max_draws")
    wanted = min(2 * draws, options.max_draws)
    logger.info("Running on to %s draws a chain: %s.", f"{wanted:,}", complaint)
    return wanted


def in_threads(advance: Callable[[int], Any]) -> Any:
    """Each chain's result, stacked. Under `vmap` every chain would take as long as the slowest at each step."""

    def run(chain: int) -> Any:
        with jax.enable_x64(True):  # the setting is each thread's own
            return jax.device_get(advance(chain))

    with ThreadPoolExecutor(CHAINS) as pool:
        return jax.tree.map(lambda *x: np.stack(x), *pool.map(run, range(CHAINS)))
