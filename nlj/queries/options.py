"""How a question may be answered."""

from dataclasses import dataclass

from nlj.inference.sampling.mcmc import check_method
from nlj.util.errors import InputError, check_seed

EXACT, SAMPLED = "exact", "sampled"
_LEAST_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Route:
    method: str = "auto"
    """`exact`, `sampled`, or `auto` for the first where it is in reach."""
    tolerance: float = 0.03
    """Three standard errors of any sampled probability are within this."""
    seed: int = 0
    skips_rows: bool = True
    """Whether a table's row that has no answer is left empty. If not, it is an error, as one case is."""

    def __post_init__(self) -> None:
        check_method(self.method)
        check_seed(self.seed)
        if not isinstance(self.tolerance, int | float) or not _LEAST_TOLERANCE <= self.tolerance < 1:
            raise InputError(f"the tolerance of a probability is from {_LEAST_TOLERANCE} to 1, not {self.tolerance!r}")


EXACTLY = Route(EXACT, skips_rows=False)
"""For a job that needs every answer, and has no place for an error."""
