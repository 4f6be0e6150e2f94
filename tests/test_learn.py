import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import random_circuits
from sklearn.utils.estimator_checks import parametrize_with_checks

import nlj


@pytest.mark.parametrize("seed", range(2))
def test_finds_a_planted_circuit(seed):
    truth, data = random_circuits.draw(seed, causes=15, gates=4, rows=8000)
    assert random_circuits.recovered(truth, data, nlj.learn(data))


@pytest.mark.parametrize("rows", [1, 12, 3000])
def test_noise_gives_the_background_alone(rows):
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (rows, 12))).rename(columns={11: "y"})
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


@parametrize_with_checks([nlj.NoisyLogicalClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_many_weak_causes_in_few_rows_beat_a_few_rules():
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(20)]
    truth, x = nlj.circuit("1 + .", [0.02] + [0.15] * 20, names), rng.random((200, 20)) < rng.random((200, 1)) / 2
    data = pd.DataFrame(x, columns=names).assign(y=rng.random(200) < truth(x))
    learned = nlj.learn(data)
    assert learned.circuit.terms == truth.terms
    assert np.abs(learned.predict(data) - truth(x)).mean() < 0.1
