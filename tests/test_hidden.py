"""`learn` with hidden causes."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted_causes import as_arrays, draw, planted, recovered
from scipy.optimize import minimize
from scipy.special import expit, logit

import nlj
from nlj.learning.hidden_em import Sample
from nlj.learning.hidden_kernel import EffectRows, Layer
from nlj.learning.hidden_residuals import residuals_within

TWO_CAUSES = np.array([0.4, 0.2]), np.array([[0.1] * 6, [0.8, 0.7, 0.6, 0.5, 0, 0], [0, 0, 0.5, 0.6, 0.7, 0.8]])


def frame_of(rates, weights, rows, seed=0):
    return pd.DataFrame(draw(rates, weights, rows, np.random.default_rng(seed)).astype(int)).add_prefix("x")


def brute_force(rates, weights, values):
    """Each row's probability, state by state. NaN is a gap."""
    total = 0
    for state in product([0, 1], repeat=len(rates)):
        absent = np.prod((1 - weights) ** np.r_[1, state][:, None], axis=0)
        cells = np.where(np.isnan(values), 1, np.where(values == 1, 1 - absent, absent))
        total = total + np.prod(np.where(state, rates, 1 - rates)) * cells.prod(1)
    return total


@pytest.fixture(scope="module")
def with_gaps():
    frame = frame_of(*TWO_CAUSES, 3000)
    frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.2)
    return frame, nlj.learn(frame, hidden=4)


def test_it_finds_the_links_and_their_mode_and_curvature(with_gaps):
    frame, fit = with_gaps
    (rates, weights), values = as_arrays(fit, frame.columns), frame.to_numpy()
    assert fit.causes == ["h1", "h2"]
    assert ((weights > 0) == (TWO_CAUSES[1] > 0)).all()
    assert fit.log_likelihood == pytest.approx(np.log(brute_force(rates, weights, values)).sum(), abs=1e-7)
    assert fit.log_likelihood == pytest.approx(fit.network.log_prob(frame).sum(), abs=1e-7)
    assert fit.bic - fit.aic == pytest.approx(16 * (np.log(frame.notna().any(axis=1).sum()) - 2))

    def loss(logits):
        chances, other = expit(logits), np.zeros(weights.T.shape)
        other[weights.T > 0] = chances[2:]
        return -np.log(brute_force(chances[:2], other.T, values)).sum() - np.log(chances * (1 - chances)).sum() / 2

    mode = logit(fit.weights.to_numpy())
    assert loss(mode) - minimize(loss, mode, options={"gtol": 1e-2}).fun < 0.01
    steps = 1e-3 * np.eye(len(mode))
    hessian = np.array(
        [[loss(mode + a + b) - loss(mode + a) - loss(mode + b) + loss(mode) for a in steps] for b in steps]
    )
    errors = 1e-3 * np.sqrt(np.linalg.inv(hessian).diagonal()) * fit.weights * (1 - fit.weights)
    summary = fit.summary()
    assert (summary.upper - summary.lower).to_numpy() == pytest.approx(2 * 1.96 * errors.to_numpy(), rel=0.1)


def test_counts_and_interventions_are_rows_and_gaps(with_gaps):
    frame, fit = with_gaps
    counted = frame.value_counts(dropna=False).reset_index(name="n")
    forced = frame.assign(x0=frame.x0.fillna(1), do_x0=np.where(frame.x0.isna(), 1, np.nan), id=range(len(frame)))
    for other in nlj.learn(counted, hidden=4, count="n"), nlj.learn(forced, hidden=4, drop="id"):
        pd.testing.assert_series_equal(other.weights, fit.weights, atol=2e-3)


@pytest.mark.parametrize("kind", ["weak", "nested", "twins"])
def test_it_recovers_weak_overlapping_causes(kind):
    rates, weights = planted(kind, np.random.default_rng(1), causes=4, effects=48)
    frame = frame_of(rates, weights, 8000)
    fit = nlj.learn(frame, hidden=6)
    assert len(fit.causes) == recovered(weights, *as_arrays(fit, frame.columns), within=0.5) == 4


def test_buhais_images(shared):
    frame = pd.read_csv(shared / "data/networks/buhai_img.csv.gz")
    truth = nlj.network(shared / "data/networks/buhai_img_links.csv")
    fit = nlj.learn(frame[:9000], hidden=10)
    assert recovered(as_arrays(truth, frame.columns)[1], *as_arrays(fit, frame.columns)) == 8
    assert len(fit.weights) == len(truth.weights)
    assert fit.network.log_prob(frame[9000:]).mean() > truth.log_prob(frame[9000:]).mean() - 0.05


@pytest.mark.parametrize(("rows", "effects", "highest"), [(1, 3, 1), (30, 40, 0.9), (500, 4, 0.5), (3000, 30, 0.03)])
def test_independent_columns_have_none(rows, effects, highest):
    frame = frame_of(np.zeros(0), np.random.default_rng(0).uniform(0, highest, (1, effects)), rows)
    fit = nlj.learn(frame, hidden=5)
    assert fit.causes == []
    assert fit.weights.to_numpy() == pytest.approx((frame.sum().to_numpy() + 0.5) / (rows + 1))


def test_no_more_causes_than_allowed(caplog):
    caplog.set_level("INFO")
    assert nlj.learn(frame_of(*TWO_CAUSES, 2000), hidden=1).causes == ["h1"]
    assert "may have more" in caplog.text


def test_a_cause_of_two_effects_is_not_identified():
    frame = frame_of(np.array([0.3]), np.array([[0.1, 0.1, 0.3], [0.8, 0.8, 0]]), 2000, 1).rename(columns={"x2": "H1"})
    summary = nlj.learn(frame, hidden=2).summary()
    assert summary.effect.tolist() == ["hh1", "x0", "x0", "x1", "x1", "H1"]
    assert summary.identified.tolist() == summary.weight.notna().tolist() == [False] * 5 + [True]


def test_a_sample_of_many_rows_leads_the_search(monkeypatch):
    monkeypatch.setattr("nlj.learning.hidden_search._PILOT_ROWS", 100)
    rates, weights = planted("strong", np.random.default_rng(0), causes=3, effects=24)
    rates[0] = 0.01  # which the sample cannot show
    assert len(nlj.learn(frame_of(rates, weights, 6000), hidden=5).causes) == 3


def test_blocks_that_skip_states_lose_nothing(monkeypatch):
    monkeypatch.setattr("nlj.learning.hidden_em._CACHED_ENTRIES", 2**12)
    rng = np.random.default_rng(0)
    start = Layer(*planted("strong", rng, causes=6, effects=40))
    on, is_seen = draw(*start, 1000, rng), rng.random((1000, 40)) < 0.9
    sample = Sample(EffectRows(on & is_seen, ~on & is_seen, rng.integers(1, 4, 1000) * 1.0))
    sparse = sample.grouped(start).em(start, 6, 0.1, double=True)
    monkeypatch.setattr("nlj.learning.hidden_em._SPARSE_STATES", np.inf)
    full = sample.em(start, 6, 0.1, double=True)
    assert 1e-8 < full.log_likelihood - sparse.log_likelihood < 0.01
    np.testing.assert_allclose(sparse.layer.weights, full.layer.weights, atol=1e-4)


def test_compiled_kernels_agree_with_numpy(monkeypatch):
    on = draw(*TWO_CAUSES, 500, np.random.default_rng(0))
    sample, start = Sample(EffectRows(on, ~on, np.ones(500))), Layer(*TWO_CAUSES)

    def results():
        return [
            *sample.em(start, 5, 0).layer,
            *sample.stepwise_em([start] * 2, np.random.default_rng(0))[1],
            *sample.variances(start),
            *residuals_within(sample, start, np.random.default_rng(0)),
        ]

    in_numpy = results()
    monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0)
    monkeypatch.setattr("nlj.util.devices.on_cpu", lambda: False)
    for found, wanted in zip(results(), in_numpy, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-6)


def test_the_command(run):
    frame = frame_of(*TWO_CAUSES, 2000).replace({0: "no", 1: "yes"}).rename(columns={"x0": "$a b$"})
    frame.to_csv("rows.csv")
    status, out, err = run("learn", "rows.csv", "--hidden", 3, "--json", "--save", "net.json", "--plot", "links.svg")
    assert (status, err.splitlines()[0]) == (0, "Found 2 hidden causes of 6 effects.")
    assert [record["weight"] for record in json.loads(out)] == nlj.load("net.json").weights.tolist()
    assert "$a b$" in Path("links.svg").read_text()
    answers = json.loads(run("query", "net.json", "--given", "x4=1,x5=1,x1=0", "--ask", "h1,h2", "--json")[1])
    assert answers[0]["probability"] < 0.3 < 0.8 < answers[1]["probability"]


def test_odd_columns_are_left_out_and_slips_refused(caplog):
    data = pd.DataFrame({"a": [0, 1] * 10, "b": [0, 1] * 10, "age": range(30, 50), "c": None})
    assert set(nlj.learn(data, hidden=1).summary().effect) - {"h1"} == {"a", "b"}
    assert "'age': it is not binary" in caplog.text
    assert "'c': it is never observed" in caplog.text
    with pytest.raises(nlj.InputError, match=r"'d', row 19: 2 is not binary.*--drop"):
        nlj.learn(data.assign(d=[0, 1] * 9 + [0, 2]), hidden=1)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"hidden": 0}, "whole number"),
        ({}, {"hidden": True}, "whole number"),
        ({}, {"hidden": 201}, "limit is 200"),
        ({}, {"effect": "a"}, "all the columns"),
        ({}, {"drop": "a"}, "two or more columns"),
        ({"c": [1, None]}, {"missing": "error"}, "'c'.*is missing"),
        ({"n": [0, 0]}, {"count": "n"}, "no row"),
    ],
)
def test_bad_input(columns, options, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.learn({"a": [0, 1], "b": [1, 1]} | columns, **{"hidden": 2} | options)


def test_more_causes_than_can_be_listed():
    rng = np.random.default_rng(0)
    links = (np.arange(64)[None] // 4 == np.arange(16)[:, None]) | (rng.random((16, 64)) < 0.02)
    rates, weights = (
        rng.uniform(0.05, 0.12, 16),
        np.vstack([np.full(64, 0.01), links * rng.uniform(0.6, 0.8, links.shape)]),
    )
    frame = pd.DataFrame(draw(rates, weights, 2000, rng)).add_prefix("x")
    frame = frame.mask(rng.random(frame.shape) < 0.03)
    fit = nlj.learn(frame, hidden=24)
    assert (len(fit.causes), recovered(weights, *as_arrays(fit, frame.columns))) == (16, 16)
    assert 0 < fit.error < 2
    assert fit.log_likelihood == pytest.approx(fit.network.log_prob(frame).sum(), abs=4 * fit.error)
    base_rates = fit.summary()[:16]
    widths = 3.92 * np.sqrt(base_rates.weight * (1 - base_rates.weight) / 2000)
    assert (base_rates.upper - base_rates.lower).to_numpy() == pytest.approx(widths.to_numpy(), rel=0.3)


@pytest.mark.parametrize("causes", [0, 3])
def test_a_high_ceiling_finds_the_same_few_causes(causes):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(draw(*planted("strong", rng, causes, 24), 1500, rng)).add_prefix("x")
    low, high = (nlj.learn(frame, hidden=most) for most in (5, 60))
    assert (len(high.causes), high.error, high.log_likelihood) == (causes, 0, pytest.approx(low.log_likelihood))
