"""Layers of hidden causes with known weights, their data, and how many of the causes a fit recovers."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def planted(kind, rng, causes=8, effects=64):
    """Base rates, and weights `[1 + cause, effect]` with the backgrounds first."""
    shape, backgrounds = (causes, effects), rng.uniform(0.001, 0.05, effects)
    rates = rng.uniform(0.05, 0.3, causes)
    if kind == "strong":
        links = (rng.random(shape) < 0.25) * rng.uniform(0.7, 0.95, shape)
    elif kind == "weak":
        links = (rng.random(shape) < 0.4) * rng.uniform(0.1, 0.45, shape)
    elif kind == "faint":
        links, backgrounds = (rng.random(shape) < 0.5) * rng.uniform(0.05, 0.25, shape), 3 * backgrounds
    elif kind == "rare":
        links, rates = (rng.random(shape) < 0.25) * rng.uniform(0.3, 0.9, shape), np.geomspace(0.005, 0.6, causes)
    elif kind == "dense":  # every cause has most of the effects
        links = (rng.random(shape) < 0.8) * rng.uniform(0.2, 0.8, shape)
    elif kind == "regions":  # rare and common causes, whose links fade with distance and cover one another
        places, centres = rng.random((effects, 2)), rng.random((causes, 2))
        distances = np.linalg.norm(places[None] - centres[:, None], axis=2) / rng.uniform(0.15, 0.45, (causes, 1))
        links = rng.uniform(0.4, 0.95, (causes, 1)) * np.exp(-(distances**2))
        links, rates = links * (links > 0.03), np.exp(rng.uniform(np.log(0.03), np.log(0.3), causes))
    elif kind == "skewed":  # a few effects are common to most causes, and weights run from near 0 to near 1
        popularity, breadth = rng.beta(1.5, 3, effects), rng.uniform(0.4, 2, (causes, 1))
        links = np.minimum(rng.beta(0.5, 1, shape) * 2.5 * popularity * breadth, 0.98)
        rates, backgrounds = np.exp(rng.uniform(np.log(0.025), np.log(0.25), causes)), backgrounds / 3
    elif kind == "twins":  # pairs with the same effects, and strengths that differ a little
        linked = np.repeat(rng.random((causes // 2, effects)) < 0.4, 2, axis=0)
        links = linked * rng.uniform(0.25, 0.6, shape)
    elif kind == "nested":  # pairs, of which one has half of the other's effects
        linked = rng.random(shape) < 0.35
        linked[1::2] = linked[:-1:2] & (rng.random(linked[1::2].shape) < 0.5)
        links = linked * rng.uniform(0.3, 0.7, shape)
    else:  # "small": four effects a cause, over high backgrounds
        linked = rng.permuted(np.broadcast_to(np.arange(effects) < 4, shape), axis=1)
        links, backgrounds = linked * rng.uniform(0.4, 0.8, shape), rng.uniform(0.05, 0.3, effects)
    return rates, np.vstack([backgrounds, links])


def draw(rates, weights, rows, rng):
    """`[row, effect]`, by tossing every coin."""
    present = rng.random((rows, len(rates) + 1)) < np.r_[1, rates]
    coins = (rng.random((rows, len(links))) < links for links in weights)
    return np.any([on[:, None] & up for on, up in zip(present.T, coins, strict=True)], axis=0)


def recovered(true_weights, rates, weights, within=1.0):
    """Buhai et al.'s count: causes with a base rate over 0.02 and, once matched, each log(1 − weight) near truth."""
    truth, found = np.log1p(-true_weights[1:]), np.log1p(-weights[1:][rates > 0.02])
    distances = np.abs(truth[:, None] - found[None]).max(2)
    return int((distances[linear_sum_assignment(distances)] <= within).sum())


def as_arrays(model, effects):
    """The base rates and weights of a network of hidden causes, or of a fit's, as `planted` has them."""
    links = getattr(model, "network", model).links()
    table = links.pivot(index="cause", columns="effect", values="weight").fillna(0)
    causes = [name for name in links.effect.unique() if name not in effects]
    return table.loc["1", causes].to_numpy(), table.loc[["1", *causes], effects].to_numpy()
