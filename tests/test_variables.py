"""A variable has states, and a model's indicators are tests of it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.model.circuits import Circuit
from nlj.model.structure import noisy_or
from nlj.model.variables import Indicator

AGES = nlj.network("y ~ 1{0.1} + age[>50]{0.5} + age[>70]{0.5}")
SITES = nlj.network("y ~ site[b]{0.3} + site[c]{0.6}")


def test_what_is_said_of_one_indicator_is_said_of_its_variable():
    old = 1 - 0.9 * 0.25
    assert AGES.query({"age[>70]": 1}, ask="y").item() == pytest.approx(old)
    assert AGES.query(do={"age[>70]": 1}, ask="y").item() == pytest.approx(old)
    assert AGES.query({"age[>50]": 0}, ask="y").item() == pytest.approx(0.1)
    assert AGES.query({"age[>50]": 1, "age[>70]": 0}, ask="y").item() == pytest.approx(0.55)
    assert AGES.query({"age": 20, "y": 0}, had={"age[>70]": 1}).tolist() == pytest.approx([0.75, 1, 1])
    assert SITES.query({"site": "c", "y": 1}, had={"site[b]": 1}).tolist() == pytest.approx([0.3, 1, 0])


@pytest.mark.parametrize(
    ("net", "question", "words"),
    [
        (SITES, {"given": {"site[b]": 1, "site[c]": 1}}, "site has no such state"),
        (AGES, {"do": {"age[>50]": 0, "age[>70]": 1}}, "age has no such state"),
        (AGES, {"given": {"age": 20, "age[>70]": 1}}, "two values"),
        (SITES, {"given": {"site[b]": 1}, "do": {"site[c]": 1}}, "cannot also be"),
        (AGES, {"given": {"age[>70]": 0}}, "age is unknown"),
        (AGES, {"given": {"age": 80}, "had": {"age[>70]": 0}}, "leaves it open"),
        (SITES, {"given": {"site": "b"}, "had": {"site[b]": 0}}, "leaves it open"),
        (AGES, {"given": {"age": True}}, "cannot be True"),
        (AGES, {"given": {"age": [True, False]}}, "not a number"),
    ],
)
def test_a_world_that_cannot_be_or_is_not_settled_is_refused(net, question, words):
    AGES.query({"age": 1})  # and 1 is not remembered for True
    with pytest.raises(nlj.InputError, match=words):
        net.query(**question)


def test_had_changes_nothing_that_already_holds():
    assert AGES.query({"age": 60}, had={"age[>70]": 0}).tolist() == pytest.approx([0.55, 1, 0])


def test_traced_values_that_cannot_hold_together_give_nan():
    found = jax.jit(lambda b, c: SITES.log_prob({"site[b]": b, "site[c]": c, "y": 0}))(
        jnp.array([0, 1, 1]), jnp.array([1, 0, 1])
    )
    assert np.exp(found).tolist() == pytest.approx([0.4, 0.7, np.nan], nan_ok=True)


def test_a_gap_that_is_asked_about_is_a_state():
    net = nlj.network("y ~ 1{0.1} + age[>50]{0.5} + age[NA]{0.2} + A{0.3} + A[NA]{0.4}")
    expected = 1 - 0.9 * 0.8 * 0.6
    assert net.query({"age": None, "A": None}, ask="y").item() == pytest.approx(expected)
    assert net.query({"age": [None], "A": [None]}, ask="y").y.item() == pytest.approx(expected)
    assert net.query({"age[NA]": 1, "A[NA]": 1}, ask="y").item() == pytest.approx(expected)


def test_a_threshold_is_not_the_level_that_is_spelt_like_it():
    assert nlj.network("y ~ 1{0.1} + x[`<100`]{0.8}").query({"x": 50}, ask="y").item() == pytest.approx(0.1)
    assert nlj.network("y ~ 1{0.1} + x[<100]{0.8}").query({"x": 50}, ask="y").item() == pytest.approx(0.82)


def test_the_states_of_circuits_are_matched_by_name():
    def reading(*states):
        return Circuit(noisy_or(Indicator("y"), [Indicator("sex", None, states)], [(), (1,)]), np.array([0.1, 0.7]))

    sex = Circuit(noisy_or(Indicator("sex", None, ("m", "f")), [], [()]), np.array([0.1]))
    circuits = [sex, reading("f", "m")]
    for net in (nlj.network(circuits), nlj.network(circuits[::-1]), nlj.network(nlj.to_pyagrum(circuits))):
        assert net.query(ask="y").item() == pytest.approx(0.9 * 0.73 + 0.1 * 0.1)
        assert net.query({"sex": "m"}, ask="y").item() == pytest.approx(0.73)
    with pytest.raises(nlj.InputError, match="has the states"):
        nlj.network([sex, reading("boy", "girl")])


def test_a_pgmpy_model_whose_tables_disagree_is_refused():
    model = nlj.to_pgmpy(nlj.network("a ~ 1{0.3}; b ~ 1{0.1} + a{0.8}"))
    model.get_cpds("b").state_names["a"].reverse()
    with pytest.raises(nlj.InputError, match="pgmpy reports"):
        nlj.network(model)


def test_an_effects_other_values_are_noted_and_a_star_is_a_gap(caplog):
    data = pd.DataFrame({"d": [0, 1, 1, 0, 1], "r": ["neg", "pos", "Positive", "unknown", "*"]})
    for text in ("r[pos] ~ 1 + d", "d ~ 1; r[pos] ~ 1 + d"):
        caplog.clear()
        found = nlj.fit(text, data, missing="keep")
        assert "count as absent: 'neg' (1), 'Positive' (1), 'unknown' (1)." in caplog.text
        assert found.weights.iloc[-1] == pytest.approx(0.5)
        with pytest.raises(nlj.InputError, match=r"'\*' is missing"):
            nlj.fit(text, data)


def test_a_level_that_looks_like_a_truth_value_stays_a_level(tmp_path):
    data = {"dose": [0, 1, 2, 2], "y": [1, 2, 0, 1], "z": [1, 0, 1, 0]}
    found = nlj.fit("y[1] ~ 1 + dose[1]; z ~ 1 + y[1]", data, prior="beta(2,2)")
    nlj.save(found, tmp_path / "net.json")
    expected = found.predict(data)
    pd.testing.assert_frame_equal(nlj.fit(tmp_path / "net.json", data, prior="beta(2,2)").predict(data), expected)
    nlj.save(found, tmp_path / "net.nlj")
    assert nlj.predict(nlj.load(tmp_path / "net.nlj"), data).filter(like="probability").to_numpy() == pytest.approx(
        expected.to_numpy()
    )


@pytest.mark.parametrize(
    "text",
    [
        "`-x` ~ 1{0.3}; `@a` ~ 1{0.1} + `-x`{0.8}",
        "age[>50] ~ 1{0.3}; y[!well] ~ 1{0.1} + age[>50]{0.8} + site[b]{0.2} + C(dose)[1]{0.4}",
        "`1` ~ 1{0.3}; `2` ~ 1{0.1} + `1`{0.8} + `q[1]`{0.2} + `a b`{0.5}",
    ],
)
def test_links_read_back(text, run):
    assert run("export", text, "--out", "links.csv")[0] == 0
    assert str(nlj.network("links.csv")) == str(nlj.network(text)) == str(nlj.network(nlj.network(text).links()))


def test_links_whose_nodes_are_numbered_from_1_are_refused(tmp_path):
    Path(tmp_path / "links.csv").write_text("cause,effect,weight\n1,2,0.5\n2,3,0.5\n")
    with pytest.raises(nlj.InputError, match="could be the background or a node"):
        nlj.network(tmp_path / "links.csv")
    indexed = nlj.network({"cause": ["1", "x[2]"], "effect": ["x[2]", "x[3]"], "weight": [0.5, 0.5]})
    assert indexed.query(ask="x[3]").item() == pytest.approx(0.25)
