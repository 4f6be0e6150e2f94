"""Choices, theories' shares, blickets, and rival models of judgments."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.optimize import curve_fit, minimize
from scipy.special import softmax
from scipy.stats import binom
from simulated_raters import alien_judgments, collider_answers

import nlj
from nlj.analysis.shares import shares_of
from nlj.model.lowering import layout_of

EXAMPLES = Path(__file__).parents[1] / "examples"
KNOWN = {"nodes": ["A", "B"], "background": 0.1, "link": 0.8}
GRAPHS = {"none": "A ~ 1{.1}; B ~ 1{.1}", "A>B": "A ~ 1{.1}; B ~ 1{.1} + A{.8}", "B>A": "A ~ 1{.1} + B{.8}; B ~ 1{.1}"}
CHOICES = pd.read_csv(EXAMPLES / "choices.csv", keep_default_na=False, na_values="")


def best_softmax(values, chosen, last):
    def loss(x):
        p = softmax(x[0] * np.array(values), axis=1)[np.arange(len(chosen)), chosen]
        return -np.log(np.where(np.array(last) < 0, p, x[1] * np.equal(last, chosen) + (1 - x[1]) * p)).sum()

    return minimize(loss, [2, 0.2], bounds=[(0, 200), (0, 0.999)], tol=1e-13)


def test_choices_agree_with_a_loop_over_trials():
    data, seen = CHOICES.query("participant == 2"), {"intervention": [], "judgment": []}
    for _, problem in data.groupby("problem"):
        logs = np.cumsum(
            [nlj.network(text).log_prob(problem[["A", "B", "do_A", "do_B"]]) for text in GRAPHS.values()], 1
        )
        beliefs, last = np.vstack([np.full(3, 1 / 3), softmax(logs.T, axis=1)]), -1
        for trial, row in enumerate(problem.fillna(-1).itertuples()):
            options = nlj.design(list(GRAPHS.values()), model_prior=beliefs[trial], most=2).fillna(-1)
            seen["intervention"].append(
                (options.information, np.argmax((options.do_A == row.do_A) & (options.do_B == row.do_B)), -1)
            )
            seen["judgment"].append((beliefs[trial + 1], chosen := list(GRAPHS).index(row.judged), last))
            last = chosen
    found = nlj.graphs(CHOICES, by=["participant", "problem"], **KNOWN).choices("judged", "participant")
    found = found.query("participant == 2").set_index("model")
    for choice, model in (("intervention", "information"), ("judgment", "posterior+stay")):
        best = best_softmax(*zip(*seen[choice], strict=True))
        assert found.log_likelihood[model] == pytest.approx(-best.fun, abs=1e-6)
        assert found.beta[model] == pytest.approx(best.x[0], rel=1e-3)
    assert found.groupby("choice").probability.sum().tolist() == pytest.approx([1, 1])


def test_choices_do_not_depend_on_spelling_or_on_the_order_of_problems():
    def scores(data):
        return nlj.graphs(data, by=["participant", "problem"], **KNOWN).choices("judged").log_likelihood

    retyped = CHOICES.assign(judged=CHOICES.judged.str.lower().str.replace(">", " -> ").replace("none", "None"))
    np.testing.assert_allclose(scores(retyped.sort_values("trial", kind="stable")), scores(CHOICES))
    for text, message in {"A>B B>A": "cycle", "A>C": "names 'C'", "maybe": "no graph"}.items():
        with pytest.raises(nlj.InputError, match=message):
            scores(CHOICES.assign(judged=text))


def test_accuracy_is_drawn_beside_the_true_graphs_probability():
    result = nlj.graphs(CHOICES, by=["participant", "problem"], by_trial=True, **KNOWN)
    truth = result.graphs.merge(CHOICES.rename(columns={"trial": "trials", "true": "graph"}))
    ideal, people = nlj.plot(result.accuracy("true", "judged")).axes[0].lines
    np.testing.assert_allclose(ideal.get_ydata(), truth.groupby("trials").probability.mean())
    np.testing.assert_allclose(people.get_ydata(), CHOICES.true.eq(CHOICES.judged).groupby(CHOICES.trial).mean())


def test_learning_curves_follow_each_problems_own_best_graph():
    result = nlj.graphs(CHOICES, by=["participant", "problem"], by_trial=True, **KNOWN)
    best = result.graphs.query("trials == 4").groupby(["participant", "problem"]).probability.max()
    assert nlj.plot(result).axes[0].lines[0].get_ydata()[-1] == pytest.approx(best.mean())


def test_design_takes_graphs_as_they_are_printed():
    written = nlj.design(["A ~ 1; B ~ 1 + A", "A ~ 1; B ~ 1"])
    pd.testing.assert_frame_equal(nlj.design(["A>B", "none"]), written)


@pytest.mark.parametrize("people", [5, 60])
def test_shares_agree_with_an_integral_over_the_share(people):
    likelihood = np.exp(np.random.default_rng(people).normal([0.7, 0], 1, (people, 2)))
    likelihood /= likelihood.mean(1, keepdims=True)
    total, moment = (quad(lambda r, k=k: r**k * (likelihood @ [r, 1 - r]).prod(), 0, 1)[0] for k in (0, 1))
    found = shares_of(np.log(likelihood))
    assert found.share[0] == pytest.approx(moment / total, abs=0.015)
    assert found.probability_differ == pytest.approx(total / (total + likelihood.prod(0).mean()), abs=0.02)


@pytest.mark.parametrize("followers", [30, 15])
def test_ratings_say_whether_people_differ(followers):
    rng = np.random.default_rng(0)
    theories = pd.DataFrame(rng.random((12, 2)), columns=["one", "other"])
    people = [
        theories.assign(participant=i, rating=theories.iloc[:, int(i >= followers)] + rng.normal(0, 0.2, 12))
        for i in range(30)
    ]
    result = nlj.ratings(pd.concat(people), theories=["one", "other"])
    assert result.shares.people_differ[0] == (followers < 30)
    assert result.shares.share[0] == pytest.approx(followers / 30, abs=0.08)
    assert result.people.probability.sum() == pytest.approx(30)
    assert result.ranking.r.tolist() == sorted(result.scores.r, reverse=True)


def test_people_under_another_name_are_not_taken_for_conditions():
    data = pd.DataFrame({"subject": np.arange(3).repeat(5), "item": np.tile(range(5), 3), "mine": range(15)})
    options = {"data": data.assign(rating=data.mine**2), "theories": "mine", "condition": "item"}
    with pytest.raises(nlj.InputError, match="--participant"):
        nlj.ratings(**options)
    assert nlj.ratings(**options, participant="subject").scores.conditions.tolist() == [5]
    assert nlj.ratings(**options, by="subject").scores.conditions.tolist() == [5] * 3


@pytest.mark.parametrize(("least", "size"), [(1, 3), (2, 3), (3, 3), (2, 5), (3, 6), (4, 5)])
def test_at_least_is_the_tail_of_a_sum_of_coins(least, size, tmp_path):
    weights, names = np.random.default_rng(size).random(size).round(3), list("ABCDFG"[:size])
    states = pd.DataFrame(product([0, 1], repeat=size), columns=names)
    tails = [
        np.poly(1 - 1 / weights[on])[::-1][least:].sum() * weights[on].prod()
        for on in states.to_numpy() > 0
        if on.any()
    ]
    terms = ", ".join(f"{name}{{{weight}}}" for name, weight in zip(names, weights, strict=True))
    formula = f"e ~ atleast({least}, {terms})"
    nlj.save(nlj.network(formula), tmp_path / "saved.nlj")
    for model in (formula, tmp_path / "saved.nlj"):
        np.testing.assert_allclose(nlj.predict(nlj.network(model), states).probability, [0, *tails], atol=1e-12)
    asked = nlj.network("; ".join([formula, *(f"{name} ~ 1{{1}}" for name in names)])).query()
    assert asked["e"] == pytest.approx(tails[-1])


def test_at_least_keeps_a_count_and_not_a_set():
    names = [f"x{i}" for i in range(12)]
    model = nlj.circuit(f"y ~ atleast(6, {', '.join(names)})", np.full(12, 0.4))
    assert layout_of(model.structure).diagram.if_fires.shape == (12, 8)
    assert model(np.ones(12)) == pytest.approx(binom.sf(5, 12, 0.4))


def test_at_least_takes_any_expression_and_a_column_may_have_its_name():
    data = pd.DataFrame(product([0, 1], repeat=4), columns=["A", "B", "C", "atleast"])
    found = nlj.predict(nlj.network("e ~ atleast(2, A{1} - B{1}, !C{1}, atleast{1})"), data).probability
    assert found.tolist() == ((data.A > data.B) + (1 - data.C) + data.atleast >= 2).tolist()
    for terms, message in {"3, A, B": "never on", "0, A": "whole number", "2, A +- B, C": r"\+-", "2": "comma"}.items():
        with pytest.raises(nlj.InputError, match=message):
            nlj.circuit(f"atleast({terms})")
    with pytest.raises(nlj.TooLargeError):
        nlj.circuit("atleast(2, A, B, " * 40 + "C" + ")" * 40)


@pytest.mark.parametrize("rate", [0, 0.3, 1])
def test_blickets_have_their_base_rate(rate):
    data = pd.read_csv(EXAMPLES / "blickets.csv")
    worlds = np.array(list(product([0, 1], repeat=3)))
    chance = np.where(worlds @ data[["A", "B", "C"]].to_numpy().T >= 2, 1, 0.1)
    joint = np.where(worlds, rate, 1 - rate).prod(1) * np.where(data.e.to_numpy()[None], chance, 1 - chance).prod(1)
    model = "e ~ 1{0.1} + atleast(2, .)", data
    assert np.exp(nlj.evidence(*model, prior=f"logical(1,{rate})").log_evidence) == pytest.approx(joint.sum())
    if joint.sum():
        found = nlj.posterior(*model, prior=f"logical(1,{rate})").mean[["A", "B", "C"]]
        np.testing.assert_allclose(found, joint @ worlds / joint.sum(), atol=1e-6)


QUESTIONS = (
    pd.read_csv(EXAMPLES / "judgments.csv")
    .query("participant == 1")
    .rename(columns={"a": "c1", "b": "c2"})
    .replace("a", "c1")
)
SMALL, LARGE = "c1, c2 ~ 1{rate}; e ~ 1{leak} + c1{w} + c2{w}", "c1 ~ 1; c2 ~ 1; e ~ 1 + c1 + c2"


def test_rival_networks_have_intervals_and_the_larger_does_not_win_on_fit_alone():
    answers, rng = collider_answers(QUESTIONS), np.random.default_rng(0)
    asked = pd.concat([QUESTIONS] * 3)
    ratings = np.tile(answers([0.5, 0.3, 0.5]), 3)[None] + rng.normal(0, 3, (12, len(asked)))
    data = pd.concat([asked.assign(participant=i, rating=own) for i, own in enumerate(ratings)])
    result = nlj.fit_judgments([SMALL, LARGE], data, by="participant")
    assert result.shares.share[0] > 0.8
    assert (result.scores.held_out == "question").all()
    assert (result.scores.held_out_rmse > result.scores.rmse).all()
    first = result.scores.iloc[0]
    point, covariance = curve_fit(lambda _, *x: np.tile(answers(x), 3), ratings[0], ratings[0], [0.5, 0.3, 0.5])
    assert first.upper_w == pytest.approx(point[2] + 2.04 * covariance[2, 2] ** 0.5, abs=1e-3)
    count = len(asked)
    assert first.bic == pytest.approx(count * (np.log(2 * np.pi * first.rmse**2) + 1) + 4 * np.log(count))
    assert len(nlj.plot(result).axes[0].patches) == 24
    assert isinstance(nlj.fit_judgments(SMALL.split(";"), QUESTIONS), nlj.JudgmentFit)


def test_a_short_scale_must_be_named():
    data = QUESTIONS.assign(rating=QUESTIONS.rating / 10)
    with pytest.raises(nlj.InputError, match="--scale"):
        nlj.fit_judgments(SMALL, data)
    np.testing.assert_allclose(
        nlj.fit_judgments(SMALL, data, scale=10).weights, nlj.fit_judgments(SMALL, QUESTIONS).weights, atol=1e-5
    )


@pytest.mark.parametrize(("name", "value"), [("categories", 0.3), ("features", 0.2)])
def test_the_background_is_fitted_with_its_effects_categories(name, value):
    colours = ["green", "yellow", "green", "green"]
    objects, free = (
        ({name: colours}, "preventer_rate") if name == "categories" else ({name: {"colour": colours}}, "concentration")
    )
    fixed = {"cause_strength": 0.9, "preventer_strength": 0.8, "preventer_rate": 0.5}
    data, effects = alien_judgments(nlj.Background(**fixed | {free: value}), objects, people=2, noise=0)
    found = nlj.fit_background(nlj.Background(**fixed), data, cause="c", effects=effects, free=free, folds=2, **objects)
    assert getattr(found.background, free) == pytest.approx(value, abs=5e-3)
    assert found.held_out_error < 0.02
