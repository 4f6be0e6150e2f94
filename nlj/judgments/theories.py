"""What each theory of causal judgment predicts for 2×2 tables, in the direction that was asked about.

Where either direction was allowed, prevention is negative.
"""

import numpy as np

from nlj.analysis.contingency import delta_p_and_power
from nlj.analysis.two_graphs import (
    EITHER,
    GENERATIVE,
    PREVENTIVE,
    Integrator,
    averaged_strength,
    link_probability,
    link_strength,
    link_support,
)
from nlj.model.named_priors import Choice

_VALUES = {"support": link_support, "strength": link_strength, "averaged_strength": averaged_strength}
BAYESIAN = tuple(_VALUES)
_NO_LEAD = 1e-9


def without_prior(counts: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
    """An undefined power counts as 0, so that every theory is scored on the same rows."""
    delta_p, power = np.nan_to_num(delta_p_and_power(counts, directions))
    return {"delta_p": np.where(directions == PREVENTIVE, -delta_p, delta_p), "power": power}


def bayesian(
    theory: str, counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator
) -> np.ndarray:
    return signed(smooth_parts(theory, counts, directions, choice, integrator))


def smooth_parts(
    theory: str, counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator
) -> np.ndarray:
    """`[2, table]`: the value but for a sign, and a number that has this sign. Both are smooth in the prior."""
    value = _VALUES[theory](counts, directions, choice, integrator)
    lead = np.ones(len(directions))
    if theory == "support" and (either := directions == EITHER).any():
        # A negative support would read as prevention. The link's probability is signed by the better direction instead.
        generative, preventive = (
            link_support(counts[:, either], np.full(either.sum(), direction), choice, integrator)
            for direction in (GENERATIVE, PREVENTIVE)
        )
        with np.errstate(invalid="ignore"):
            lead[either] = generative - preventive
        value = np.where(either, link_probability(value), value)
    return np.stack([value, lead])


def signed(parts: np.ndarray) -> np.ndarray:
    value, lead = parts
    return value * np.sign(lead) * (abs(lead) > _NO_LEAD)
