import json

import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.papers.mayrhofer import predictions


@pytest.fixture(scope="module")
def model():
    return predictions(nlj.Background())[0]


def test_block_design():
    ratings = nlj.simulate_ratings(np.full((2, 3, 3), 0.5), participants=12)
    assert (ratings.groupby(["participant", "cause"])[["same", "other"]].nunique() == 3).all(axis=None)
    assert ratings.groupby([(ratings.participant - 1) // 3, "cause", "same", "other"]).size().eq(1).all()
    assert ratings.rating.between(0, 10).all()


def test_additive_ratings_give_their_own_effects_and_ratio():
    _, same, other = np.indices((2, 3, 3))
    ratings = nlj.simulate_ratings(0.3 * same + 0.1 * other, noise=0, bias=0)
    effects = nlj.main_effects(ratings.iloc[1:]).query("cause == 0")
    assert effects.rating.tolist() == pytest.approx([1, 4, 7, 3, 4, 5])
    result = nlj.variance_ratio_test(ratings, samples=999)
    assert (result.ratio, result.p_value) == pytest.approx((9, 0.001))


def rejections(probabilities, runs, **options):
    tests = (
        nlj.variance_ratio_test(nlj.simulate_ratings(probabilities, seed=i, **options), samples=199, seed=i)
        for i in range(runs)
    )
    return np.mean([test.p_value <= 0.05 for test in tests])


def test_size_and_power(model):
    assert 0.02 < rejections((model + model.swapaxes(1, 2)) / 2, 400) < 0.08
    assert rejections(model, 50, noise=1) > 0.8


def test_confounded_factors_are_refused():
    ratings = nlj.simulate_ratings(np.full((2, 3, 3), 0.5)).assign(other=lambda rows: rows.same)
    with pytest.raises(nlj.InputError, match="confounded"):
        nlj.variance_ratio_test(ratings)


def judgments(model):
    rows = [{"query": "e1", "c": c, "e1": None, "e2": e} for c in (0, 1, None) for e in (0, 1, None)]
    rows += [{"query": "c", "c": None, "e1": a, "e2": b} for a, b in ((0, 0), (0, 1), (1, 1))]
    found = model.infer([row["c"] for row in rows], [[row["e1"], row["e2"]] for row in rows])
    table = pd.DataFrame(rows).assign(rating=100 * np.r_[found.probability[:9, 0], found.cause[9:]])
    return pd.concat([table.assign(participant=i, rating=table.rating + offset) for i, offset in enumerate((-3, 3))])


def test_fit_recovers_the_hyperparameters_behind_the_ratings(run):
    data = judgments(nlj.Background(base_rate=0.3, cause_strength="beta(1.5,0.5)", alpha=0.4, cause_rate=0.6))
    data.to_csv("judgments.csv", index=False)
    start = "--set=base_rate=0.1", "--set=cause-strength=beta(1.5,0.5)"
    options = "--cause=c", "--effects=e1,e2", "--free=base_rate,alpha,cause-rate", "--folds=2", "--json"
    (fit,) = json.loads(run("fit-background", "judgments.csv", *start, *options)[1])
    assert (fit["base_rate"], fit["alpha"], fit["cause_rate"]) == pytest.approx((0.3, 0.4, 0.6), abs=2e-3)
    assert fit["error"] == pytest.approx(3, abs=1e-3)
    assert 4 < fit["held_out_error"] < 6


def test_generative_cause_explains_people_better_than_the_bayes_net(shared):
    def fit(model):
        path = shared / "data/human/rehder_waldmann_2017_common_cause.csv"
        return nlj.fit_background(model, path, cause="c", effects=["e1", "e2"])

    plain = fit(nlj.Background(shared=True, base_rate=0.25, cause_strength=0.8, preventer_rate=0, preventer_strength=0))
    hidden = fit(nlj.Background(shared=True, generative=True))
    assert hidden.held_out_mean_error < plain.held_out_mean_error - 1
    assert f"<td>{hidden.background.generative_rate}</td>" in hidden._repr_html_()
    np.testing.assert_allclose(judgments(hidden.background).rating.max() - 3, hidden.queries.predicted.max(), atol=0.01)
