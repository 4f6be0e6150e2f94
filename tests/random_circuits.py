"""Data from random circuits, for testing and benchmarking `learn`."""

import numpy as np
import pandas as pd

import nlj


def draw(seed, causes=30, gates=6, rows=20_000):
    """A circuit in which every gate is worth 30 nats, and rows drawn from it."""
    rng, names = np.random.default_rng(seed), [f"x{i}" for i in range(causes)]
    while True:
        terms = {
            ":".join(
                names[i] + "[0]" * rng.integers(2)
                for i in sorted(rng.choice(causes, rng.integers(1, 4), replace=False))
            ): None
            for _ in range(gates)
        }
        signs = rng.choice(["+", "-"], gates)
        if len(terms) < gates or len(set(signs)) < 2:
            continue
        links = [f" {sign} {term}" for sign, term in zip(signs, terms, strict=True)]
        truth = nlj.circuit("y ~ 1" + "".join(links), [0.2, *rng.uniform(0.5, 0.9, gates)], names)
        x = rng.integers(0, 2, (rows, causes))
        data = pd.DataFrame(x, columns=names).assign(y=1 * (rng.random(rows) < truth(x)))
        full = nlj.fit("y ~ 1" + "".join(links), data).log_likelihood
        if all(
            full - nlj.fit("y ~ 1" + "".join(links[:i] + links[i + 1 :]), data).log_likelihood >= 30
            for i in range(gates)
        ):
            return truth, data


def recovered(truth, data, learned):
    """The true features; or no more gates, in a circuit that can match the true probabilities exactly."""
    if set(learned.circuit.terms) == set(truth.terms):
        return True
    p = truth(data[list(truth.causes)].to_numpy())
    exact = nlj.fit(learned.formula.replace("y ~", "k/n ~"), data.assign(k=np.round(p * 1e9), n=10**9))
    return len(learned.circuit.terms) <= len(truth.terms) and np.abs(exact.predict(data) - p).max() < 1e-5
