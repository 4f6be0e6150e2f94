import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar

import nlj

TABLES = pd.DataFrame([(a, 8 - a, c, 8 - c) for a, c in product(range(0, 9, 2), repeat=2)], columns=list("abcd"))


def power_law(x, gamma):
    return np.sign(x) * np.abs(x) ** gamma


def score(result, theory, direction, prior="uniform"):
    return result.scores.set_index(["theory", "prior", "direction"]).sort_index().loc[theory, prior, direction]


def test_buehner_experiment_1(shared):
    data = pd.read_csv(shared / "data/human/buehner_cheng_clifford_2003.csv").query("experiment == 1")
    found = nlj.ratings(data, direction="framing", prevention="positive", priors="uniform")
    for direction, r in (("generative", 0.968), ("preventive", 0.922)):
        own = nlj.support(data[data.framing == direction], direction=direction)
        best = minimize_scalar(lambda g, own=own: -power_law(own.support, g).corr(own.rating), bounds=(0.1, 2))
        row = score(found, "support", direction)
        assert (row.r, row.gamma) == (pytest.approx(r, abs=5e-4), pytest.approx(best.x, rel=0.003))
        assert row.lower < row.r < row.upper


def test_either_sign_of_prevention_gives_the_same_scores():
    data = TABLES.assign(rating=power_law(nlj.support(TABLES, direction="preventive").support, 0.5) * 9 + 40)
    positive = nlj.ratings(data, direction="preventive", prevention="positive", priors="uniform")
    negative = nlj.ratings(
        data.assign(rating=-data.rating), direction="preventive", prevention="negative", priors="uniform"
    )
    pd.testing.assert_frame_equal(positive.scores, negative.scores)
    assert score(positive, "support", "preventive")[["gamma", "r"]].tolist() == pytest.approx([0.5, 1], abs=2e-3)
    with pytest.raises(nlj.InputError, match="--prevention"):
        nlj.ratings(data, direction="preventive")


def test_bidirectional_support_is_a_signed_probability():
    generative, preventive, either = (
        nlj.support(TABLES, direction=d).support for d in ("generative", "preventive", "either")
    )
    expected = np.sign((generative - preventive).round(9)) / (1 + np.exp(-either))
    found = nlj.ratings(
        TABLES.assign(rating=100 * expected), direction="either", prevention="negative", priors="uniform"
    )
    assert found.predictions.query("theory == 'support'").value.to_numpy() == pytest.approx(expected.to_numpy())


def test_a_held_out_study_has_no_say_in_its_prediction():
    rng = np.random.default_rng(0)
    data = TABLES.assign(study=np.arange(25) % 3, rating=rng.normal(TABLES.a - TABLES.c))
    changed = data.assign(rating=np.where(data.study == 0, rng.normal(size=25), data.rating))
    first, second = (nlj.ratings(x, priors="uniform").predictions for x in (data, changed))
    own = (data.study[first.row] == 0).to_numpy()
    assert first.held_out[own].to_numpy() == pytest.approx(second.held_out[own].to_numpy())
    assert first.held_out[~own].to_numpy() != pytest.approx(second.held_out[~own].to_numpy())


def test_the_fitted_prior_is_the_one_that_made_the_ratings(run):
    support = nlj.support(TABLES, prior="sparse-strong(3,12)").support
    TABLES.assign(rating=50 + 7 * power_law(support, 0.8)).to_csv("ratings.csv", index=False)
    status, out, _ = run("ratings", "ratings.csv", "--fit-prior", "sparse-strong", "--json", "--plot", "fit.png")
    fitted = next(record for record in json.loads(out) if "fitted" in str(record["prior"]))
    alpha, beta = map(float, fitted["prior"].split("(")[1][:-1].split(","))
    assert status == 0
    assert (alpha, beta, fitted["gamma"]) == pytest.approx((3, 12, 0.8), rel=0.05)
