import json
import logging
import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
import random_circuits
from sklearn import datasets
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import nlj


def patients(rows=1500, seed=0):
    """A raw table, and its true probabilities."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": np.where(rng.random(rows) < 0.15, np.nan, rng.integers(18, 90, rows)),
            "smokes": rng.choice(["Yes", "No", "Gave up"], rows),
            "insured": rng.choice(["yes", "no", None], rows),
            "income": rng.lognormal(size=rows),
        }
    )
    causes = [(data.age > 61) & (data.smokes == "Yes"), data.age.isna(), data.insured == "no"]
    p = 1 - 0.97 * np.prod([np.where(on, q, 1) for on, q in zip(causes, (0.05, 0.4, 0.6), strict=True)], axis=0)
    return data.assign(y=1 * (rng.random(rows) < p)), p


@pytest.mark.parametrize("seed", range(2))
def test_finds_a_planted_circuit(seed):
    truth, data = random_circuits.draw(seed, causes=15, gates=4, rows=8000)
    assert random_circuits.recovered(truth, data, nlj.learn(data))


@pytest.mark.parametrize("rows", [1, 12, 3000])
def test_noise_gives_the_background_alone(rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 2, (rows, 12))).rename(columns={11: "y"})
    assert nlj.learn(data.assign(a=rng.normal(size=rows), b=rng.random(rows))).formula == "y ~ 1"
    assert nlj.learn(data).formula == "y ~ 1"


def test_thin_evidence_never_predicts_0_or_1():
    learned = nlj.learn({"A": [0] * 8 + [1] * 8, "y": [0] * 8 + [1] * 8})
    low, high = learned.predict({"A": [0, 1]})
    assert 0.01 < low < 0.1 < 0.9 < high < 0.99


def test_levels_counts_and_the_command_line(run):
    rows = pd.DataFrame(
        product(["red", "green", "blue", "grey"], [1, 2, 3], ["a", "b"]), columns=["hair colour", "dose", "arm"]
    )
    sick = (rows["hair colour"] != "red") & (rows.dose == 2)
    rows.assign(k=np.where(sick, 27, 3), n=30).to_csv("data.csv", index=False)
    status, out, _ = run("learn", "data.csv", "--effect", "k/n", "--categorical", "dose", "--json", "--save", "m.json")
    assert (status, [row["term"] for row in json.loads(out)]) == (0, ["1", "`hair colour`[!red]:dose[2]"])
    assert nlj.predict(nlj.load("m.json"), rows).probability.tolist() == pytest.approx(
        np.where(sick, 0.9, 0.1), abs=0.01
    )


@pytest.mark.parametrize("name", ["tictactoe", "monks1", "mushroom"])
def test_public_rules_are_learned_exactly(shared, name):
    train, test = (pd.read_csv(shared / f"data/real/{name}_{part}.csv") for part in ("train", "test"))
    learned = nlj.learn(train, train.columns[-1])
    assert ((learned.predict(test) > 0.5) == test.iloc[:, -1]).all()
    assert len(learned.weights) <= 12
    if name == "tictactoe":
        board = np.array([[f"x_{row}{column}" for column in "lmr"] for row in "tmb"])
        lines = [*board, *board.T, board.diagonal(), board[::-1].diagonal(), ["1"]]
        assert {frozenset(term.split(":")) for term in learned.circuit.terms} == set(map(frozenset, lines))


@parametrize_with_checks([nlj.NoisyLogicalClassifier(max_gates=3)])
def test_scikit_learns_checks(estimator, check, briefly):
    check(estimator)


def test_many_weak_causes_in_few_rows_beat_a_few_rules():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(20)]
    truth, x = nlj.circuit("1 + .", [0.02] + [0.15] * 20, names), rng.random((200, 20)) < rng.random((200, 1)) / 2
    data = pd.DataFrame(x, columns=names).assign(y=rng.random(200) < truth(x))
    learned = nlj.learn(data)
    assert learned.circuit.terms == truth.terms
    assert np.abs(learned.predict(data) - truth(x)).mean() < 0.1


def test_a_raw_table_from_file_to_prediction(run):
    data, truth = patients()
    data.assign(do_age=data.y).to_csv("data.csv", index=False)
    status, out, _ = run("learn", "data.csv", "--json", "--save", "m.json")
    assert status == 0
    assert {row["term"] for row in json.loads(out)} == {"1", "age[>61]:smokes[Yes]", "age[NA]", "insured[0]"}
    predicted = [row["probability"] for row in json.loads(run("predict", "m.json", "data.csv", "--json")[1])]
    assert predicted == pytest.approx(truth, abs=0.06)
    assert "'18'" not in str(nlj.load("m.json").structure.inputs)  # the data's numbers are not saved as levels


def test_a_column_of_mostly_zeros_has_many_thresholds():
    rng = np.random.default_rng(0)
    gain = np.where(rng.random(4000) < 0.92, 0, rng.integers(1, 100, 4000))
    learned = nlj.learn({"gain": gain, "y": (gain > 40) & (gain <= 70)})
    assert learned.predict({"gain": [0, 40, 41, 70, 71]}).round().tolist() == [0, 0, 1, 1, 0]


def test_new_values_meet_no_old_ones(caplog, briefly):
    rows = pd.DataFrame(list(product(["red", "green", "blue"], [0, 1])), columns=["colour", "washed"])
    learned = nlj.learn(rows.assign(k=[900, 100, 100, 100, 100, 100], n=1000), "k/n")
    assert learned.formula == "k/n ~ 1 + colour[red]:washed[0]"
    new = pd.DataFrame({"colour": ["pink", "red", None, "red", "red"], "washed": ["no", None, None, "partly", "no"]})
    with caplog.at_level(logging.WARNING):
        assert learned.predict(new).round().tolist() == [0, 0, 0, 0, 1]
    assert [("'pink'" in note) + ("'partly'" in note) for note in caplog.messages] == [1, 1]


@pytest.mark.parametrize(("order", "columns"), [(2, 40), (3, 20), (4, 8)])
def test_parity(order, columns, briefly):
    x = np.random.default_rng(order).integers(0, 2, (1500, columns))
    data = pd.DataFrame(x).assign(y=x[:, -order:].sum(1) % 2)
    learned = nlj.learn(data[:600])
    assert np.abs(learned.predict(data[600:]) - data.y[600:]).max() < 0.1
    assert len(learned.weights) <= 2**order


def test_probabilities_hold_up_on_small_wide_data():
    x, y = datasets.make_classification(2120, 40, n_informative=12, n_clusters_per_class=1, flip_y=0.1, random_state=0)
    data = pd.DataFrame(x).assign(y=y)
    train, test = data[:120], data[120:]
    one, many = nlj.learn(train), nlj.learn(train, average=True)
    at_maximum = nlj.fit(one.formula, train, prior="beta(1.5,1.5)")
    losses = [log_loss(test.y, model.predict(test)) for model in (many, one, at_maximum)]
    assert losses == sorted(losses)
    assert losses[1] < np.log(2) - 0.05
    summary = one.summary()
    assert ((summary.lower < summary.weight) & (summary.weight < summary.upper)).all()
    assert one.aic == pytest.approx(2 * len(summary) - 2 * one.log_likelihood)
    drawn = np.concatenate([line.get_xdata() for line in nlj.plot(one).axes[0].lines])
    assert sorted(drawn) == sorted(summary.weight)
    assert one.log_likelihood == pytest.approx(-120 * log_loss(train.y, one.predict(train)))
    printed = nlj.circuit(one.formula, summary.weight.tolist())
    assert nlj.predict(printed, test).probability.to_numpy() == pytest.approx(one.predict(test))


def test_an_average_lists_its_rules_and_is_saved(run, briefly):
    data, truth = patients()
    data.to_csv("data.csv", index=False)
    status, out, _ = run("learn", "data.csv", "--average", "--json", "--save", "m.json")
    assert status == 0
    frequencies = {row["term"]: row["frequency"] for row in json.loads(out) if row["gate"] == "or"}
    assert frequencies["1"] == 1
    assert frequencies["age[>61]:smokes[Yes]"] > 0.5
    predicted = [row["probability"] for row in json.loads(run("predict", "m.json", "data.csv", "--json")[1])]
    assert predicted == pytest.approx(nlj.learn(data, average=True).predict(data))
    assert np.abs(predicted - truth).mean() < 0.03
    refused = "table m.json", "query m.json", "export m.json --out m.bif", "simulate m.json data.csv"
    for command in (*refused, "predict m.json data.csv --plot m.png"):
        status, _, error = run(*command.split())
        assert status == 2
        assert re.search("ensemble|average of many|made from a circuit", error, re.IGNORECASE)


def test_an_ensemble_pools_its_circuits_log_odds(tmp_path):
    members = [
        {"features": [0, 1, 2], "generative": [True, True, False], "weights": [0.1, 0.8, 0.5]},
        {"features": [0, 2], "generative": [True, True], "weights": [0.3, 0.6]},
    ]
    content = {"format": "nlj-ensemble", "version": 1, "effect": {"column": "y"}, "features": [[], [1], [1, -2]]}
    content |= {"causes": [{"column": "A"}, {"column": "B"}], "members": members}
    (tmp_path / "m.json").write_text(json.dumps(content))
    odds = np.sqrt([0.1 / 0.9 * 0.3 / 0.7, 0.41 / 0.59 * 0.72 / 0.28, 0.82 / 0.18 * 0.3 / 0.7])
    assert nlj.load(tmp_path / "m.json")([[0, 0], [1, 0], [1, 1]]) == pytest.approx(odds / (1 + odds))
    members[1]["features"] = [0, 3]
    (tmp_path / "m.json").write_text(json.dumps(content))
    with pytest.raises(nlj.InputError, match="is not a member"):
        nlj.load(tmp_path / "m.json")


def test_the_classifier_is_learn_on_the_same_raw_table(briefly):
    data, _ = patients(400)
    causes, counts = data.drop(columns="y"), np.arange(400) % 3
    causes.iloc[1] = None
    classifier = nlj.NoisyLogicalClassifier().fit(causes, np.where(data.y, "sick", "healthy"), sample_weight=counts)
    repeated = causes.assign(effect=data.y).loc[causes.index.repeat(counts)].sample(frac=1, random_state=0)
    learned = nlj.learn(repeated, "effect")
    assert classifier.formula_ == learned.formula != "effect ~ 1"
    assert classifier.rules_.equals(learned.summary()[["term", "gate", "weight"]])
    assert classifier.predict_proba(causes)[:, 1] == pytest.approx(learned.predict(causes))
    assert nlj.predict(classifier.circuit_, causes).probability.to_numpy() == pytest.approx(learned.predict(causes))
    array = causes[["age", "income"]].to_numpy()
    averaged = nlj.NoisyLogicalClassifier(average=True).fit(array, data.y)
    assert nlj.predict(averaged.circuit_, array).probability.tolist() == averaged.predict_proba(array)[:, 1].tolist()
