"""The one driver of Markov chain Monte Carlo (MCMC): chains run until they can be trusted, or are refused.

Draws have the leading axes `[chain, draw]`. NumPyro takes as long to import as JAX, so it is imported when it is used.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
import pandas as pd

from nlj.util.backend import in_threads
from nlj.util.errors import ConvergenceError, InputError, check_seed
from nlj.util.progress import progress_bar

logger = logging.getLogger(__name__)
Batch = TypeVar("Batch")

CHAINS = 4
MAX_DIVERGING = 0.01


def check_method(method: str) -> str:
    if method not in ("auto", "exact", "sampled"):
        raise InputError(f"method must be auto, exact or sampled, not {method!r}")
    return method


@dataclass(frozen=True)
class Draws:
    """Each of four chains makes `draws` after warm-up. They double until the chains have mixed, up to `max_draws`."""

    seed: int = 0
    draws: int = 1000
    max_draws: int = 16_000
    progress: bool = True

    def __post_init__(self) -> None:
        if not 100 <= self.draws <= self.max_draws:
            raise InputError(f"draws must be from 100 to max_draws, {self.max_draws:,}, not {self.draws}")
        check_seed(self.seed)


def run_chains(
    chains: Sequence[Iterator[Batch]], length: int, checks: Callable[[Batch], Mapping[str, bool]], options: Draws
) -> Batch:
    """The chains' batches of `length` draws, joined, once they are clear of every complaint in `checks`.

    Each chain has a thread. Under `vmap` every one would take as long as the slowest at each step.
    """
    batches, wanted = list[Batch](), options.draws
    with progress_bar("Sampling", wanted, options.progress) as bar:
        while True:
            while len(batches) * length < wanted:
                batches.append(jax.tree.map(lambda *x: np.stack(x), *in_threads(next, chains)))
                bar.total = max(wanted, len(batches) * length)
                bar.update(length)
            draws = jax.tree.map(lambda *x: np.concatenate(x, 1), *batches)
            if (complaint := next((text for text, passed in checks(draws).items() if not passed), None)) is None:
                return draws
            if wanted >= options.max_draws:
                raise ConvergenceError(
                    f"the chains have not mixed in {wanted:,} draws each: {complaint}. Raise max_draws"
                )
            wanted = min(2 * wanted, options.max_draws)
            logger.info("Running on to %s draws a chain: %s.", f"{wanted:,}", complaint)


def _varies(draws: np.ndarray) -> np.ndarray:
    return np.ptp(draws, axis=(0, 1)) > 1e-12


def effective_size(draws: np.ndarray) -> np.ndarray:
    """A quantity that never changes is known as well as any. Antithetic chains count for at most N·log₁₀N draws."""
    from numpyro.diagnostics import effective_sample_size

    total = draws.shape[0] * draws.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        sizes = effective_sample_size(draws)
    most = total * np.log10(total)
    return np.where(_varies(draws), np.where(sizes > 0, np.minimum(sizes, most), most), total)


def standard_error(draws: np.ndarray) -> np.ndarray:
    independent = np.minimum(effective_size(draws), draws.shape[0] * draws.shape[1])
    return draws.std((0, 1), ddof=1) / np.sqrt(independent)


def diagnose(series: Mapping[str, np.ndarray]) -> pd.DataFrame:
    from numpyro.diagnostics import split_gelman_rubin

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
