"""Which effects go together more than a layer of hidden causes has them: where a cause may be missing."""

from collections.abc import Iterator

import numpy as np

from nlj.learning.hidden_em import Sample
from nlj.learning.hidden_kernel import Layer
from nlj.util.blocks import block_length, slices

_DRAWS = 4
"""Each row's causes are drawn so many times."""
_RARE_EFFECT = 0.05
"""A deviation from a smaller chance counts for no more than one from this, or a single row could outweigh the rest."""


def residuals(sample: Sample, layer: Layer) -> np.ndarray:
    """`[effect, effect]`: each pair's covariance less the layer's, in standard errors of independent effects.

    The causes are independent, so P(i and j absent) = Πₖ [1 − πₖ + πₖ (1 − ωₖᵢ)(1 − ωₖⱼ)].
    """
    absent = np.ones(sample.effects)
    both_absent = np.ones((sample.effects, sample.effects))
    for rate, failures in zip(np.r_[1, layer.rates], 1 - layer.weights.astype(float), strict=True):
        absent *= 1 - rate + rate * failures
        both_absent *= 1 - rate + rate * np.outer(failures, failures)
    products, pairs = np.zeros((2, sample.effects, sample.effects))
    for on, off, counts in sample.slices():
        seen = np.sqrt(counts)[:, None] * (on | off)
        deviations = seen * (off - absent)
        products += deviations.T @ deviations
        pairs += seen.T @ seen
    excess = products - pairs * (both_absent - np.outer(absent, absent))
    np.fill_diagonal(excess, 0)
    variances = absent * (1 - absent)
    return excess / np.sqrt(1 + pairs * np.outer(variances, variances))


def residuals_within(sample: Sample, layer: Layer, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Each cause's `[linked effect, linked effect]`: covariances among the rows that have it, in standard errors.

    Given causes drawn from their posterior, the effects are independent if the layer is right. Where one cause stands
    for two, they are not.
    """
    drawn = sample.drawn_states(layer, _DRAWS, rng)
    bits = 1 << np.arange(layer.causes)
    for bit, links in zip(bits, layer.links, strict=True):
        linked = np.flatnonzero(links)
        log_failures = np.log1p(-layer.weights[:, linked])
        products, variances = np.zeros((2, len(linked), len(linked)))
        rows, draws = np.nonzero(drawn & bit)
        for part in slices(len(rows), block_length(sample.effects)):
            on, off, counts = sample.rows.select(rows[part])
            on, off = on[:, linked], off[:, linked]
            present = (drawn[rows[part], draws[part], None] & bits) > 0
            chances = -np.expm1(log_failures[0] + present.astype(log_failures.dtype) @ log_failures[1:])
            scale = (on | off) / (chances + _RARE_EFFECT)
            deviations = scale * (on - chances)
            spreads = scale**2 * chances * (1 - chances)
            shares = (counts[:, None] / _DRAWS).astype(deviations.dtype)
            products += deviations.T @ (shares * deviations)
            variances += spreads.T @ (shares * spreads)
        np.fill_diagonal(products, 0)
        yield products / np.sqrt(1 / _RARE_EFFECT + variances)
