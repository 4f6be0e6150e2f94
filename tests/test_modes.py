"""Every mode counts: in the maximum, in intervals, in the evidence and in the posterior."""

import json
from pathlib import Path

import hidden_states
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import nlj

TWO_MODES = pd.DataFrame(
    {"A": [0, 0, 1, 1, 1], "B": [0, 1, 0, 0, 1], "C": [1, 1, 0, 1, 1], "k": [220, 8000, 9800, 2300, 42]}
).assign(n=[555, 8100, 16700, 22600, 856])
XOR = "k/n ~ 1 + (A - B) + (B - A)"


@pytest.mark.parametrize("number", range(len(hidden_states.MODELS) - 1))
def test_no_fit_is_under_em_and_no_evidence_under_its_mode(number):
    rng = np.random.default_rng(number)
    problems, some = hidden_states.Problems(hidden_states.MODELS[number], 20, rng), slice(3)
    best, modes = problems.em(problems.starts(16, rng), 60)
    assert (nlj.fit(problems.formula, problems.frame, by="set").log_likelihood > best - 1e-6).all()
    if len(problems.features) < 5:
        found = nlj.evidence(problems.formula, problems.frame.query("set < 3"), by="set", tolerance=0.05)
        assert (found.log_evidence + 3 * found.error > problems.least_evidence(modes[:, some], rng, some) - 0.3).all()


def test_intervals_end_where_no_start_can_stay_within_the_drop():
    rng = np.random.default_rng(0)
    problems = hidden_states.Problems(hidden_states.MODELS[3], 12, rng)
    problems.events, problems.trials = np.minimum(problems.events, 4), np.minimum(problems.trials, 7)
    found = nlj.fit(problems.formula, problems.frame, by="set")
    floor, summary = found.log_likelihood.to_numpy() - 1.92073, found.summary()
    for (_, rows), held in zip(
        summary.groupby("term", sort=False), np.eye(3, dtype=bool)[..., None, None], strict=True
    ):
        for limits, outward in ((rows.lower.to_numpy(), -0.01), (rows.upper.to_numpy(), 0.01)):
            at, past = (
                problems.em(np.where(held, x.clip(1e-9, 1 - 1e-9), problems.starts(8, rng)), 150, held=held)[0]
                for x in (limits, limits + outward)
            )
            assert (at > floor - 0.02).all()
            assert ((past < floor) | ~rows.identified | (abs(limits - 0.5) > 0.49)).all()


@pytest.mark.parametrize("prior", ["uniform", "logical(0.5)"])
def test_a_narrow_mode_far_from_the_first_guess(prior):
    formula = "k/n ~ 1 - A + B - C"
    best, found = nlj.fit(formula, TWO_MODES), nlj.evidence(formula, TWO_MODES, prior=prior)
    assert best.log_likelihood - 40 < found.log_evidence < best.log_likelihood
    assert nlj.posterior(formula, TWO_MODES, prior=prior).mean.tolist() == pytest.approx(
        best.weights.tolist(), abs=0.01
    )


def by_midpoints(events, trials, size=120):
    """XOR on the cells with neither cause and with both: the log evidence, the weights and their posterior."""
    w = np.array(np.meshgrid(*[(np.arange(size) + 0.5) / size] * 3, indexing="ij")).reshape(3, -1)
    p = np.array([w[0], 1 - (1 - w[0]) * (1 - w[1] - w[2] + 2 * w[1] * w[2])])
    logs = events @ np.log(p) + (trials - events) @ np.log1p(-p)
    return logsumexp(logs) - 3 * np.log(size), w, np.exp(logs - logsumexp(logs))


def test_two_equal_modes_share_the_evidence_and_the_draws():
    events, trials = np.array([60, 540]), np.array([600, 600])
    data, (value, w, masses) = {"A": [0, 1], "B": [0, 1], "k": events, "n": trials}, by_midpoints(events, trials)
    found, belief = nlj.evidence(XOR, data, tolerance=0.02), nlj.posterior(XOR, data, method="sampled")
    assert found.log_evidence == pytest.approx(value, abs=3 * found.error + 0.005)
    assert (belief.draws[..., 1] > belief.draws[..., 2]).mean() == pytest.approx(0.5, abs=0.05)
    assert (abs(belief.mean - w @ masses) < 4 * belief.summary().error.to_numpy()).all()


@pytest.mark.parametrize(("prior", "trials"), [("uniform", 10), ("logical(0.5)", 10), ("sparse-strong", 10)])
def test_posterior_over_both_polarities_by_group(prior, trials):
    data = pd.DataFrame({"lab": list("xxyy"), "A": [0, 1] * 2, "k": [4, 6, 7, 2], "n": trials})
    belief = nlj.posterior("k/n ~ 1 +- A", data, by="lab", prior=prior, draws=500)
    one_way = prior.replace("strong", "strong(5,0)")
    sides = (
        nlj.compare(["k/n ~ 1 + A", "k/n ~ 1 - A"], data, by="lab", prior=one_way).probability.to_numpy().reshape(2, 2)
    )
    means = [nlj.posterior(f"k/n ~ 1 {sign} A", data, by="lab", prior=prior).mean for sign in "+-"]
    summary, wanted = belief.summary(), means[0] * sides[:, :1] + means[1] * sides[:, 1:]
    assert summary.generative.tolist() == pytest.approx([1, sides[0, 0], 1, sides[1, 0]], abs=1e-6)
    assert (summary.lab.tolist(), summary.gate.tolist()) == (list("xxyy"), ["or", "or", "or", "and-not"])
    np.testing.assert_allclose(belief.mean, wanted, atol=1e-6)
    np.testing.assert_allclose(belief.draws.mean((1, 2)), wanted, atol=0.03)
    np.testing.assert_allclose(belief.generative.mean((1, 2, 3)), sides[:, 0], atol=0.05)
    assert belief.predict(data) == pytest.approx(np.r_[*(own.predict(data[:2]) for own in belief.by_group().values())])
    assert belief.to_arviz().posterior["weight"].dims == ("chain", "draw", "group", "term")


def test_reference_cases(shared, run, monkeypatch):
    monkeypatch.chdir(shared / "cases/traps")
    cases = [case for case in json.loads(Path("expected.json").read_text()) if case["topic"] == "modes"]
    assert cases
    for case in cases:
        for record, wanted in zip(json.loads(run(*case["args"], "--json")[1]), case["expect"], strict=True):
            assert {name: record[name] for name in wanted} == pytest.approx(wanted, abs=case["tolerance"]), case["name"]
