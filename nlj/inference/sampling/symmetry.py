"""A posterior whose weights can be permuted: K like hidden causes give every mode K! images.

One image of each mode is sampled. The integrand is multiplied by a **share** s, with Σ s(g·w) = 1 over the group's
permutations g, so that its integral is the whole one over their number. That holds however much the images overlap.
The share is that of the modes' own rough Gaussians among all their images.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nlj.inference.optimise.laplace import Gaussians
from nlj.util.backend import Number, namespace
from nlj.util.operations import matmul
from nlj.util.sums import log_sum_exp

_MOST_PERMUTATIONS = 5040
"""Those of seven causes. A larger group is not used."""
_SAME_MODE = 1.0
"""Two modes are images of each other if no logit is then further apart than so many standard deviations."""


class Shares(NamedTuple):
    """Log-densities of Gaussians with no correlations, as polynomials in the weights."""

    coefficients: Number
    """`[permutation, mode, power and weight]`: of w, then of w². The first permutation changes nothing."""
    constants: Number
    """`[1, mode, 1]`"""

    def log_share(self, weights: Number) -> Number:
        """`[draw]`, from `weights[weight, draw]`. It is multiplied by the number of permutations."""
        powers = namespace(weights).concatenate([weights, weights**2])
        logs = matmul(self.coefficients, powers[None]) + self.constants
        return log_sum_exp(logs[0], 0) - log_sum_exp(logs, (0, 1)) + np.log(len(logs))


class Symmetry(NamedTuple):
    orders: np.ndarray
    """`[permutation, weight]`: the whole group, starting with the identity."""

    @classmethod
    def of(cls, swaps: Sequence[np.ndarray], priors: Sequence[Hashable]) -> "Symmetry":
        """The group that these permutations generate, but for those that would change a weight's prior."""
        swaps = [swap for swap in swaps if [priors[weight] for weight in swap] == list(priors)]
        orders = [np.arange(len(priors))]
        seen = {orders[0].tobytes()}
        for order in orders:  # the list grows
            images = {image.tobytes(): image for image in (order[swap] for swap in swaps)}
            orders += [image for key, image in images.items() if key not in seen]
            seen |= images.keys()
            if len(orders) > _MOST_PERMUTATIONS:
                return cls(np.array(orders[:1]))
        return cls(np.array(orders))

    @property
    def is_trivial(self) -> bool:
        return len(self.orders) == 1

    def distinct(self, modes: Gaussians) -> Gaussians:
        """The first of the modes that are images of each other."""
        if self.is_trivial:
            return modes
        logits = np.log(modes.weights) - np.log1p(-modes.weights)
        kept = list[int]()
        for mode, images in enumerate(logits[:, self.orders]):
            if not any((abs(images - logits[old]) < _SAME_MODE * modes.spread[old]).all(1).any() for old in kept):
                kept.append(mode)
        return modes.select(np.array(kept, int))

    def shares(self, modes: Gaussians) -> Shares | None:
        if self.is_trivial:
            return None
        means = modes.weights
        precisions = (modes.spread * means * (1 - means)) ** -2
        of_powers = [x[:, self.orders].swapaxes(0, 1) for x in (precisions * means, -precisions / 2)]
        constants = modes.log_share(modes.case) + (np.log(precisions) - precisions * means**2).sum(1) / 2
        return Shares(np.concatenate(of_powers, axis=2), constants[None, :, None])

    def shuffled(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each of `weights[draw, weight]`, under a permutation of its own."""
        return np.take_along_axis(weights, rng.choice(self.orders, len(weights)), 1)

    def sorted(self, weights: np.ndarray) -> np.ndarray:
        """`weights[…, weight]`, with those that can trade places in order of size. Shuffling cannot change these."""
        ordered = weights.copy()
        for first in np.unique(self.orders.min(0)):
            orbit = np.unique(self.orders[:, first])
            ordered[..., orbit] = np.sort(weights[..., orbit])
        return ordered
