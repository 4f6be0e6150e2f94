"""Hidden causes that can trade places."""

import logging
import math

import numpy as np
import pandas as pd
import pytest
from known_integrals import like_hidden_causes

import nlj
from nlj.inference import incomplete
from nlj.inference.sampling import importance, samplers
from nlj.likelihood.incomplete import Incomplete


def planted(causes, rows=1500):
    """Each cause has three effects of its own, and a base rate unlike the others'."""
    rng = np.random.default_rng(0)
    present = rng.random((rows, causes)) < np.linspace(0.2, 0.5, causes)
    data = pd.DataFrame(rng.random((rows, 3 * causes)) < 0.05 + 0.8 * present.repeat(3, axis=1)).add_prefix("x")
    hidden = [f"H{i}" for i in range(causes)]
    formulas = [f"{', '.join(hidden)} ~ 1"]
    for own in range(causes):
        terms = " + ".join(f"{name}{{w{name}_{own}}}" for name in hidden)
        formulas.append(f"{', '.join(data.columns[3 * own : 3 * own + 3])} ~ 1{{0.05}} + {terms}")
    return "; ".join(formulas), data, hidden


@pytest.mark.parametrize("seed", range(4))
def test_evidence_agrees_with_a_dense_grid(seed, monkeypatch):
    monkeypatch.setattr(incomplete, "_MAX_NODES", 0)
    formula, data, options, value = like_hidden_causes(np.random.default_rng(seed), causes=2)
    found = nlj.evidence(formula, data, **options)
    assert abs(found.log_evidence - value) < 3.5 * found.error < 0.1


@pytest.mark.parametrize("is_compiled", [False, True])
def test_images_that_overlap_count_once(is_compiled, monkeypatch):
    formula = "A, B, C ~ 1{0.3}; x, y ~ 1{0.05} + A{a} + B{b} + C{c}"
    data = {"x": [0, 1, 0, 1], "y": [0, 0, 1, 1], "n": [14, 4, 3, 9]}
    exact = nlj.evidence(formula, data, hidden=list("ABC"), count="n")
    monkeypatch.setattr(incomplete, "_MAX_NODES", 0)
    if is_compiled:  # in blocks of problems, too
        monkeypatch.setattr(importance, "is_small", lambda *_: False)
        monkeypatch.setattr(Incomplete, "lanes", lambda *_: 40)
    sampled = nlj.evidence(formula, data, hidden=list("ABC"), count="n")
    assert (exact.method, sampled.method) == ("exact", "sampled")
    assert abs(sampled.log_evidence - exact.log_evidence) < 3 * sampled.error < 0.1


def test_four_causes_have_24_times_the_mass_of_one_labelling():
    """One more row for each cause, which shows it with its own effects, all but settles the labels."""
    formula, data, hidden = planted(4, rows=600)
    found = nlj.evidence(formula, data, hidden=hidden, tolerance=0.03)
    seen = pd.DataFrame(np.c_[np.eye(4), np.eye(4).repeat(3, axis=1)], columns=[*hidden, *data])
    both = pd.concat([data * 1.0, seen], ignore_index=True)
    labelled = nlj.evidence(formula, both, missing="keep", tolerance=0.03)
    of_seen = nlj.fit(formula, both, missing="keep").network.log_prob(seen).sum()
    assert found.log_evidence - (labelled.log_evidence - of_seen) == pytest.approx(math.log(24), abs=0.35)


def test_a_posterior_is_symmetric_and_says_so(caplog):
    formula, data, hidden = planted(3)
    with caplog.at_level(logging.INFO, "nlj"):
        rates = nlj.posterior(formula, data, hidden=hidden).draws[..., :3]
    assert "labels are arbitrary" in caplog.text
    np.testing.assert_allclose(rates.mean((0, 1)), 0.35, atol=0.03)
    np.testing.assert_allclose(np.sort(rates).mean((0, 1)), [0.2, 0.35, 0.5], atol=0.04)


def test_causes_in_unlike_places_cannot_trade(caplog):
    data = {"x": [0, 1, 0, 1], "y": [0, 0, 1, 1], "n": [14, 4, 3, 9]}
    with caplog.at_level(logging.INFO, "nlj"):
        nlj.fit("A, B ~ 1{0.3}; x, y ~ 1{0.05} + A{a} - B{b}", data, hidden=["A", "B"], count="n")
    assert "arbitrary" not in caplog.text


def test_a_sample_that_failed_its_checks_has_no_small_error(monkeypatch):
    monkeypatch.setattr(importance, "_MAX_TAIL_SHAPE", 0)
    monkeypatch.setattr(samplers, "MAX_SMC_WORK", 0)
    formula, data, hidden = planted(2)
    assert nlj.evidence(formula, data, hidden=hidden).error >= 0.3
