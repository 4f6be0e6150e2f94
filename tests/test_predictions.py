"""A prediction is right, empty or refused: never a number that the data did not give."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density

import nlj

STATES = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 0, 1]})
TOGETHER = {"A": [0, 1], "B": [0, 1], "k": [2, 15], "n": [20, 20]}
NAN = np.nan


@pytest.mark.parametrize(
    ("terms", "data", "expected"),
    [
        ("1 + A + B", TOGETHER, [0.1, NAN, NAN, 0.75]),
        ("1 + A - B", TOGETHER, [0.1, NAN, NAN, 0.75]),
        ("1{0.1} + A + B", TOGETHER, [0.1, NAN, NAN, 0.75]),
        ("1 + A{w} + B{w}", TOGETHER, [0.1, *[1 - 0.225**0.5] * 2, 0.75]),
        ("1 + A + B", TOGETHER | {"B": [0, 0]}, [0.1, NAN, 0.75, NAN]),
        ("1 + A +- B", TOGETHER | {"B": [0, 0]}, [0.1, NAN, 0.75, NAN]),
        ("1 + A + B", TOGETHER | {"B": [1, 1]}, [NAN, 0.1, NAN, 0.75]),
        ("1 + (A & B)", TOGETHER, [0.1, 0.1, 0.1, 0.75]),
        ("1 + A + B", TOGETHER | {"B": [0, 0], "k": [2, 20]}, [0.1, NAN, 1, 1]),
        ("1 + A + B", TOGETHER | {"k": [2, 20]}, [0.1, NAN, NAN, 1]),
        ("1 + A - B", TOGETHER | {"A": [0, 0], "k": [0, 0]}, [0, 0, NAN, NAN]),
        # B prevents nothing that was seen, or generates nothing; it might yet prevent A.
        ("1 + A +- B", {"A": [0, 0, 1], "B": [0, 1, 0], "k": [0, 0, 15], "n": [20] * 3}, [0, 0, 0.75, NAN]),
        ("1{0.5} + A{1} +- B", {"A": [1], "B": [1], "k": [20], "n": [20]}, [0.5, NAN, 1, 1]),
    ],
)
def test_what_the_data_left_open_is_empty(terms, data, expected):
    found = nlj.fit(f"k/n ~ {terms}", data)
    assert found.predict(STATES) == pytest.approx(expected, abs=1e-6, nan_ok=True)
    assert nlj.table(found.circuit).ravel() == pytest.approx(expected, abs=1e-6, nan_ok=True)


def test_each_group_has_its_own_open_predictions():
    data = pd.concat([pd.DataFrame(TOGETHER).assign(lab=1), STATES.assign(k=[2, 11, 11, 15.5], n=20, lab=2)[:3]])
    found = nlj.fit("k/n ~ 1 + A + B", data, by="lab").predict({"A": [1, 1], "B": [0, 0], "lab": [1, 2]})
    assert found == pytest.approx([NAN, 0.55], nan_ok=True)


def test_every_use_of_an_open_circuit(tmp_path, caplog):
    nlj.save(nlj.fit("k/n ~ 1 + A + B", TOGETHER).circuit, tmp_path / "model.json")
    model, x = nlj.load(tmp_path / "model.json"), STATES.to_numpy()
    expected = pytest.approx([0.1, NAN, NAN, 0.75], abs=1e-6, nan_ok=True)
    assert (str(model), model.open_terms) == ("1{0.1} + A + B", ["A", "B"])
    assert nlj.predict(model, STATES).probability.tolist() == expected
    assert "2 rows have no probability" in caplog.text
    assert np.exp(model.log_prob(x)) == expected
    assert model.table().ravel().tolist() == expected
    assert jax.jit(lambda x: model(x))(x).tolist() == expected
    assert nlj.simulate(model, STATES.iloc[[0, 3]], trials=10**6).k.tolist() == pytest.approx([1e5, 7.5e5], rel=0.02)
    assert model.with_weights([0.1, 0.5, 0.5])([1, 0]) == pytest.approx(0.55)
    refused = [
        lambda: nlj.simulate(model),
        lambda: nlj.simulate(model, STATES),
        lambda: model.sample(jax.random.key(0), x),
        lambda: model.log_likelihood(np.ones((2, 2)), 2),
        lambda: nlj.NoisyLogical(model, x),
        lambda: nlj.to_bif(model, tmp_path / "net.bif", {".": 0.5}),
    ]
    for use in refused:
        with pytest.raises(nlj.InputError, match="left open: A, B"):
            use()


def test_commands_leave_open_predictions_empty(run):
    pd.DataFrame(TOGETHER).to_csv("data.csv", index=False)
    STATES.to_csv("new.csv", index=False)
    assert run("fit", "data.csv", "k/n ~ 1 + A + B", "--save", "model.json")[0] == 0
    for command in (["predict", "model.json", "new.csv"], ["table", "model.json"]):
        found = [record["probability"] for record in json.loads(run(*command, "--json")[1])]
        assert found == [pytest.approx(0.1), None, None, pytest.approx(0.75)]
    for command in (["simulate", "model.json"], ["export", "model.json", "--out", "net.bif", "--prior", ".=0.5"]):
        status, _, err = run(*command)
        assert (status, "left open" in " ".join(err.split())) == (2, True)


@pytest.mark.parametrize("terms", ["site", "1 + site[b]", "1 + site[!a]"])
def test_a_new_level_is_refused_by_name(terms, tmp_path):
    data, new = {"site": ["a", "b", "c"], "k": [2, 6, 4], "n": [8] * 3}, {"site": ["B", "d"]}
    found = nlj.fit(f"k/n ~ {terms}", data)
    nlj.save(found.circuit, tmp_path / "model.json")
    saved = nlj.load(tmp_path / "model.json")
    for use in (
        found.predict,
        found.posterior().predict,
        lambda x: nlj.predict(saved, x),
        lambda x: nlj.simulate(saved, x),
    ):
        with pytest.raises(nlj.InputError, match=r"'d'.*never seen"):
            use(new)
    assert nlj.predict(saved, {"site": ["B"]}).probability[0] == pytest.approx(0.625 if "!" in terms else 0.75)


@pytest.mark.parametrize("bad", [NAN, -1, 0.3, 0.01, 2])
def test_what_is_not_0_or_1_is_never_present(bad):
    model = nlj.circuit("1 + A", [0.1, 0.8])
    for array in (np.array, jnp.array):
        uses = (model, model.log_prob, lambda x: model.log_prob([1], x), lambda x: nlj.NoisyLogical(model, x))
        for use in uses:
            with pytest.raises(nlj.InputError, match="must be 0 or 1"):
                use(array([bad]))
    found = jax.jit(model.log_prob)(jnp.array([[1.0], [bad], [1]]), jnp.array([1.0, 1, bad]))
    assert found.tolist() == pytest.approx([np.log(0.82), NAN, NAN], nan_ok=True)


MODEL, WEIGHTS = nlj.circuit("1 + A + B", [0.1, 0.8, 0.6]), jnp.array([0.1, 0.8, 0.6])
X, Y = jnp.array([[1, 0], [0, 0], [1, 1], [0, 1], [1, 1]]), jnp.array([1, 0, 1, 1, 1])


def in_scan():
    def step(_, row):
        return None, numpyro.sample("y", nlj.NoisyLogical(MODEL.with_weights(WEIGHTS), row[0]), obs=row[1])

    scan(step, None, (X, Y))


def in_plate():
    with numpyro.plate("rows", 5):
        numpyro.sample("y", nlj.NoisyLogical(MODEL.with_weights(jnp.tile(WEIGHTS, (5, 1))), X), obs=Y)


def mapped():
    numpyro.sample("y", jax.vmap(lambda x: nlj.NoisyLogical(MODEL, x))(X), obs=Y)


@pytest.mark.parametrize("program", [in_scan, in_plate, mapped])
def test_the_distribution_in_numpyro(program):
    with jax.numpy_rank_promotion("allow"):
        assert log_density(program, (), {}, {})[0] == pytest.approx(np.log(0.82 * 0.9 * 0.928**2 * 0.64), abs=1e-5)


def test_the_distribution_reads_a_frame_by_name():
    assert nlj.NoisyLogical(MODEL, pd.DataFrame({"B": [1], "A": [0]})).mean.tolist() == pytest.approx([0.64])


def test_mapped_weights():
    found = jax.vmap(MODEL.with_weights)(jnp.stack([WEIGHTS, WEIGHTS[::-1]]))(X[0])
    assert found.tolist() == pytest.approx([0.82, 0.92])


def test_evidence_function_where_prior_and_data_conflict():
    problem = "k/n ~ 1 + A", {"A": [0, 1], "k": [10, 40], "n": [200, 200]}
    with_slopes = jax.jit(jax.value_and_grad(nlj.evidence_function(*problem, "beta"), (0, 1)))
    for a, expected in ((50.0, -310.94), (200.0, -614.63)):
        below, exact, above = (nlj.evidence(*problem, prior=f"beta({a + h},2)").log_evidence for h in (-0.5, 0, 0.5))
        value, slopes = with_slopes(a, 2.0)
        assert (exact, value) == pytest.approx((expected, expected), abs=0.01)
        assert (slopes[0], np.isfinite(slopes[1])) == (pytest.approx(above - below, rel=0.02), True)


def test_a_sweep_counts_the_wrong_polarity(tmp_path):
    truth = {"formula": "y ~ 1 - A", "weights": {"1": 0.5, "A": 0.05}}
    spec = {"replicates": 100, "trials": 50, "design": {"A": [0, 1]}, "truth": truth, "analysis": {"fit": "y ~ 1 +- A"}}
    result = nlj.sweep(spec, tmp_path)
    rows, (absent, present) = result.rows(), result.data(np.arange(100)).y.to_numpy().reshape(-1, 2).T
    differs = present != absent
    assert (rows.polarity_A == np.sign(present - absent))[differs].all()
    signed = np.where(present > absent, (absent - present) / (50 - absent), 1 - present / absent)
    covered = (rows.polarity_A == -1) & (rows.lower_A <= 0.05)
    found = result.estimates().set_index("term").loc["A"]
    assert (found.bias, found.coverage) == pytest.approx((signed.mean() - 0.05, covered.mean()))
    assert found.coverage < 0.75


def test_averaged_strength_has_one_prior():
    table = {"a": [6], "b": [2], "c": [2], "d": [6]}
    bare, for_strength = (nlj.support(table, prior=prior).iloc[0] for prior in ("sparse-strong", "sparse-strong(5,0)"))
    assert bare.averaged_strength == pytest.approx(for_strength.strength / (1 + np.exp(-for_strength.support)))
    assert abs(bare.support - for_strength.support) > 0.1


def test_colons_inside_levels():
    model = nlj.circuit("a[1:2]:b[3:4] + a[1:4]:b[3:2]", {"b[3:2]:a[1:4]": 0.7, "a[1:2]:b[3:4]": 0.2})
    data = {"a": ["1:2", "1:4"], "b": ["3:4", "3:2"], "k": [1, 0], "n": [1, 1]}
    assert nlj.predict(model, data).probability.tolist() == pytest.approx([0.2, 0.7])
    found = nlj.evidence(f"k/n ~ {model.formula}", data, prior={"a[1:2]:b[3:4]": "beta(3,1)"})
    assert found.log_evidence == pytest.approx(np.log(3 / 4 / 2))
