import json
from functools import partial

import background_reference as reference
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.stats import chisquare

import nlj
from nlj import Background, Sampling
from nlj.background import mixture, sampler
from nlj.background.hyperparameters import encode_features
from nlj.background.partition_moves import FeatureModel, Target, gibbs, split_or_merge

PANEL = pd.DataFrame({"state": [0, 0, 1, 1, 0, "?"], "colour": list("ggyygy"), "size": list("bsbsss")})
FEATURES = ["colour", "size"]


@pytest.fixture(scope="module")
def sampled():
    return Background().learn(PANEL, cause="?", features=FEATURES, method="sampled", sampling=Sampling(tolerance=0.003))


@pytest.mark.parametrize(("move", "uniforms"), [(gibbs, (3, 4)), (partial(split_or_merge, slots=4), (2, 4))])
def test_each_move_alone_reaches_the_right_distribution(move, uniforms):
    values = {"a": [0, 0, 1, 1], "b": [0, 1, 2, 0]}
    ratios, rho, alpha = np.random.default_rng(0).normal(0, 0.6, (4, 8)), 0.3, 1.5
    everything, weights = reference.partitions(4), []
    for z in everything:
        prior = reference.partition_weight(z, {}, alpha)
        for name in values:
            given, pooled = (
                reference.partition_weight(x, {name: values[name]}) / reference.partition_weight(x, {})
                for x in (z, (0,) * 4)
            )
            prior *= 0.4 * given + 0.6 * pooled
        weights.append(prior * np.prod([1 - rho + rho * np.exp(ratios[np.equal(z, k)].sum(0)) for k in set(z)]))
    with jax.enable_x64(True):
        features = encode_features({k: np.array(v) for k, v in values.items()}, {"a": [0, 1], "b": [0, 1, 2]}, 4)
        target = jax.tree.map(
            jnp.asarray, Target(ratios, np.log([1 - rho, rho]), alpha, FeatureModel(features, 0.5, 0.4))
        )

        def chain(key):
            noise = jax.random.uniform(key, (80, *uniforms))
            return jax.lax.scan(lambda z, u: (move(u, target, z), None), jnp.zeros(4, int), noise)[0]

        ends = np.asarray(jax.jit(jax.vmap(chain))(jax.random.split(jax.random.key(0), 3000)))
    counts = np.bincount([everything.index(tuple(pd.factorize(z)[0])) for z in ends], minlength=15)
    assert chisquare(counts, 3000 * np.array(weights) / sum(weights)).pvalue > 0.001


def test_agrees_with_the_exact_route_within_its_error(sampled):
    exact = Background().learn(PANEL, cause="?", features=FEATURES)
    (found,), (wanted,) = sampled.predictions.itertuples(), exact.predictions.itertuples()
    assert (found.method, wanted.method) == ("sampled", "exact")
    assert 0 < found.error <= 0.003
    assert abs(found.probability - wanted.probability) < 3.5 * found.error
    np.testing.assert_allclose(sampled.together, exact.together, atol=0.04)
    np.testing.assert_allclose(sampled.preventers.prevented, exact.preventers.prevented, atol=0.03)
    np.testing.assert_allclose(sampled.causes.cause, exact.causes.cause, atol=0.02)


def test_a_new_object_is_predicted_as_if_it_had_been_in_the_data(sampled):
    """With nothing else seen on the new trial, P(effect) = E[1 − (1 − b)(1 − w_C(1 − w_PN·ρ))], whatever the object."""
    new = pd.DataFrame({"colour": ["g", "y"], "size": ["s", "b"]})
    assert sampled.predict(0, new).probability.tolist() == pytest.approx([0.25, 0.25])
    sites = sampled.chains.draws.sites
    expected = 1 - 0.75 * (1 - sites["cause_strength"] * (1 - sites["preventer_strength"] * sites["preventer_rate"]))
    assert sampled.predict(1, new).probability.tolist() == pytest.approx([expected.mean()] * 2, abs=0.02)
    with pytest.raises(nlj.InputError, match="'red' is a level that the model does not have"):
        sampled.predict(1, new.assign(colour="red"))


def test_the_command_predicts_new_objects(sampled, run):
    new = pd.DataFrame({"colour": ["g", "y"], "size": ["s", "b"]})
    PANEL.to_csv("panel.csv", index=False)
    new.to_csv("new.csv", index=False)
    command = "background", "panel.csv", "--cause=?", "--features=colour,size", "--tolerance=0.003", "--json"
    found = pd.DataFrame(json.loads(run(*command, "--predict=new.csv", "--predict-effects=2=0")[1]))
    # The file's first effect is on its second line.
    pd.testing.assert_frame_equal(found, sampled.predict(1, new, {0: 0}), check_dtype=False)


def test_arviz_output(sampled):
    posterior = sampled.to_arviz().posterior
    assert posterior["base_rate"].dims == ("chain", "draw", "effect")
    assert float(posterior["cause_strength"].mean()) == pytest.approx(sampled.summary()["mean"]["cause_strength"])


def test_chains_that_have_not_mixed_are_refused(sampled):
    options = Sampling(draws=100, max_draws=200, tolerance=1e-5)
    with pytest.raises(nlj.ConvergenceError, match="not mixed in 200 draws"):
        Background().learn(PANEL, cause="?", features=FEATURES, method="sampled", sampling=options)


@pytest.mark.long_running
def test_learns_categories_and_relevance_and_outgrows_too_few_slots(monkeypatch):
    monkeypatch.setattr(sampler, "bucket", lambda _: 4)
    monkeypatch.setattr(sampler, "MOST_COLLAPSED_STATES", 0)
    data, truth, features = reference.four_categories(0, objects=40, trials=100)
    learned = Background().learn(data, features=features)
    assert learned.chains.trials.slots > 4
    assert learned.partition.tolist() == truth.tolist()
    assert set(learned.relevance.nlargest(2).index) == {"brand", "batch"}
    assert learned.summary()["mean"][["cause_strength", "preventer_strength"]].tolist() == pytest.approx(
        [0.9, 0.9], abs=0.06
    )
    new = data[data.trial == 0].head(2)[features]
    alike, unlike = learned.predict(1, new, effects={0: 0, 4: 0, 8: 0, 1: 1, 5: 1, 9: 1}).probability
    assert alike < 0.45 < 0.75 < unlike


def test_weak_preventers_are_summed_out_when_they_hold_the_chains_in_place(monkeypatch):
    """Preventers that all but never act leave their rate with its prior."""
    monkeypatch.setattr(sampler, "MOST_COLLAPSED_STATES", 0)
    model = Background(shared=True, base_rate=0.2, cause_strength=0.8, preventer_strength=1e-6)
    data = nlj.simulate(model, 2, trials=500)
    learned = model.learn(data, sampling=Sampling(max_draws=1000))
    assert learned.chains.trials.is_collapsed
    assert learned.summary().loc["preventer_rate", ["mean", "sd"]].tolist() == pytest.approx([0.5, 12**-0.5], abs=0.03)


def test_users_can_extend_the_model():
    """One base rate for all effects, seen with the cause absent, has a Beta posterior."""

    def one_base_rate(trials, hyperparameters):
        rate = numpyro.sample("shared_rate", dist.Beta(1, 1))
        weights = mixture.draw_weights(trials, hyperparameters)
        mixture.observe(trials, weights._replace(base_rate=jnp.full(trials.on.shape[1], rate)))

    data = pd.DataFrame({"trial": np.repeat(range(5), 2), "effect": ["a", "b"] * 5, "state": [1] * 7 + [0, 0, "?"]})
    learned = Background(shared=True, base_rate=0.5).learn(data, cause=0, sampling=Sampling(model=one_base_rate))
    (found,) = learned.predictions.itertuples()
    assert abs(found.probability - 8 / 11) < 3.5 * found.error


def test_impossible_trial_is_named():
    data = {"trial": ["x", "x", "y", "y"], "effect": [1, 2, 1, 2], "cause": [1, 1, 0, 0], "state": [1, 0, 0, 1]}
    with pytest.raises(nlj.InputError, match=r"trial y; cause 0; effects present: 2"):
        Background(base_rate=0).learn(data)


@pytest.mark.long_running
def test_simulation_based_calibration():
    """The ranks of nine quantities, pooled. benchmarks/background.py tests each on 500 worlds."""
    ranks = pd.DataFrame([reference.calibration_ranks(nlj, seed) for seed in range(10)])
    assert chisquare(np.bincount(ranks.to_numpy().ravel() // 2, minlength=10)).pvalue > 0.001
    assert ranks.mean().between(2.5, 16.5).all()  # 3.8 standard errors
