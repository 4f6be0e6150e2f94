"""Circuits and networks inside other people's JAX code."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from every_level import LevelTosses
from every_toss import Tosses, random_network, written
from jax.test_util import check_grads
from scipy.stats import binom

import nlj
from nlj.queries import traced

FORMULAS = ["1 + A + B - C", "1 + A:B + B[0] - C + A:C", "1 + (A - B) + (C & A:B)", "A + B + C"]
STATES = np.array(list(product((0, 1), repeat=3)))


@pytest.fixture(params=["compiled", "called back"])
def tracing(request, monkeypatch):
    monkeypatch.setattr(traced, "_MOST_COMPILED", 1000 if request.param == "compiled" else -1)


def size_of(formula):
    return len(nlj.network(f"y ~ {formula}").terms)


def differences(function, weights, step=1e-7):
    """One-sided, so that they can start from 0 and 1."""
    steps = np.where(weights > 0.5, -step, step)
    return np.array(
        [(function(weights + own * np.eye(len(weights))[i]) - function(weights)) / own for i, own in enumerate(steps)]
    )


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_row_has_its_own_weights(formula):
    rng, model = np.random.default_rng(0), nlj.circuit(formula, np.full(size_of(formula), 0.5), list("ABC"))
    weights = rng.choice([0, 1, *rng.uniform(0.1, 0.9, 6)], (8, model.structure.size))
    chances = np.array([model.with_weights(own)(x) for own, x in zip(weights, STATES, strict=True)])
    y = chances > 0.5
    with jax.enable_x64(), jax.debug_nans():
        assert np.asarray(model.with_weights(weights)(STATES)) == pytest.approx(chances)
        value, gradient = jax.value_and_grad(lambda w: model.with_weights(w).log_prob(STATES, y).sum())(weights)
    assert value == pytest.approx(np.log(np.where(y, chances, 1 - chances)).sum())
    for own, x, effect, found in zip(weights, STATES, y, gradient, strict=True):
        expected = differences(lambda w, x=x, effect=effect: np.log(abs(~effect - model.with_weights(w)(x))), own)
        assert np.asarray(found) == pytest.approx(expected, abs=1e-5)


def test_first_and_second_derivatives_of_a_chain():
    model = nlj.circuit("1 + A - B", np.full(3, 0.5), list("ABC"))
    with jax.enable_x64():
        logs = jax.jit(lambda z: model.with_logits(z).log_prob(STATES, STATES[:, 0]).sum())
        check_grads(logs, (jax.random.normal(jax.random.key(0), (8, 3)),), order=1)
        check_grads(jax.grad(logs), (jnp.array([-1, 0.5, 2]),), order=1, modes=["fwd"])


@pytest.mark.parametrize("shape", [(4,), (1, 4), (3, 4)])
def test_logits_of_forty_in_single_precision(shape):
    model, x = nlj.circuit("1 + A + B - C", [0.5] * 4), np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1]])
    logits = jnp.broadcast_to(jnp.array([-40.0, 40, 40, 40]), shape)

    def logs(z):
        return model.with_logits(z).log_prob(x, np.array([1, 0, 1]))

    assert np.asarray(logs(logits)) == pytest.approx([-40, -80, -40], rel=1e-6)
    gradient = np.asarray(jax.grad(lambda z: logs(z).sum())(logits)).reshape(-1, 4).sum(0)
    assert gradient == pytest.approx([1, -1, -1, -1], abs=1e-5)


def test_a_networks_logits_of_forty(tracing):
    net, given = nlj.network("a ~ 1; b ~ 1 + a; c ~ 1{0.5} + a:b"), {"a": 1, "b": 0, "c": 1}
    logits = np.array([-40, 40, 40, 0], np.float32)
    value, gradient = jax.value_and_grad(lambda z: net.with_logits(z).log_prob(given))(logits)
    assert (value, net.with_logits(logits).log_prob(given)) == pytest.approx([-120 + np.log(0.5)] * 2)
    assert np.asarray(gradient) == pytest.approx([1, -1, -1, 0], abs=1e-5)
    assert jax.jit(lambda net: net.log_prob(given))(net.with_logits(jnp.asarray(logits))) == pytest.approx(value)


@pytest.mark.parametrize("formula", FORMULAS)
def test_uncertain_causes(formula):
    rng = np.random.default_rng(1)
    model = nlj.circuit(formula, rng.uniform(0.1, 0.9, size_of(formula)), list("ABC"))
    chances = np.r_[rng.random((2, 3)), [[0, 1, 0.5]]]

    def by_states(chances):
        return np.where(STATES[None], chances[:, None], 1 - chances[:, None]).prod(2) @ model(STATES)

    assert model.marginal(chances) == pytest.approx(by_states(chances))
    with jax.enable_x64():
        gradient = jax.grad(lambda c: model.marginal(c).sum())(chances)
        check_grads(lambda w: model.with_weights(w).marginal(chances), (jnp.asarray(model.weights),), order=1)
    for own, found in zip(chances, gradient, strict=True):
        assert np.asarray(found) == pytest.approx(differences(lambda c: by_states(c[None])[0], own), abs=1e-6)


def test_levels_of_one_column_are_not_independent_causes():
    with pytest.raises(nlj.InputError, match="not independent"):
        nlj.circuit("site[a] + site[b]", [0.5, 0.5]).marginal([0.5, 0.5])


def test_scores_of_random_networks(route, monkeypatch):
    monkeypatch.setattr(traced, "_MOST_COMPILED", -1)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        if seed % 2:
            truth = LevelTosses(seed, measured=seed % 3 == 0)
            net, table = nlj.network(truth.text), truth.as_table([truth.case(rng) for _ in range(5)])
        else:
            truth = Tosses(network := random_network(seed))
            cases = [truth.case(rng) for _ in range(5)]
            net = nlj.network(written(network))
            table = pd.DataFrame([given | {f"do_{name}": value for name, value in do.items()} for given, do in cases])
        with jax.enable_x64():
            gradient = jax.grad(lambda net, table=table: net.log_prob(table).sum())(net).weights
        free = np.setdiff1d(np.arange(len(net.weights)), net.graph.last_resorts)

        def total(own, net=net, free=free, table=table):
            return net.with_weights(dict(zip(np.array(net.terms)[free], own, strict=True))).log_prob(table).sum()

        assert np.asarray(gradient)[free] == pytest.approx(
            differences(total, net.weights[free], 1e-8), rel=1e-3, abs=1e-4
        ), seed


FEVER = "flu ~ 1{0.2}; fever[high] ~ 1{0.1} + flu{0.3}; fever[mild] ~ 1{0.1} + flu{0.6} + x{0.2}; fever[none] ~ 1{1}"
FEVER += "; sweat ~ 1{0.05} + fever[high]{0.8} + fever[mild]{0.3}"


def test_traced_states_are_places_and_nan_is_unobserved(tracing):
    net = nlj.network(FEVER)
    places, sweat, flu = np.array([0, 2, np.nan, 1, 3]), np.array([np.nan, 1, 1, 0, 0]), np.array([np.nan] * 3 + [1, 1])
    names = [net.states["fever"][int(place)] if place < 3 else None for place in places]
    table = pd.DataFrame({"fever": names, "sweat": sweat, "do_flu": flu, "x": 1})[:4]

    def both(net, fever, sweat, flu):
        given = {"fever": fever, "sweat": sweat, "x": 1}
        return net.query(given, do={"flu": flu}) | {"log_prob": net.log_prob(given, do={"flu": flu})}

    expected = net.query(table).drop(columns="x").assign(log_prob=net.log_prob(table)).reindex(range(5))
    for job in (jax.jit(both), jax.vmap(both, (None, 0, 0, 0))):
        found = pd.DataFrame(job(net, places, sweat, flu))[expected.columns]
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert net.log_prob({"fever": jnp.array([2, 1]), "x": [1, 1]}) == pytest.approx(
        net.log_prob({"fever": ["none", "mild"], "x": [1, 1]})
    )


def test_a_diagnosis_is_differentiable(tracing):
    net = nlj.network("flu ~ 1; cold ~ 1; cough ~ 1 + flu + cold; fever ~ 1{0.1} + flu")
    given = {"cough": 1, "fever": 1}

    def diagnosis(weights):
        return net.with_weights(weights).query(given, ask="flu")["flu"]

    with jax.enable_x64(), jax.debug_nans():
        for weights in np.array([[0.1, 0.3, 0.05, 0.8, 0.6, 0.7], [0, 0.3, 0, 1, 0.6, 1]]):
            assert np.asarray(jax.grad(diagnosis)(weights)) == pytest.approx(differences(diagnosis, weights), abs=1e-3)
        inside = jnp.linspace(0.2, 0.7, 6)
        check_grads(lambda w: net.with_weights(w).log_prob(given), (inside,), order=2, modes=["rev"])
        mapped = jax.vmap(diagnosis)(jnp.stack([inside, inside / 2]))
    assert np.asarray(mapped) == pytest.approx([diagnosis(np.asarray(inside) / k) for k in (1, 2)])


def test_a_traced_sample():
    net = nlj.network(FEVER)
    drawn = jax.jit(lambda net, key, x: net.sample(20_000, {"x": x}, key=key))(
        net, jax.random.key(0), jnp.array([0, 1])
    )
    for x in (0, 1):
        expected = net.query({"x": x})
        shares = np.bincount(drawn["fever"][:, x]) / 20_000
        assert shares == pytest.approx([expected[f"fever[{state}]"] for state in net.states["fever"]], abs=0.015)
        assert drawn["sweat"][:, x].mean() == pytest.approx(expected["sweat"], abs=0.015)
    assert net.sample(jax.random.key(0), {"x": 0}, do={"fever": "mild"})["fever"] == net.states["fever"].index("mild")


def test_a_network_as_a_distribution():
    net, x = nlj.network(FEVER), np.array([0, 1, 1])
    distribution = nlj.NoisyLogical(net, {"x": x})
    drawn = np.array(distribution.sample(jax.random.key(0), (2,)), float)
    assert (drawn.shape, distribution.effects) == ((2, 3, 3), ["flu", "fever", "sweat"])
    drawn[..., 0] = np.nan
    table = {"fever": np.array(net.states["fever"])[drawn[1, :, 1].astype(int)], "sweat": drawn[1, :, 2], "x": x}
    assert np.asarray(distribution.log_prob(drawn))[1] == pytest.approx(net.log_prob(table), abs=1e-5)


def test_counts_as_a_distribution():
    model, x, trials, events = (
        nlj.circuit("A + B", [0.3, 1]),
        [[0, 0], [1, 0], [0, 1]],
        np.array([4, 9, 2]),
        np.array([0, 3, 2]),
    )
    distribution = nlj.NoisyLogical(model, x, total_count=trials)
    assert np.asarray(distribution.log_prob(events)) == pytest.approx(binom.logpmf(events, trials, model(x)), abs=1e-5)
    assert np.asarray(distribution.sample(jax.random.key(0), (4000,))).mean(0) == pytest.approx([0, 2.7, 2], abs=0.1)


def test_plain_values_name_their_states_beside_traced_ones():
    """The levels are numbers, so that a name could pass for a place."""
    net = nlj.network(
        "dose[1] ~ 1{0.2}; dose[2] ~ 1{0.5}; dose[3] ~ 1{1}; y ~ dose[2]{0.9} + dose[3]{0.3} + age[>50]{0.1}"
    )
    plain = {"dose": np.array([2, 1, np.nan, 3]), "age": [60, 60, 20, 20]}
    expected = net.log_prob(plain | {"y": [1] * 4})
    assert np.asarray(jax.jit(lambda y: net.log_prob(plain | {"y": y}))(1)) == pytest.approx(expected, abs=1e-5)
    distribution = nlj.NoisyLogical(net, {"age": 20}, do={"dose": 2})
    assert np.exp(distribution.log_prob(np.array([np.nan, 1]))) == pytest.approx(0.9)
