import json
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, chisquare

import nlj


@pytest.mark.parametrize("trials", [12, 300])
def test_counts_are_binomial(trials):
    model = nlj.circuit("y ~ A + B - P", [0.3, 1, 0.25])
    data = nlj.simulate(model, trials=trials, replicates=4000, seed=trials)
    for state, own in data.groupby(["A", "B", "P"]):
        law = binom(trials, model(np.array(state)))
        edges = np.unique(np.r_[-1, law.ppf([0.1, 0.3, 0.5, 0.7, 0.9]), trials])
        seen, expected = np.histogram(own.y, edges + 0.5)[0], 4000 * np.diff(law.cdf(edges))
        assert not seen[expected == 0].any()
        assert (expected > 0).sum() == 1 or chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_a_design_with_levels_and_its_own_trials():
    model, design = nlj.circuit("y ~ site[a] + site[b]", [1, 0]), {"site": list("abc"), "n": [5, 7, 0]}
    data = nlj.simulate(model, design, trials="n", replicates=2)
    assert data.to_dict("list") == {
        "replicate": [0, 0, 0, 1, 1, 1],
        "site": list("abcabc"),
        "y": [5, 0, 0] * 2,
        "trials": [5, 7, 0] * 2,
    }


def test_more_replicates_keep_the_earlier_ones():
    model = nlj.circuit("y ~ 1 + A", [0.3, 0.5])
    few, many, other = (nlj.simulate(model, trials=12, replicates=n, seed=s) for n, s in ((3, 1), (9, 1), (3, 2)))
    pd.testing.assert_frame_equal(few, many[:6])
    assert not few.equals(other)


@pytest.mark.parametrize(("options", "given"), [({"generative": True, "alpha": 2}, {}), ({}, {"colour": list("ggy")})])
def test_worlds_follow_the_model(options, given):
    model = nlj.Background(**options)
    data = nlj.simulate(model, given or 3, features=list(given), replicates=20_000)
    states = data.state.to_numpy().reshape(-1, 3)
    for first, third in product((0, 1), repeat=2):
        own = states[(states[:, 0] == first) & (states[:, 2] == third), 1]
        exact = model.predict(1, [first, "?", third], given or None).probability[0]
        assert own.mean() == pytest.approx(exact, abs=3.5 * own.std() / np.sqrt(len(own)))


def test_drawn_features_follow_the_categories():
    data = nlj.simulate(nlj.Background(levels={"colour": ["red", "blue"]}), 2, replicates=20_000)
    together, alike = (data[name].to_numpy().reshape(-1, 2).T for name in ("category", "colour"))
    together, alike = together[0] == together[1], alike[0] == alike[1]
    assert (together.mean(), alike[together].mean(), alike[~together].mean()) == pytest.approx(
        (0.5, 0.75, 0.5), abs=0.02
    )


@pytest.mark.parametrize("formula", ["1 + B - A + C + D", "A*B*C*D", "(A - B) + (B - A) + C & D"])
def test_the_table_on_the_device(formula):
    model = nlj.circuit(formula, np.linspace(0.1, 0.9, {"1": 5, "A": 15, "(": 4}[formula[0]]), list("ABCD"))
    found = jax.jit(lambda weights: model.with_weights(weights).table())(jnp.asarray(model.weights))
    assert np.asarray(found) == pytest.approx(nlj.table(model), abs=1e-6)


def test_written_names_stay_text_and_read_back(run):
    Path("design.csv").write_text("=SUM(A1),note\n0,@x\n1,-2\n")
    formula = "y ~ 1 + `=SUM(A1)`"
    status, *_ = run(
        "simulate", formula, "design.csv", "--weights", "1=0,=SUM(A1)=1", "--trials", "4", "--out", "out.csv"
    )
    assert status == 0
    assert Path("out.csv").read_text().replace('"', "").splitlines() == [
        "replicate,'=SUM(A1),note,y,trials",
        "0,0,'@x,0,4",
        "0,1,-2,4,4",
    ]
    assert nlj.fit("y/trials ~ 1 + `=SUM(A1)`", "out.csv").weights.tolist() == [0, 1]


def test_simulated_trials_feed_the_background_command(run):
    Path("aliens.csv").write_text("colour\ngreen\ngreen\nyellow\n")
    assert (
        run("simulate", "background", "aliens.csv", "--categories", "colour", "--set", "alpha=2", "--out", "x.csv")[0]
        == 0
    )
    status, out, _ = run("background", "x.csv", "--categories", "colour", "--show", "preventers", "--json")
    expected = nlj.Background().learn(pd.read_csv("x.csv"), categories="colour").preventers
    assert status == 0
    assert [record["prevented"] for record in json.loads(out)] == pytest.approx(expected.prevented.tolist())
