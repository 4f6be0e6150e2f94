import json
from fractions import Fraction
from itertools import product
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import reference
from numpyro.infer.util import log_density

import nlj
from nlj import circuit

STATES = np.array(list(product((0, 1), repeat=3)))
ROWS = [dict(zip("ABC", state, strict=True)) for state in STATES]
POOL = [(), ("A",), ("B",), ("C[0]",), ("A", "C"), ("A[0]", "B")]


def random_circuit(seed):
    rng = np.random.default_rng(seed)
    model = reference.random_logic(rng, POOL)
    weights = rng.choice([0, 1, 0.25, 0.6, 0.9], len(reference.features(model)))
    return model, circuit(reference.text(model), weights, causes=list("ABC"))


@pytest.mark.parametrize("seed", range(16))
def test_random_logic_agrees_with_listing_the_hidden_states(seed, tmp_path):
    model, found = random_circuit(seed)
    expected = [reference.probability(model, found.weights, row) for row in ROWS]
    np.testing.assert_allclose(found(STATES), expected, atol=1e-15)
    np.testing.assert_allclose(nlj.table(found).ravel(), expected, atol=1e-15)
    np.testing.assert_allclose(circuit(found.formula, found.weights, found.causes)(STATES), expected, atol=1e-15)
    nlj.save(found, tmp_path / "saved.json")
    chex.assert_trees_all_equal(nlj.load(tmp_path / "saved.json"), found)


@pytest.mark.parametrize("seed", [0, 1, 4, 5])
def test_log_probabilities_and_their_gradients_are_right_at_0_and_1(seed):
    model, found = random_circuit(seed)
    effects = np.array([[1], [0]])
    with jax.enable_x64(True):
        values = found.log_prob(STATES, effects)
        gradients = jax.jacrev(lambda c: c.log_prob(STATES, effects))(found).weights
    assert np.isfinite(gradients).all()
    for (i, effect), (j, row) in product(enumerate((True, False)), enumerate(ROWS)):
        weights = list(map(Fraction, found.weights))
        p = reference.probability(model, weights, row, effect)
        assert values[i, j] == pytest.approx(reference.log(Fraction(p)), abs=1e-14)
        for k in range(len(weights) if p else 0):  # p is linear in each weight
            high, low = (
                reference.probability(model, [*weights[:k], end, *weights[k + 1 :]], row, effect) for end in (1, 0)
            )
            assert gradients[i, j, k] == pytest.approx(float((high - low) / p), abs=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiny_weights(dtype):
    with jax.enable_x64(dtype == np.float64):
        value, gradient = jax.value_and_grad(lambda c: c.log_prob([1]))(circuit("1 + A", jnp.full(2, 1e-20, dtype)))
    assert (value.dtype, float(value)) == (dtype, pytest.approx(-45.358555, abs=1e-5))
    np.testing.assert_allclose(gradient.weights, 5e19, rtol=1e-5)
    assert circuit("1 + A", [1e-20, 1e-20]).log_prob([1], 0) == pytest.approx(-2e-20, rel=1e-12, abs=0)


@pytest.mark.parametrize("weights", [[0.1, 0.6, 0.3, 0.8], [0.0, 1.0, 0.3, 1e-20]])
def test_the_gradient_over_a_million_rows_is_that_of_their_counts(weights):
    circuit = nlj.circuit("1 + (A - B) + C", np.array(weights, np.float32))
    states = np.indices((2, 2, 2)).reshape(3, -1).T[1:]
    y = np.array([1, 0, 0, 1, 1, 0, 1])
    counts = np.array([3, 40, 1, 700_000, 9, 299_000, 947])

    def mean(weights, x, y, shares):
        return (shares * circuit.with_weights(weights).log_prob(x, y)).sum()

    rows = states.repeat(counts, axis=0), y.repeat(counts), 1e-6
    value, gradient = jax.value_and_grad(mean)(jnp.asarray(circuit.weights), *rows)
    expected = jax.value_and_grad(mean)(jnp.asarray(circuit.weights), states, y, counts * 1e-6)
    assert float(value) == pytest.approx(float(expected[0]), rel=1e-4)
    assert gradient.tolist() == pytest.approx(expected[1].tolist(), rel=1e-4)


def test_preventers():
    assert circuit("A - P", [0.5, 0.25])([1, 1]) == 0.375
    assert circuit("A - P", [1, 1])([1, 1]) == 0
    assert circuit("1 - P + A", [0, 0.25, 0.5])([1, 1]) == 0.5


def test_many_causes_need_no_table():
    forty = circuit("1 + .", [0.01] + [0.1] * 40, [f"x{i}" for i in range(40)])
    assert forty([[1] * 40, [1] * 3 + [0] * 37]) == pytest.approx([0.985367, 0.27829], abs=1e-6)
    with pytest.raises(nlj.TooLargeError, match="8,192 GiB"):
        nlj.table(forty)
    names = [f"x{i}" for i in range(10_000)]
    wide = circuit(". + x9998:x9999[0]", [0.5] * 9999, names)
    x = np.ones((2, 10_000))
    x[1, -1] = 0
    assert wide.log_prob(x, 0) == pytest.approx(np.log(0.5) * np.array([9998, 9999]), rel=10_000 * 2**-53)


def test_jit_vmap_and_sampling(compiles):
    model = circuit("1 + A - P", [0.1, 0.8, 0.5])
    call = jax.jit(lambda c, x: c(x))
    assert call(model, jnp.array([1, 1])) == pytest.approx(0.41)
    x = jnp.array([1, 0])
    compiles.clear()
    assert call(circuit("1 + A - P", [0, 0.5, 0.5]), x).item() == 0.5
    assert not compiles
    batched = jax.vmap(lambda w: model.with_weights(w)([1, 1]))(jnp.array([[0, 1, 0], [0, 1, 0.25]]))
    assert batched.tolist() == [1, 0.75]
    assert jax.jit(lambda scale: scale * model([1, 0]))(2.0) == pytest.approx(1.64)
    draws = jax.jit(lambda c, key: c.sample(key, [[0, 0], [1, 1]], (20_000,)))(model, jax.random.key(0))
    assert draws.mean(0).tolist() == pytest.approx([0.1, 0.41], abs=0.01)


def test_numpyro_distribution():
    template, x, y = circuit("1 + A", [0.5, 0.5]), np.array([[0], [1], [1]]), np.array([0, 1, 0])

    def model():
        weights = numpyro.sample("weights", dist.Uniform(jnp.zeros(2), jnp.ones(2)).to_event())
        with numpyro.plate("rows", 3):
            numpyro.sample("y", nlj.NoisyLogical(template.with_weights(weights), x), obs=y)

    density = jax.jit(lambda weights: log_density(model, (), {}, {"weights": weights})[0])
    assert density(jnp.array([0.1, 0.8])) == pytest.approx(np.log(0.9 * 0.82 * 0.18), abs=1e-6)
    mapped = jax.jit(lambda d: d.sample(jax.random.key(0), (4000,)))(nlj.NoisyLogical(template, x))
    assert mapped.mean(0).tolist() == pytest.approx([0.5, 0.75, 0.75], abs=0.03)


def test_predict_reads_levels_and_words():
    model = circuit("sick ~ 1 + odor[!n]:A - dose[2]", {"A:odor[!n]": 0.8, "1": 0.1, "dose[2]": 0.5}, None)
    data = pd.DataFrame({"Odor": ["n", "foul", "new"], "a": ["yes", "Yes", "no"], "dose": [1, 2.0, 3]})
    assert nlj.predict(model, data).probability.tolist() == pytest.approx([0.1, 0.41, 0.1])
    assert repr(model) == "Circuit(sick ~ 1{0.1} + odor[!n]:A{0.8} - dose[2]{0.5})"
    assert nlj.table(circuit("0", [], ["A"])).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("1 + A", [0.1]), "2 weights, for 1, A"),
        (("1 + A", [0.1, 1.5]), "weight of A must be from 0 to 1, not 1.5"),
        (("1 + A", [0.1, np.nan]), "not nan"),
        (("1 + A", {"1": 0.1, "B": 0.2}), "no term 'B'"),
        (("1 + A", {"1": 0.1}), "no weight for A"),
        (("1 +- A", [0.1, 0.2]), "unknown polarity"),
        (("1 + A", [0.1, 0.2], ["B"]), "'A', which is not among"),
        (("1 + A", [0.1, 0.2], ["A", "A"]), "named twice"),
        (("C(dose)", [0.1]), "must each be named"),
    ],
)
def test_bad_circuits(arguments, message):
    with pytest.raises(nlj.InputError, match=message):
        circuit(*arguments)


@pytest.mark.parametrize(("x", "message"), [([1, 0], "last axis of 1"), ([2], "not 2"), ([np.nan], "not nan")])
def test_bad_states(x, message):
    with pytest.raises(nlj.InputError, match=message):
        circuit("1 + A", [0.1, 0.2])(x)


SAVED = Path(__file__).parent / "stored/circuit_1.json"


def test_format_version_1_opens():
    model = nlj.load(SAVED)
    assert repr(model) == "Circuit(sick ~ 1{0.1} + (A{0.8} - odor[!n]{0.25}) + !A{0.8} & smog[0]{0.5})"
    assert model.structure.inputs[2].states == ("low", "high")
    assert nlj.predict(model, {"A": [0], "odor": ["n"], "smog": ["low"]}).probability[0] == pytest.approx(0.55)


def test_damaged_files_give_a_circuit_or_a_clear_error(tmp_path):
    rng, content, path = np.random.default_rng(0), json.loads(SAVED.read_text()), tmp_path / "damaged.json"
    junk = [
        None,
        -1,
        0,
        1,
        2,
        7,
        10**30,
        0.5,
        "or",
        "not",
        "",
        [],
        {},
        [1, -1],
        [0],
        True,
        {"column": "A"},
        float("nan"),
    ]
    refused = 0
    for _ in range(1500):
        damaged, key = json.loads(json.dumps(content)), rng.choice(list(content))
        owner, place = (
            (damaged[key], rng.integers(len(content[key]))) if isinstance(content[key], list) else (damaged, key)
        )
        owner[place] = junk[rng.integers(len(junk))]
        path.write_text(json.dumps(damaged))
        try:
            assert str(nlj.load(path))
        except nlj.InputError:
            refused += 1
    assert 1000 < refused < 1500
    for text in ("", "[" * 100_000, SAVED.read_text()[:-20]):
        path.write_text(text)
        with pytest.raises(nlj.InputError, match="cannot load"):
            nlj.load(path)


def test_command_line_round_trip(run):
    Path("table.csv").write_text("B;A;Probability\nyes;yes;0,928\nno;no;0,1\nno;yes;0,82\nyes;no;0,64\n")
    status, out, _ = run("represent", "table.csv", "--save", "saved.json", "--plot", "circuit.png", "--json")
    assert (status, json.loads(out)[0]["circuit"]) == (0, "1{0.1} + B{0.6} + A{0.8}")
    assert Path("circuit.png").exists()
    rows = json.loads(run("table", "saved.json", "--json")[1])
    assert rows[1] == {"B": 0, "A": 1, "probability": pytest.approx(0.82)}
    rows = json.loads(run("predict", "saved.json", "table.csv", "--json")[1])
    assert [row["probability"] for row in rows] == pytest.approx([row["Probability"] for row in rows])
    Path("table.csv").write_text("A,B,probability\n0,0,.1\n0,1,.2\n1,1,.3\n")
    assert "no row for A = 1, B = 0" in run("represent", "table.csv")[2]
