"""Whether and how long to sample. Apart from the samplers, so that naming these options does not import NumPyro."""

from dataclasses import dataclass

from nlj.errors import InputError, check_seed

CHAINS = 4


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
