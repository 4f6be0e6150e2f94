"""What each theory of causal judgment predicts for 2×2 tables, in the direction that was asked about.

Where either direction was allowed, prevention is negative.
"""

import numpy as np

from nlj.comparison.contingency import delta_p_and_power
from nlj.comparison.links import (
    EITHER,
    GENERATIVE,
    PREVENTIVE,
    Integrator,
    averaged_strength,
    link_probability,
    link_strength,
    link_support,
)
from nlj.kernels.backend import Number, namespace
from nlj.model.named_priors import Choice

BAYESIAN = ("support", "strength", "averaged_strength")


def without_prior(counts: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
    """An undefined power counts as 0, so that every theory is scored on the same rows."""
    delta_p, power = np.nan_to_num(delta_p_and_power(counts, directions))
    return {"delta_p": np.where(directions == PREVENTIVE, -delta_p, delta_p), "power": power}


def bayesian(theory: str, counts: np.ndarray, directions: np.ndarray, choice: Choice, integrator: Integrator) -> Number:
    if theory == "strength":
        return link_strength(counts, directions, choice, integrator)
    if theory == "averaged_strength":
        return averaged_strength(counts, directions, choice, integrator)
    support = link_support(counts, directions, choice, integrator)
    if not (either := directions == EITHER).any():
        return support
    # A negative support would read as prevention. The link's probability is signed by the better direction instead.
    generative, preventive = (
        link_support(counts[:, either], np.full(either.sum(), direction), choice, integrator)
        for direction in (GENERATIVE, PREVENTIVE)
    )
    xp, lead = namespace(support), (generative - preventive)[either.cumsum() - 1]
    return xp.where(either, xp.sign(lead) * (abs(lead) > 1e-9) * link_probability(support), support)
