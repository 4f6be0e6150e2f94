"""The causal background by other roads: listing every partition and hidden state, and simulating it forward."""

import math
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import roots_jacobi


def partitions(size):
    found = [(0,)]
    for _ in range(size - 1):
        found = [(*z, k) for z in found for k in range(max(z) + 2)]
    return found


def partition_weight(z, features, alpha=1.0, concentration=0.5):
    """Seat the objects one by one, each with its features, up to a constant."""
    weight = 1.0
    for i, k in enumerate(z):
        mates = [j for j in range(i) if z[j] == k]
        weight *= len(mates) or alpha
        for values in features.values():
            alike = sum(values[j] == values[i] for j in mates)
            weight *= (alike + concentration) / (len(mates) + concentration * len(set(values)))
    return weight


def _rule(prior):
    if not isinstance(prior, tuple):
        return np.array([prior]), np.ones(1)
    x, w = roots_jacobi(5, prior[1] - 1, prior[0] - 1)
    return (x + 1) / 2, w / w.sum()


def beliefs(
    cause,
    effects,
    weighted_partitions,
    base=0.25,
    w_c=(5, 1),
    w_pn=(5, 1),
    rho=(1, 1),
    generative_rate=0.0,
    w_g=(5, 1),
    cause_rate=0.5,
    as_printed=False,
):
    """Posterior means of each effect, each preventer, the cause, the generative cause and each pair's sharing."""
    (c, pn, r, g), masses = (np.ix_(*part) for part in zip(*map(_rule, (w_c, w_pn, rho, w_g)), strict=True))
    causes = {0: 1 - cause_rate, 1: cause_rate} if cause == "?" else {cause: 1}
    total = Counter()
    for z, weight in weighted_partitions:
        sums = Counter()
        for present, hidden, preventers in product(causes, (0, 1), product((0, 1), repeat=max(z) + 1)):
            joint = math.prod(masses) * causes[present] * (generative_rate if hidden else 1 - generative_rate)
            joint = joint * math.prod(r if on else 1 - r for on in preventers)
            p = [1 - (1 - base) * (1 - present * c * (1 - pn * preventers[k])) * (1 - hidden * g) for k in z]
            joint = joint * math.prod(
                {0: 1 - chance, 1: chance}.get(e, 1) for chance, e in zip(p, effects, strict=True)
            )
            mass = joint.sum()
            sums["mass"] += mass
            sums["probability"] += np.array([(joint * chance).sum() for chance in p])
            sums["prevented"] += mass * np.array(preventers)[list(z)]
            sums["cause"] += mass * present
            sums["generative"] += mass * hidden
            sums["together"] += mass * np.equal.outer(z, z)
        for name, value in sums.items():
            total[name] += weight * value / (sums["mass"] if as_printed else 1)
    return {name: value / total["mass"] for name, value in total.items() if name != "mass"}


def long_table(rng, z, features, cause, base, w_c, w_pn, rho, generative=0.0):
    """Trials of objects with the partition z, one effect a row. `generative` is that cause's push on each trial."""
    prevented = (rng.random((len(cause), z.max() + 1)) < rho)[:, z]
    p = 1 - (1 - base) * (1 - cause[:, None] * w_c * (1 - w_pn * prevented)) * (1 - generative)
    trial, effect = np.indices(p.shape).reshape(2, -1)
    columns = {"trial": trial, "effect": effect, "cause": cause[trial], "state": (rng.random(p.shape) < p).ravel() * 1}
    return pd.DataFrame(columns | {name: values[effect] for name, values in features.items()})


def four_categories(seed, objects=100, trials=200):
    """Four equal categories set by two binary features, beside four features that are noise."""
    rng = np.random.default_rng(seed)
    z = np.arange(objects) % 4
    features = {"brand": z // 2, "batch": z % 2} | {f"noise{i}": rng.integers(0, 2, objects) for i in range(4)}
    return long_table(rng, z, features, np.ones(trials, int), 0.1, 0.9, 0.9, 0.5), z, list(features)


def calibration_ranks(nlj, seed, objects=8, trials=12, kept=19):
    """Draw a world from the prior, with α unknown and the generative cause on; rank the truth among `kept` draws."""
    rng = np.random.default_rng(seed)
    alpha, z = rng.gamma(2, 1 / 2), np.zeros(objects, int)
    for i in range(1, objects):
        seats = np.append(np.bincount(z[:i]), alpha)
        z[i] = rng.choice(len(seats), p=seats / seats.sum())
    relevant = rng.random(2) < 0.5
    features = {f"f{j}": 1 * (rng.random(objects) < rng.beta(0.5, 0.5, objects)[z * relevant[j]]) for j in range(2)}
    base, (w_c, w_pn, w_g), (rho, rate) = rng.beta(1, 3, objects), rng.beta(5, 1, 3), rng.random(2)
    cause, push = rng.integers(0, 2, trials), w_g * (rng.random((trials, 1)) < rate)
    cause[2:-2] = 1
    data = long_table(rng, z, features, cause, base, w_c, w_pn, rho, push)
    data["cause"] = data.cause.astype(object).where(data.trial.between(2, trials - 3), "?")
    model = nlj.Background(alpha="gamma(2,2)", generative=True, levels={"f0": 2, "f1": 2})
    chains = model.learn(data, features=list(features), sampling=nlj.Sampling(seed=seed)).chains
    sites, drawn = chains.draws.sites, chains.draws.partition
    pairs = {
        "alpha": (alpha, sites["alpha"]),
        "cause_strength": (w_c, sites["cause_strength"]),
        "preventer_strength": (w_pn, sites["preventer_strength"]),
        "preventer_rate": (rho, sites["preventer_rate"]),
        "generative_rate": (rate, sites["generative_rate"]),
        "base_rate": (base[0], sites["base_rate"][..., 0]),
        "categories": (z.max() + 1, sites["categories"]),
        "first_category": ((z == z[0]).sum(), (drawn == drawn[..., :1]).sum(-1)),
        "relevant": (relevant[0], rng.random(drawn.shape[:2]) < sites["relevant"][..., 0]),
    }
    ranks = {}
    for name, (truth, draws) in pairs.items():
        thinned = draws.ravel()[np.linspace(0, draws.size - 1, kept).astype(int)]
        ranks[name] = (thinned < truth).sum() + rng.integers((thinned == truth).sum() + 1)
    return ranks
