"""The background sampler's options."""

from collections.abc import Callable
from dataclasses import dataclass

from nlj.inference.sampling.mcmc import Draws
from nlj.util.errors import InputError


@dataclass(frozen=True)
class Sampling(Draws):
    """How to sample, where the answer cannot be summed.

    Attributes:
        draws: for each of four chains, after warm-up. They double until the chains have mixed.
        max_draws: where doubling stops, with a `ConvergenceError`.
        tolerance: the largest standard error of a prediction.
        model: a NumPyro function in place of `nlj.background.mixture.mixture`.
    """

    draws: int = 500
    max_draws: int = 10_000
    tolerance: float = 0.005
    model: Callable[..., None] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tolerance > 0:
            raise InputError(f"tolerance must be positive, not {self.tolerance}")
