"""The one likelihood and its derivatives, against rationals over the hidden states."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.special import xlog1py, xlogy

import nlj
from nlj.dataset.cells import Cells
from nlj.inference.optimise.modes import Search
from nlj.inference.planner import integrate
from nlj.inference.quadrature import marginals
from nlj.inference.results import METHODS, Accuracy
from nlj.likelihood.circuits import Weights
from nlj.model import lowering
from nlj.model.named_priors import Component
from nlj.model.priors import UNIFORM, Prior
from nlj.model.wiring import wire_binary

ROWS = [dict(zip("ABC", state, strict=True)) for state in product((0, 1), repeat=3)]


def exact_derivatives(model, weights, events, misses):
    """p is linear in each weight, so its derivatives are differences between the weights' ends."""
    size, total = len(weights), [0.0, 0, 0]

    def p(row, **ends):
        return reference.probability(model, [ends.get(f"w{i}", w) for i, w in enumerate(weights)], row)

    for row, k, m in zip(ROWS, events.tolist(), misses.tolist(), strict=True):
        if not 0 < (here := p(row)) < 1:
            continue
        slopes = np.array([p(row, **{f"w{i}": 1}) - p(row, **{f"w{i}": 0}) for i in range(size)])
        crossed = np.zeros((size, size), object)
        for (i, j), (a, b) in product(product(range(size), repeat=2), product((0, 1), repeat=2)):
            crossed[i, j] += (i != j) and (-1) ** (a + b) * p(row, **{f"w{i}": a, f"w{j}": b})
        residual = k / here - m / (1 - here)
        total[0] += k * reference.log(here) + m * reference.log(1 - here)
        total[1] += residual * slopes
        total[2] += (k / here**2 + m / (1 - here) ** 2) * np.outer(slopes, slopes) - residual * crossed
    return [np.array(x, float) for x in total]


@pytest.mark.parametrize("seed", range(12))
def test_derivatives_of_random_circuits(seed, monkeypatch):
    rng, pool = np.random.default_rng(seed), [("A",), ("B",), ("C[0]",), ("A", "B"), ()]
    model = reference.random_logic(rng, pool[1:]) if seed % 2 else reference.random_model(rng, pool)
    monkeypatch.setattr(lowering, "_SHORTEST_RUN", 2 if seed % 4 < 3 else 5)
    monkeypatch.setattr(lowering, "layout_of", lowering.layout_of.__wrapped__)
    structure, features = wire_binary(reference.text(model)), reference.features(model)
    choice = rng.integers(2 ** len(structure.unknown))
    polarities = np.array(list(product((1.0, 0.0), repeat=len(structure.unknown)))[choice]).reshape(-1, 1)
    settled = reference.polarities(model)[choice]
    weights = [Fraction(int(x), 1000) for x in rng.integers(1, 1000, len(features))]
    possible = np.array([0 < reference.probability(settled, weights, row) < 1 for row in ROWS])
    events, misses = rng.integers(0, 9, (2, 8)) * possible
    on = np.array([[reference.is_on(feature, row) for feature in features] for row in ROWS])
    likelihood = Cells.of(on, events[:, None] * 1.0, (events + misses)[:, None] * 1.0).likelihood(structure)
    arguments = Weights.of(np.array(weights, float)[:, None]), polarities, np.zeros(1, int)
    value, gradient, curvature = exact_derivatives(settled, weights, events, misses)
    found = likelihood.derivatives(*arguments)
    assert (found.value[0], likelihood.value(*arguments)[0]) == pytest.approx((float(value),) * 2, abs=1e-11)
    np.testing.assert_allclose(found.gradient[:, 0], gradient, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(found.curvature[..., 0], curvature, rtol=1e-10, atol=1e-9)


@pytest.mark.parametrize("formula", ["1 + .", "(1 + .) - P"])
def test_a_run_has_the_right_gradient_at_0_and_1(formula):
    names = [f"x{i}" for i in range(6)] + ["P"] * ("P" in formula)
    weights = [0, 1, 1, 0, 1e-30, 0.5, 0.25, 0.5][: len(names) + 1]
    model = [("+", ()), *(("-" if name == "P" else "+", (name,)) for name in names)]
    x = np.random.default_rng(0).integers(2, size=(12, len(names)))
    with jax.enable_x64(True):
        gradients = jax.jacrev(lambda c: c.log_prob(x, np.array([[0], [1]])))(nlj.circuit(formula, weights, names))
    for effect, (place, row) in product((0, 1), enumerate(x.tolist())):

        def p(weights, row=row, effect=effect):
            return reference.probability(model, map(Fraction, weights), dict(zip(names, row, strict=True)), effect)

        ends = [[p([*weights[:j], end, *weights[j + 1 :]]) for end in (0, 1)] for j in range(len(weights))]
        wanted = [float((high - low) / p(weights)) if p(weights) else 0 for low, high in ends]
        assert gradients.weights[effect, place].tolist() == pytest.approx(wanted, rel=1e-12, abs=1e-12)


def test_weights_with_leading_axes():
    model, weights = nlj.circuit("1 + A + B", [0.1, 0.8, 0.6]), np.array([[0.1, 0.8, 0.6], [0.5, 0, 0.2]])
    x = np.array([[1, 0], [1, 1], [0, 1]])
    wanted = np.array([[0.82, 0.928, 0.64], [0.5, 0.6, 0.6]])
    assert model.with_weights(weights[:, None])(x) == pytest.approx(wanted)
    assert jax.vmap(model.with_weights)(jax.numpy.array(weights))(x[:2]).tolist() == pytest.approx([0.82, 0.6])
    assert model.with_weights(weights).log_prob([1, 1], 0) == pytest.approx(np.log([0.072, 0.4]))


def test_ten_repeated_terms_need_no_thousand_worlds():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(10)]
    data = pd.DataFrame(rng.integers(2, size=(60, 11)), columns=[*names, "y"])
    found = nlj.fit(f"y ~ 1 + ({' + '.join(names)}) & ({' - '.join(names)})", data)
    w, x = found.weights.to_numpy(), data[names].to_numpy()
    p = 1 - (1 - w[0]) * (1 - w[1] * x[:, 0] * np.prod(1 - w[2:] * x[:, 1:], axis=1))
    assert found.log_likelihood == pytest.approx((xlogy(data.y, p) + xlog1py(1 - data.y, -p)).sum())
    assert found.log_likelihood > nlj.fit("y ~ 1 + x0", data).log_likelihood - 1e-9


@pytest.mark.parametrize(("trials", "method"), [(10, "exact"), (40_000, "adaptive")])
def test_fixed_and_shared_weights(trials, method):
    structure = replace(wire_binary("1 + A + B - P"), ties=(0.1, "w", "w", 0.5))
    on = np.array([[1, *state] for state in product((0, 1), repeat=3)], bool)
    events = np.round(trials * np.array([0.1, 0.1, 0.5, 0.2, 0.6, 0.3, 0.7, 0.4]))
    cells = Cells.of(on, events[:, None], np.full((8, 1), trials * 1.0))

    def log_likelihood(w):
        p = (1 - 0.9 * (1 - w) ** on[:, 1:3].sum(1)) * 0.5 ** on[:, 3]
        return (xlogy(events, p) + xlog1py(trials - events, -p)).sum()

    best = minimize_scalar(lambda w: -log_likelihood(w), bounds=(0, 1), options={"xatol": 1e-10})
    likelihood = cells.likelihood(structure)
    modes = Search.for_maximum(structure, likelihood).run(likelihood)
    assert (modes.points[0, 0, 0, 0], modes.values[0, 0, 0]) == pytest.approx((best.x, -best.fun), abs=1e-6)
    ends = np.clip(best.x + np.array([-5, 5]) / trials**0.5, 0, 1)
    mass, moment = (quad(lambda w, k=k: w**k * np.exp(log_likelihood(w) + best.fun), *ends)[0] for k in (0, 1))
    mixture = [Component(0.0, structure, (Prior(),))]
    found = integrate(mixture, cells, Accuracy())
    assert (found.log_evidence[0], METHODS[found.method[0]]) == (
        pytest.approx(np.log(mass) - best.fun, abs=1e-6),
        method,
    )
    posterior = (
        marginals.exactly(structure, cells, [UNIFORM]) if trials < 99 else marginals.on_windows(mixture, cells, 0)
    )
    assert posterior.weights[0].mean == pytest.approx(moment / mass, abs=1e-7)
