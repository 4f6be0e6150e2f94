"""Fits that sum over unknown values by a junction tree, beside those that list them."""

import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.dataset import entangled
from nlj.dataset.eliminated import Eliminated
from nlj.inference.optimise import maximum, modes

TRUTH = """a ~ 1{0.4}; b ~ 1{0.2} + a{0.6}; c ~ 1{0.6} + x{0.5} - a{0.5} + b{0.4}
f[high] ~ 1{0.2} + b{0.4}; f[mild] ~ 1{0.3} + c{0.5}; f[none] ~ 1{1}; s ~ 1{0.1} + f[high]{0.7}"""
REST = "f[high] ~ 1 + b; f[mild] ~ 1 + c; f[none] ~ 1{1}; s ~ 1 + f[high]"
MODELS = {
    "plain": f"a ~ 1; b ~ 1 + a; c ~ 1 + x - a + b; {REST}",
    "tied": f"a ~ 1; b ~ 1{{0.2}} + a{{w}}; c ~ 1 + (x & b{{w}}) - a; {REST}",
    "either sign": f"a ~ 1; b ~ 1 +- a; c ~ 1 + x +- a; {REST}",
}


@pytest.fixture
def eliminates(monkeypatch):
    """A call after which no fit lists its completions."""

    def from_now_on():
        monkeypatch.setattr(entangled, "_ALWAYS_LISTED", 0)
        monkeypatch.setattr(entangled, "_LISTED_OUTCOME_WORK", np.inf)

    return from_now_on


def rows_with_gaps(size=600):
    rows = nlj.network(TRUTH).sample(size // 3, {"x": [0, 1, 1], "do_b": [None, None, 1]})
    is_lost = np.random.default_rng(0).random(rows.shape) < 0.25
    return rows.mask(is_lost & rows.columns.isin(["a", "c", "f", "s"])[None]).assign(g=np.arange(size) % 2)


@pytest.mark.parametrize("name", MODELS)
def test_one_maximum_by_both_roads(name, eliminates, monkeypatch):
    options = {"missing": "keep", "by": "g" if name == "tied" else None}
    listed = nlj.fit(MODELS[name], rows_with_gaps(), **options).summary()
    eliminates()
    monkeypatch.setattr(modes, "_STARTS", 4)
    found = nlj.fit(MODELS[name], rows_with_gaps(), **options)
    blocks = found._dataset.blocks([None] * 20, for_fit=True)
    assert any(isinstance(block.counts.likelihoods(block.structure)[0], Eliminated) for block in blocks)
    if name == "plain":
        pd.testing.assert_frame_equal(found.summary(), listed, atol=1e-4)
    assert found.rules().gate.tolist() == listed.gate.tolist()
    assert np.ravel(found.log_likelihood) == pytest.approx(listed.log_likelihood.unique())


def test_intervals_from_the_information_are_near_the_profiles(eliminates, monkeypatch):
    profiles = nlj.fit(MODELS["plain"], rows_with_gaps(6000), missing="keep").summary()
    eliminates()
    monkeypatch.setattr(maximum, "PROFILE_BUDGET", 0)
    found = nlj.fit(MODELS["plain"], rows_with_gaps(6000), missing="keep").summary()
    assert found[["lower", "upper"]].to_numpy() == pytest.approx(profiles[["lower", "upper"]].to_numpy(), abs=0.01)


def test_a_long_hidden_chain_has_the_forward_algorithms_likelihood():
    formulas = ["h0 ~ 1{0.5}", *(f"h{t} ~ 1{{starts}} + h{t - 1}{{stays}}" for t in range(1, 30))]
    formulas += [f"y{t} ~ 1{{0.1}} + h{t}{{shows}}" for t in range(30)]
    hidden = [f"h{t}" for t in range(30)]
    rows = nlj.network(formulas).with_weights([0.1, 0.7, 0.8]).sample(200).drop(columns=hidden)

    def forward(starts, stays, shows):
        moves, signs, total, state = (
            1 - (1 - starts) * np.array([1, 1 - stays]),
            1 - 0.9 * np.array([1, 1 - shows]),
            0,
            0.5,
        )
        for y in rows.to_numpy(bool).T:
            joint = np.c_[1 - state + 0 * y, state + 0 * y] * np.where(y[:, None], signs[None], 1 - signs[None])
            total, state = total + np.log(joint.sum(1)).sum(), joint @ moves / joint.sum(1)
        return total

    found = nlj.fit(formulas, rows, hidden=hidden)
    assert found.log_likelihood == pytest.approx(forward(*found.weights))
    assert all(forward(*found.weights + step) < found.log_likelihood for step in 1e-3 * np.r_[np.eye(3), -np.eye(3)])
    with pytest.raises(nlj.TooLargeError, match="Only fit can"):
        nlj.evidence(formulas, rows, hidden=hidden)


@pytest.mark.parametrize("size", [30, 900])
def test_an_unknown_polarity_beside_gaps_is_the_mean_of_both(size):
    rows = rows_with_gaps(size)[["a", "c"]]
    either, *both = (nlj.evidence(f"a ~ 1; c ~ 1 {sign} a", rows, missing="keep") for sign in ("+-", "+", "-"))
    error = 1e-9 + 4 * max(each.error for each in (either, *both))
    assert either.log_evidence == pytest.approx(np.logaddexp(*(x.log_evidence for x in both)) - np.log(2), abs=error)
    generative = nlj.posterior("a ~ 1; c ~ 1 +- a", rows, missing="keep").summary().generative.iloc[-1]
    assert generative == pytest.approx(np.exp(both[0].log_evidence - either.log_evidence) / 2, abs=0.06)
