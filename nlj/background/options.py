"""The sampler's options, apart from the sampler so that naming them does not import NumPyro."""

from collections.abc import Callable
from dataclasses import dataclass

from nlj.errors import InputError


@dataclass(frozen=True)
class Sampling:
    """How to sample, where the answer cannot be summed.

    Attributes:
        draws: for each of four chains, after warm-up. They double until the chains have mixed.
        max_draws: where doubling stops, with a `ConvergenceError`.
        tolerance: the largest standard error of a prediction.
        model: a NumPyro function in place of `nlj.background.mixture.mixture`.
    """

    seed: int = 0
    draws: int = 500
    max_draws: int = 10_000
    tolerance: float = 0.005
    progress: bool = True
    model: Callable[..., None] | None = None

    def __post_init__(self) -> None:
        if not 100 <= self.draws <= self.max_draws:
            raise InputError(f"draws must be from 100 to max_draws, {self.max_draws:,}, not {self.draws}")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"the seed must be from 0 to 2^63 - 1, not {self.seed}")
        if not self.tolerance > 0:
            raise InputError(f"tolerance must be positive, not {self.tolerance}")
