"""What a fit or a posterior says of itself, and what its model carries on."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import nlj

TOGETHER = {"A": [0, 1], "B": [0, 1], "k": [2, 15], "n": [20, 20]}


def test_open_weights_stay_open_under_jit_and_in_a_network():
    found = nlj.fit("k/n ~ 1 + A + B", TOGETHER)
    x = jnp.array([[1, 1], [1, 0]])
    expected = pytest.approx([0.75, np.nan], nan_ok=True, abs=1e-5)
    assert jax.jit(lambda model: model(x))(found.circuit).tolist() == expected
    assert np.exp(jax.jit(lambda model: model.log_prob(x))(found.circuit)).tolist() == expected
    net = nlj.network([found.circuit, nlj.circuit("z ~ k{0.5}")])
    assert net.query({"A": [1, 1], "B": [1, 0]}, ask="k").k.tolist() == expected
    traced = jax.jit(lambda net: net.log_prob({"A": x[:, 0], "B": x[:, 1], "k": 1}))(net)
    assert np.exp(traced).tolist() == expected


def test_absence_is_off_in_a_gap_by_every_road():
    data = {"A": [0, 1], "k": [19, 4], "n": 21}
    new = pd.DataFrame({"A": [None, 0], "id": [1, 2]})
    found, belief = nlj.fit("k/n ~ 1 + A[0]", data), nlj.posterior("k/n ~ 1 + A[0]", data)
    assert found.predict(new, missing="level") == pytest.approx([4 / 21, 19 / 21])
    assert belief.predict(new, missing="level") == pytest.approx(belief.predict({"A": [1, 0]}))


def test_a_set_effect_is_predicted_as_it_was_set():
    rows = {"A": [1, 1, 1], "do_y": [None, 0, 1]}
    for model in (nlj.circuit("y ~ A{0.8}"), nlj.network("y ~ A{0.8}"), nlj.network("y ~ A{0.8}; z ~ y{0.5}")):
        assert nlj.predict(model, rows).iloc[:, 2].tolist() == pytest.approx([0.8, 0, 1])


@pytest.mark.parametrize("name", ["x.bif", "x.csv", "x.xdsl"])
def test_json_is_never_written_under_the_name_of_another_format(name, tmp_path):
    with pytest.raises(nlj.InputError, match="export"):
        nlj.save(nlj.circuit("y ~ A{0.5}"), tmp_path / name)


def test_the_fit_of_a_network_shows_its_new_weights(caplog):
    data = {"A": [0, 1, 1, 1], "B": [0, 1, 1, 0]}
    found = nlj.fit(nlj.network("A ~ 1; B ~ A").with_weights([0.2, 0.9]), data)
    assert found.formula == "A ~ 1{0.75}; B ~ A{0.666667}"
    assert found.formula in repr(found)
    assert not caplog.text
    nlj.fit(nlj.network("A ~ 1{0.2}; B ~ A{0.9}"), data)
    assert "Nothing is fitted" in caplog.text


def test_a_posteriors_questions_average_over_its_draws():
    """With one uniform weight, both the prediction and the diagnosis are ratios of marginal likelihoods."""
    model = "H ~ 1; e ~ 1{0.1} + H{0.9}; f ~ 1{0.1} + H{0.9}"
    data = pd.DataFrame({"e": [1, 0], "f": [1, 0]})
    belief = nlj.posterior(model, data, hidden="H")

    def with_one_more(**row):
        return np.exp(
            nlj.evidence(model, pd.concat([data, pd.DataFrame([row])]), hidden="H", missing="keep").log_evidence
        )

    expected = with_one_more(e=1, f=1) / with_one_more(e=1)
    assert belief.query({"e": 1}, ask="f").item() == pytest.approx(expected, abs=0.01)
    assert belief.predict({"e": [1], "f": [0]}).f.item() == pytest.approx(expected, abs=0.01)


def test_an_impossible_group_is_named():
    data = {"g": ["a", "a", "b"], "A": [1, 0, 0], "y": [1, 0, 1]}
    with pytest.raises(nlj.InputError, match="for g b cannot produce the data: row 2 has the effect"):
        nlj.fit("y ~ A", data, by="g")
