"""Pooled weights by nested Gauss rules, with none of nlj's code."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp


def one_rate(events, trials, nodes=(120, 48, 161)):
    """The log evidence of `k/n ~ 1`, and each group's posterior mean."""
    counts, group, repeats = np.unique([events, trials], axis=1, return_inverse=True, return_counts=True)
    k, n = counts[:, :, None, None]
    z = np.linspace(-7, 7, nodes[2])
    of_z = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    box = np.array([[-10.0, 10.0], [0.0, 6.0]])
    for sizes in ((41, 16), (41, 16), (41, 16), nodes[:2]):
        steps = np.diff(box).ravel() / sizes
        mean, spread = (
            low + step * (np.arange(size) + 0.5) for (low, _), step, size in zip(box, steps, sizes, strict=True)
        )
        logs, means = np.empty(sizes), np.empty((*sizes, len(repeats)))
        for place, own in enumerate(mean):
            x = (own + np.outer(spread, z))[None]
            terms = k * log_expit(x) + (n - k) * log_expit(-x)
            top = terms.max(2)
            terms = np.exp(terms - top[..., None])
            logs[place] = repeats @ (np.log(terms @ of_z) + top)
            means[place] = ((terms * expit(x)) @ of_z / (terms @ of_z)).T
        logs += (log_expit(mean) + log_expit(-mean))[:, None] + (np.log(2 / np.pi) / 2 - spread**2 / 2)[None]
        high = np.nonzero(logs > logs.max() - 22)
        box = np.array(
            [
                [x[at.min()] - 1.5 * step, x[at.max()] + 1.5 * step]
                for x, at, step in zip((mean, spread), high, steps, strict=True)
            ]
        )
        box[1, 0] = max(box[1, 0], 0)
    total = logsumexp(logs)
    return total + np.log(steps).sum(), np.tensordot(np.exp(logs - total), means, 2)[group.ravel()]


def random_groups(rng, most):
    """Every other problem has no true spread."""
    size = int(np.exp(rng.uniform(np.log(3), np.log(most))))
    trials = np.full(size, rng.choice([3, 10, 30]))
    rates = expit(rng.normal(0, 1.2) + rng.integers(2) * rng.uniform(0.2, 1.3) * rng.normal(size=size))
    return {"group": np.arange(size), "k": rng.binomial(trials, rates), "n": trials}
