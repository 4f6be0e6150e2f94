import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares
from simulated_raters import collider_answers, morris_effect_sizes

import nlj
from nlj.judgments import networks

EXAMPLE = Path(__file__).parents[1] / "examples/judgments.csv"
COLLIDER = "c1, c2 ~ 1{rate}; e ~ 1 + c1{w} + c2{w}"
QUESTIONS = pd.read_csv(EXAMPLE).query("participant == 1").rename(columns={"a": "c1", "b": "c2"}).replace("a", "c1")
ANSWERS = collider_answers(QUESTIONS)


def people(ratings):
    return pd.concat([QUESTIONS.assign(participant=i, rating=own) for i, own in enumerate(ratings)])


def least(rating):
    starts = np.random.default_rng(0).uniform(0.05, 0.95, (4, 3))
    fits = [least_squares(lambda w: ANSWERS(w) - rating, start, bounds=(1e-9, 1 - 1e-9)) for start in starts]
    return min(fits, key=lambda fit: fit.cost)


def test_each_person_gets_back_their_weights():
    weights = [[0.3, 0.1, 0.8], [0.6, 0, 0.5], [0.5, 0.25, 0.95]]
    data = people(map(ANSWERS, np.array(weights))).sample(frac=1, random_state=0)
    fit = nlj.fit_judgments(COLLIDER, data, by="participant")
    assert fit.weights.sort_index().to_numpy() == pytest.approx(np.array(weights), abs=1e-5)
    assert fit.identified.all(axis=None)
    assert fit.predictions == pytest.approx(data.rating.to_numpy(), abs=1e-3)
    assert fit.network[0].query({"c1": 1, "c2": 0})["e"] == pytest.approx(1 - 0.9 * 0.2)


def test_ratings_that_follow_no_network_still_get_the_least_error():
    ratings = np.random.default_rng(0).uniform(0, 100, (12, len(QUESTIONS)))
    ratings[0], ratings[1] = 0, 100
    fit = nlj.fit_judgments(COLLIDER, people(ratings), by="participant")
    expected = [np.sqrt(2 * least(own).cost / len(own)) for own in ratings]
    assert (fit.scores.rmse <= np.array(expected) + 1e-5).all()
    assert len(nlj.plot(fit).axes[0].patches) == len(QUESTIONS)
    assert len(nlj.plot(fit, "weights").axes[0].lines[0].get_xdata()) == 12 * 3


def test_a_held_out_person_is_predicted_by_the_others_of_their_group():
    rng = np.random.default_rng(1)
    ratings = rng.normal(ANSWERS([0.5, 0.2, 0.7]), 8, (6, len(QUESTIONS))).clip(0, 100)
    data = people(ratings / 10).assign(group=lambda rows: np.array([*"aaabbc"])[rows.participant])
    fit = nlj.fit_judgments(COLLIDER, data, by="group", scale=10)
    held_out = 10 * fit.rows.held_out.to_numpy().reshape(ratings.shape)
    assert held_out[0] == pytest.approx(ANSWERS(least(ratings[1:3].mean(0)).x), abs=0.01)
    assert held_out[4] == pytest.approx(ANSWERS(least(ratings[3]).x), abs=0.01)
    assert fit.scores.held_out.tolist() == ["participant", "participant", "question"]
    assert fit.scores.held_out_rmse[2] > fit.scores.rmse[2]
    assert 10 * fit.scores.held_out_rmse[1] == pytest.approx(np.sqrt(((held_out - ratings)[3:5] ** 2).mean()))


def test_weights_that_the_questions_leave_open_give_no_answers():
    # h is seen only through the product of its rate and its strength; setting c tells nothing of c's own rate.
    data = {"query": "e", "do_c": [0, 1, 1], "e": "?", "rating": [20, 60, None]}
    fit = nlj.fit_judgments("h ~ 1; c ~ 1; e ~ h + c{w}", data, hidden="h", missing="drop")
    assert fit.identified.to_dict() == {"h ~ 1": False, "c ~ 1": False, "e ~ h": False, "w": True}
    assert fit.scores.weight_w[0] == pytest.approx(0.5)
    assert fit.predictions == pytest.approx([20, 60, np.nan], nan_ok=True)
    assert fit.rows.question.tolist() == ["P(e | do(not c))", "P(e | do(c))"]
    assert fit.network.query(do={"c": 1}).to_dict() == pytest.approx({"h": np.nan, "c": 1, "e": 0.6}, nan_ok=True)


def test_listing_states_agrees_with_the_junction_tree(monkeypatch):
    model = "h ~ 1; a ~ 1{r} - h + x; b ~ a{r} + h:a[0]; e ~ 1{0.1} + (a + b{1} - h)"
    data = {
        "query": ["e", "a", "b", "h", "e", "h"],
        "x": [0, 1, 1, 0, None, None],
        "a": [None, None, 0, None, None, None],
        "do_a": [None, None, None, None, 1, None],
        "b": [1, None, None, 0, None, None],
        "e": [None, 1, 0, 1, None, None],
        "rating": [80, 70, 10, 30, 60, 45],
    }
    models = []

    def keep(model, *arguments):
        models.append(model)
        return fit_probabilities(model, *arguments)

    fit_probabilities = networks.fit_probabilities
    monkeypatch.setattr(networks, "fit_probabilities", keep)
    listed = nlj.fit_judgments(model, data)
    monkeypatch.setattr(networks, "can_list", lambda *_: False)
    assert nlj.fit_judgments(model, data).predictions == pytest.approx(listed.predictions, abs=1e-3)
    points = np.random.default_rng(0).beta(0.3, 0.3, (len(listed.weights), 50)).clip(1e-6, 1 - 1e-6)
    with jax.enable_x64(True):
        for ours, theirs in zip(*(each(points) for each in models), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


def test_a_network_with_no_free_weight_is_scored_as_it_stands(run):
    model = "a, b ~ 1{0.5}; e ~ 1{0.2} + a{0.7} + b{0.7}"
    status, out, _ = run("ratings", EXAMPLE, "--network", model, "--show", "predictions", "--json")
    predicted = [record["predicted"] for record in json.loads(out)]
    assert (status, predicted[: len(QUESTIONS)]) == (0, pytest.approx(ANSWERS([0.5, 0.2, 0.7])))
    for options in (["--network", model, "--theory", "a"], ["--scale", "1"], ["--network", model, "--show", "best"]):
        status, _, err = run("ratings", EXAMPLE, *options)
        assert (status, "--network" in err) == (2, True)


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (COLLIDER, {"query": "c3"}, "none of the variables"),
        (COLLIDER, {"query": "e"}, "its own column gives its state"),
        (COLLIDER, {"rating": 120}, "not from 0 to 100"),
        (COLLIDER, {"rating": 0.5}, "--scale 1"),
        (COLLIDER.replace("c2", "c_2"), {}, "no column 'c_2'.*--hidden"),
        ("c2 ~ 1; e ~ 1 + c1 + c2", {}, "needs a formula"),
        ("c1 ~ 1; e ~ 1 + c1 + c2", {}, r"row \d+: c2 is unknown"),
        ("c1, c2 ~ 1; e ~ c1 + c2{1}", {}, r"row \d+: the evidence is impossible"),
    ],
)
def test_bad_judgments_are_refused_by_their_cause(model, changes, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.fit_judgments(model, QUESTIONS.assign(**changes))


def test_rehder_and_waldmanns_people_are_fitted_as_closely_as_published(shared, compiles):
    data = pd.read_csv(shared / "data/human/rehder_waldmann_2017_collider_fits.csv")
    fit = nlj.fit_judgments(COLLIDER, data, by="participant")
    published = ((100 * data.y_hat_pre - data.rating) ** 2).groupby(data.participant).mean() ** 0.5
    assert (fit.scores.rmse.to_numpy() <= published + 5e-5).all()  # the published values have six digits
    compiles.clear()
    assert nlj.fit_judgments(COLLIDER, data).scores.held_out_rmse[0] == pytest.approx(18.3, abs=0.2)
    assert not compiles


def test_effect_size_follows_morris_as_published(shared):
    data = pd.read_csv(shared / "data/human/morris_2019.csv")
    data = data.assign(size=morris_effect_sizes(data))
    scores = nlj.ratings(data, theories="size", by="structure", missing="drop").scores
    assert scores.conditions.tolist() == [99, 81]  # in the others the outcome is certain
    assert scores.raw_r.tolist() == pytest.approx([0.859, 0.211], abs=5e-4)


def test_a_fixed_weight_is_taken_as_it_was_changed():
    net = nlj.network("e ~ 1{0.1} + c").with_weights({"e ~ 1": 0.5})
    found = nlj.fit_judgments(net, {"query": ["e"], "c": [1], "rating": [75]})
    assert found.weights["e ~ c"] == pytest.approx(0.5, abs=1e-5)


def random_ratings(seed, variables):
    rng, size = np.random.default_rng(seed), len(variables)
    asked = rng.integers(size, size=rng.integers(3, 13))
    given = rng.choice([0, 1, np.nan], (len(asked), size))
    given[np.arange(len(asked)), asked] = np.nan
    frame = pd.DataFrame(given, columns=list(variables))
    return frame.assign(query=frame.columns[asked], rating=rng.integers(0, 101, len(asked)))


def test_a_weight_that_can_move_off_its_face_is_not_identified():
    formula, data = "A, B ~ 1; C ~ 1 + A + B", random_ratings(212, "ABC")
    fit = nlj.fit_judgments(formula, data)
    moved = nlj.fit_judgments(formula.replace("+ B", "+ B{0.05}"), data)
    assert moved.scores.rmse[0] == pytest.approx(fit.scores.rmse[0], abs=1e-7)
    assert not fit.identified["C ~ B"]


def test_starts_that_disagree_get_more_rounds():
    fit = nlj.fit_judgments("A, B ~ 1; C ~ 1 + A + B; D ~ 1 + C", random_ratings(288, "ABCD"))
    assert fit.scores.rmse[0] < 12.34  # the first starts end at 12.62


def test_a_least_error_that_is_only_a_limit_is_settled():
    assert nlj.fit_judgments("A, B ~ 1; C ~ 1 + A + B", random_ratings(134, "ABC")).weights["C ~ 1"] < 1e-6
