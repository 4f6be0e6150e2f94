"""Maxima by another road: EM over every joint value of the hidden states, from many starts."""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import reference
from scipy.special import expit, xlogy

A, B, C, D, ONE = ("A",), ("B",), ("C",), ("D",), ()


def chain(*items):
    """From operands and signs in turn."""
    return list(zip(("+", *items[1::2]), items[::2], strict=True))


MODELS = [
    chain(ONE, "-", A, "+", B, "-", C),
    chain(ONE, "+", A, "-", B, "+", C),
    chain(ONE, "+", chain(A, "-", C), "+", chain(B, "-", C)),
    chain(ONE, "+", chain(A, "-", B), "+", chain(B, "-", A)),
    chain(ONE, "+", A, "+", B, "-", C),
    chain(ONE, "+", A, "-", B, "+", C, "-", D, "+", ("A", "B")),
    chain(ONE, "+", chain(A, "-", B), "+", C),
    chain(ONE, "+", chain(A, "&", B), "-", chain(C, "-", A)),
    chain(ONE, "-", A, "-", B, "+", ("A", "C"), "-", C),
    chain(chain(ONE, "+", A, "-", B), "+", chain(C, "-", D, "+", B), "-", ("A", "D")),
]


class Problems:
    """Data sets of random rates, which no model fits, with cells missing and from 2 to a million trials in the rest."""

    def __init__(self, model, count, rng):
        self.formula, self.features = f"k/n ~ {reference.text(model)}", reference.features(model)
        causes = sorted({cause for feature in self.features for cause in feature})
        self.rows = [dict(zip(causes, state, strict=True)) for state in product((0, 1), repeat=len(causes))]
        shape = (len(self.rows), count)
        self.trials = (10 ** (rng.uniform(0.3, 5, count) + rng.uniform(0, 1, shape))).astype(int)
        self.trials *= rng.random(shape) < rng.uniform(0.5, 1.2, count)
        self.trials[-1] += self.trials[-1] == 0
        self.events = rng.binomial(self.trials, rng.beta(0.7, 0.7, shape))
        self.on = np.array([[reference.is_on(feature, row) for feature in self.features] for row in self.rows])
        self.coins = np.array(list(product((0, 1), repeat=len(self.features))))
        fired = [[defaultdict(bool, zip(self.features, z * on, strict=True)) for z in self.coins] for on in self.on]
        self.effect = np.array([[reference.truth(model, each) for each in cell] for cell in fired], float)

    @property
    def frame(self):
        count = self.events.shape[1]
        cells = pd.DataFrame(self.rows * count).assign(set=np.arange(count).repeat(len(self.rows)))
        return cells.assign(k=self.events.T.ravel(), n=self.trials.T.ravel())

    def _chances(self, weights):
        """Of each joint value of the coins, from `weights[weight, …]`; and of each cell's two outcomes."""
        joint = np.ones((1, *weights.shape[1:]))
        for w in weights[::-1]:
            joint = np.concatenate([joint * (1 - w), joint * w])
        return joint, np.tensordot(self.effect, joint, 1), np.tensordot(1 - self.effect, joint, 1)

    def log_likelihood(self, weights, sets=slice(None)):
        """Of `weights[weight, start, data set]`."""
        (_, p, q), events, trials = self._chances(weights), self.events[:, None, sets], self.trials[:, None, sets]
        return (xlogy(events, p) + xlogy(trials - events, q)).sum(0)

    def em(self, weights, steps, sets=slice(None), held=False, pseudo_count=0):
        """The highest end of each data set's starts: its log-likelihood and its weights. `held` weights do not move."""
        events, trials = self.events[:, None, sets], self.trials[:, None, sets]
        up = self.coins.T[:, None] * self.on.T[..., None]
        seen = np.tensordot(self.on.T, trials, 1) + 2 * pseudo_count
        for _ in range(steps):
            joint, p, q = self._chances(weights)
            expected = pseudo_count + sum(
                (np.tensordot(up * outcome, joint, 1) * (counts / np.maximum(chance, 1e-300))).sum(1)
                for outcome, counts, chance in ((self.effect, events, p), (1 - self.effect, trials - events, q))
            )
            weights = np.where(held | (seen == 0), weights, expected / np.maximum(seen, 1)).clip(0, 1)
        values = self.log_likelihood(weights, sets)
        return values.max(0), np.take_along_axis(weights, values.argmax(0)[None, None], 1)[:, 0]

    def starts(self, count, rng, sets=slice(None)):
        return rng.beta(0.5, 0.5, (len(self.features), count, self.events[:, sets].shape[1])).clip(0.005, 0.995)

    def least_evidence(self, modes, rng, sets=slice(None), draws=200):
        """A lower bound on the log evidence under uniform priors, from the mass around `modes[weight, data set]`.

        It is Jensen's bound for independent normal logits, as wide as the complete data would leave them.
        """
        modes = self.em(modes[:, None].clip(1e-9, 1 - 1e-9), 20, sets, pseudo_count=1)[1][:, None]
        spread = ((self.on.T @ self.trials[:, sets] + 2)[:, None] * modes * (1 - modes)) ** -0.5
        noise = rng.standard_normal((len(modes), draws, modes.shape[2]))
        w = expit(np.log(modes / (1 - modes)) + spread * noise)
        log_ratio = (np.log(w * (1 - w) * spread * np.sqrt(2 * np.pi)) + noise**2 / 2).sum(0)
        return (self.log_likelihood(w, sets) + log_ratio).mean(0)
