"""On many cells, NumPy has a kernel of its own and the starts scout a sample. Neither changes an answer."""

import jax
import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.dataset.cells import Cells
from nlj.inference.optimise import modes
from nlj.likelihood.circuits import Weights
from nlj.likelihood.complete import Complete
from nlj.likelihood.protocol import Curvature
from nlj.model.wiring import wire_binary
from nlj.util.backend import run


def random_circuit(rng, names):
    """Each name is read once."""
    if len(names) == 1:
        return rng.choice(["", "!"], p=[0.8, 0.2]) + names[0]
    parts = np.split(names, np.unique(rng.integers(1, len(names), 4)))
    first, *others = (random_circuit(rng, part) for part in parts)
    signs = ["&"] if rng.random() < 0.2 else ["+", "-"]
    return rng.choice(["", "!"], p=[0.8, 0.2]) + f"({first}{''.join(f' {rng.choice(signs)} {x}' for x in others)})"


@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_agrees_with_the_diagram(seed):
    rng = np.random.default_rng(seed)
    structure = wire_binary("y ~ 1 + " + random_circuit(rng, [f"x{i}" for i in range(14)]))
    on = np.c_[np.ones(150, bool), rng.random((150, 14)) < 0.6]
    trials = rng.integers(0, 5, (150, 2))
    likelihood = Cells.of(on, rng.binomial(trials, 0.4) * 1.0, trials * 1.0).likelihood(structure)
    assert likelihood.is_tall_chain(3)

    def kernel(likelihood, weights):
        problems = Weights.of(weights), np.zeros((0, 3)), np.array([0, 1, 1])
        exact, even = (likelihood.derivatives(*problems, kind) for kind in (Curvature.EXACT, Curvature.EVEN))
        return likelihood.value(*problems), exact, even.curvature

    weights = rng.uniform(0.01, 0.99, (15, 3))
    in_numpy, in_jax = (jax.tree.leaves(run(kernel, small, likelihood, weights)) for small in (True, False))
    for ours, theirs in zip(in_numpy, in_jax, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_shortcuts_find_the_maximum_of_a_full_search(seed, monkeypatch):
    """In half of the cases the effect follows a parity, which no such circuit fits."""
    rng = np.random.default_rng(seed)
    names = [f"x{i}" for i in range(12)]
    formula = "y ~ 1 + " + (random_circuit(rng, names) if seed % 3 else " + ".join(names).replace("+ x1", "- x1"))
    data = pd.DataFrame(rng.random((4000, 12)) < 0.4, columns=names)
    chance = (
        0.15 + 0.7 * (data.x0 ^ data.x1)
        if seed % 2
        else nlj.predict(nlj.circuit(formula, [0.3] * 13), data).probability
    )
    data["y"] = rng.random(4000) < chance
    found = nlj.fit(formula, data).log_likelihood
    monkeypatch.setattr(Complete, "sample", lambda *_: None)
    monkeypatch.setattr(Complete, "is_usually_unimodal", False)
    monkeypatch.setattr(modes, "BestSoFar", lambda *_: None)
    assert found == pytest.approx(nlj.fit(formula, data).log_likelihood, abs=1e-6)
