import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from simulated_raters import Design, coverage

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


def people(count, noise=10, seed=0):
    """Even people follow ΔP, and odd ones the rate with the cause."""
    rng, tables = np.random.default_rng(seed), TABLES.query("a >= c")
    rows = pd.concat([tables.assign(participant=i, rate=tables.a) for i in range(count)], ignore_index=True)
    mean = np.where(rows.participant % 2, rows.a, rows.a - rows.c) * 10
    return rows.assign(rating=rng.normal(mean, noise)).sample(frac=1, random_state=seed)


def test_a_theory_that_runs_backwards_scores_badly():
    data = pd.concat([TABLES.assign(framing=framing) for framing in ("generative", "preventive")], ignore_index=True)
    gap = np.where(data.framing == "generative", 50, -50)
    data["rating"] = gap + np.random.default_rng(0).normal(3 * (data.a - data.c))
    data = data.assign(right=data.a - data.c + gap, wrong=data.c - data.a - gap)
    found = nlj.ratings(data, theories=["right", "wrong"], direction="framing", prevention="negative", priors=[])
    right, wrong = (found.scores.query("theory == @name") for name in ("right", "wrong"))
    assert (right.held_out_r > 0.95).all()
    assert (wrong[["r", "upper", "held_out_r"]] < -0.9).all(axis=None)
    assert wrong.rmse.iloc[0] == pytest.approx(data.rating[:25].std(ddof=0))
    assert found.best.theory[0] != "wrong"


def test_a_column_gives_each_row_its_sign_of_prevention(shared, caplog):
    data = pd.read_csv(shared / "data/human/buehner_cheng_clifford_2003.csv")
    options = {"direction": "framing", "priors": []}
    wrong = nlj.ratings(data, prevention="negative", **options).scores.query("direction == 'preventive'")
    assert (wrong[["r", "held_out_r"]] < -0.75).all(axis=None)
    assert "--prevention negative" in caplog.text
    data["coded"] = np.where(data.experiment == 1, "positive", "negative")
    mixed = nlj.ratings(data, prevention="coded", **options).scores.query("direction != 'all'")
    data.loc[data.framing == "preventive", "rating"] *= -1
    pd.testing.assert_frame_equal(mixed, nlj.ratings(data, prevention="negative", **options).scores.loc[mixed.index])


def test_individuals_make_the_conditions_of_their_means():
    data = people(12)
    data = pd.concat([data, data.query("participant == 0")])  # who then still counts once
    means = data.drop_duplicates().groupby(list("abcd")).rating.agg(["mean", "std"]).reset_index()
    found = nlj.ratings(data.rename(columns={"participant": "who"}), participant="who", priors=[])
    expected = nlj.ratings(means, rating="mean", priors=[]).scores
    same = ["conditions", "gamma", "r", "rmse", "held_out_r", "held_out_rmse"]
    pd.testing.assert_frame_equal(found.scores[same], expected[same])
    assert (found.scores.lower < expected.lower).all()
    own = found.predictions.query("theory == 'power'")
    assert own[["rating", "sd"]].to_numpy() == pytest.approx(means[["mean", "std"]].to_numpy())
    assert set(own.n) == {12}


def test_a_held_out_condition_is_predicted_by_a_fit_to_the_others():
    rng = np.random.default_rng(1)
    x = np.linspace(0.1, 1, 9)
    y = rng.normal(80 * x**0.6, 4)
    found = nlj.ratings({"mine": x, "rating": y}, theories="mine")
    for left_out, held_out in enumerate(found.predictions.held_out):
        xs, ys = np.delete(x, left_out), np.delete(y, left_out)
        gamma = minimize_scalar(lambda g, xs=xs, ys=ys: -np.corrcoef(xs**g, ys)[0, 1], bounds=(0.05, 5)).x
        assert held_out == pytest.approx(np.polyval(np.polyfit(xs**gamma, ys, 1), x[left_out] ** gamma), abs=0.05)
    assert found.scores.raw_r[0] == pytest.approx(np.corrcoef(x, y)[0, 1])


def test_each_person_has_a_best_theory_whatever_the_others_did(run):
    data = people(6, noise=2)
    odd = [data.query("participant == 0").assign(participant=6)[:3], data[:15].assign(participant=7, rating=50)]
    pd.concat([data, *odd]).to_csv("people.csv", index=False)
    options = ["ratings", "people.csv", "--theory", "rate", "--prior", "uniform", "--json"]
    status, out, err = run(*options, "--show", "best")
    best = {record["participant"]: record["theory"] for record in json.loads(out)}
    assert (status, best) == (0, dict(enumerate(["delta_p", "rate"] * 3 + [None, None])))
    assert "participant 6" in err
    together = pd.DataFrame(json.loads(run(*options, "--by", "participant")[1])).query("participant == 3")
    alone = nlj.ratings(data.query("participant == 3"), theories="rate", priors="uniform").scores
    fields = ["r", "lower", "upper", "held_out_rmse"]
    assert together[fields].to_numpy() == pytest.approx(alone[fields].to_numpy())
    assert len(json.loads(run(*options, "--show", "predictions")[1])) == 6 * 15


def test_a_fitted_prior_has_not_seen_the_condition_that_it_predicts():
    data = people(1).sort_index().reset_index(drop=True)
    first, second = (
        nlj.ratings(x, priors=[], fit_prior="logical").predictions.query("theory == 'support'").held_out.to_numpy()
        for x in (data, data.assign(rating=data.rating + 60 * (data.index == 0)))
    )
    assert first[0] == pytest.approx(second[0], abs=1e-3)
    assert first[1:] != pytest.approx(second[1:], abs=1)


def test_naming_the_fitted_prior_gives_its_scores():
    data = people(1)
    fitted = nlj.ratings(data, priors=[], fit_prior="logical").scores.query("theory == 'strength'").iloc[0]
    named = nlj.ratings(data, priors=[fitted.prior.removeprefix("fitted "), "logical(0)", "logical(0.99)"]).scores
    same, *others = named.query("theory == 'strength'").r
    assert fitted.r == pytest.approx(same, abs=1e-9)
    assert fitted.r > max(others) - 1e-6


def test_intervals_cover_the_true_correlations_and_their_difference():
    assert coverage(Design(conditions=15, people=30, misfit=5, taste=40), 300) == pytest.approx([0.95] * 3, abs=0.03)


def test_morris_theories_have_their_published_correlations(shared):
    found = nlj.ratings(
        shared / "data/human/morris_2019.csv", theories=["icard", "spellman", "delta_p"], by="structure"
    )
    assert found.scores.raw_r.tolist() == pytest.approx([0.734, 0.728, 0.621, 0.640, -0.229, 0.225], abs=5e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theories": "rat"}, "no column 'rat'"),
        ({"direction": "preventive", "prevention": "rate"}, "is not a sign of prevention"),
        ({"direction": "preventive", "prevention": "minus"}, "negative, positive or a column"),
        ({"sd": "rate"}, "rows of means"),
        ({"by": ["a", "c"]}, "fewer in every group"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.ratings(people(2), priors=[], **options)
