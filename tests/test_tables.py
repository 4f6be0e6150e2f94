import tracemalloc
from itertools import combinations, product

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import nlj
from nlj.model import routes

NAMES = list("ABCDEFG")
BY_SIZE = [subset for size in range(8) for subset in combinations(range(7), size)]
COUNTING = [tuple(np.flatnonzero(state).tolist()) for state in product((0, 1), repeat=7)]
RNG = np.random.default_rng(0)
CHAINS = {
    "single causes": ([(3,), (), (0,), (6,), (1,), (4,)], routes.Product),
    "the paper's order": (BY_SIZE, routes.Runs),
    "counting order": (COUNTING, routes.Runs),
    "counting from the first cause": (sorted(BY_SIZE, key=lambda subset: sum(2**i for i in subset)), routes.Runs),
    "shuffled": ([BY_SIZE[i] for i in RNG.permutation(128)], type(None)),
}


def chain(subsets, flipped=(1, 4)):
    """A circuit of mixed gates, and its table found gate by gate."""
    rng = np.random.default_rng(len(subsets))
    weights = rng.uniform(0.05, 0.6, len(subsets))
    signs = ["+" if i == 0 or not subset or rng.random() < 0.5 else "-" for i, subset in enumerate(subsets)]
    terms = [":".join(NAMES[i] + "[0]" * (i in flipped) for i in subset) or "1" for subset in subsets]
    p = np.zeros((2,) * 7)
    for subset, sign, weight in zip(subsets, signs, weights, strict=True):
        where = tuple(int(i not in flipped) if i in subset else slice(None) for i in range(7))
        p[where] = 1 - (1 - p[where]) * (1 - weight) if sign == "+" else p[where] * (1 - weight)
    return nlj.circuit(" ".join(map(" ".join, zip(signs, terms, strict=True))), weights, NAMES), p


@pytest.mark.parametrize("name", CHAINS)
def test_every_route_gives_the_table_and_the_likelihood(name):
    subsets, route = CHAINS[name]
    model, p = chain(subsets)
    assert isinstance(routes.choose(model.structure), route)
    np.testing.assert_allclose(nlj.table(model), p, atol=1e-14)
    events = np.random.default_rng(0).binomial(5, p)
    assert model.log_likelihood(events, 5) == pytest.approx((events * np.log(p) + (5 - events) * np.log1p(-p)).sum())
    with jax.enable_x64(True):
        mapped = jax.jit(jax.vmap(lambda weights: model.with_weights(weights).log_likelihood(events, 5)))
        check_grads(mapped, (jax.numpy.stack([model.weights, model.weights / 2]),), 1, ["rev"], eps=1e-6)


def test_gates_of_one_kind_are_sorted():
    subsets = CHAINS["shuffled"][0]
    model = nlj.circuit(
        " + ".join(":".join(NAMES[i] for i in subset) or "1" for subset in subsets), [0.01] * 128, NAMES
    )
    assert len(routes.choose(model.structure).bounds) == 2
    np.testing.assert_allclose(nlj.table(model), 1 - 0.99 ** (2 ** np.indices((2,) * 7).sum(0)))


def test_likelihood_has_a_finite_gradient_at_0_and_1():
    events = np.array([[0, 3], [4, 4]])
    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(lambda c: c.log_likelihood(events, 4))(
            nlj.circuit("1 + A + B", [0, 1, 0.5])
        )
    assert float(value) == pytest.approx(4 * np.log(0.5))
    assert gradient.weights.tolist() == pytest.approx([-4 + 3 - 1, 4 + 2, 6 - 2])


@pytest.mark.parametrize("size", range(21))
def test_any_table_round_trips(size):
    rng = np.random.default_rng(size)
    p = np.where(
        rng.random((2,) * size) < 0.3, rng.choice([0, 1, 1e-17, 1 - 1e-16], (2,) * size), rng.random((2,) * size)
    )
    model = nlj.represent(p)
    error = np.abs(nlj.table(model) - p).max()
    assert max(error, model.error) < 1e-12


def test_a_sparse_table_gives_just_its_gates():
    a, b, c = np.indices((2, 2, 2))
    found = nlj.represent(np.select([a & b & c > 0, a > 0, b & c > 0], [0.92, 0.8, 0.6]), ["A", "B", "C"])
    assert str(found) == "A{0.8} + B:C{0.6}"
    assert str(nlj.represent(np.zeros((2, 2)))) == "0"


@pytest.mark.parametrize("size", [3, 11])
def test_recoding_finds_the_short_circuit(size):
    names = [f"x{i}" for i in range(size)]
    hidden = nlj.circuit(
        f"1 + x0[0] + x1 - {':'.join(f'{n}[{i % 2}]' for i, n in enumerate(names))}", [0.1, 0.6, 0.3, 0.5], names
    )
    found = nlj.represent(nlj.table(hidden), names, recode=True)
    assert str(found) == str(hidden)
    assert nlj.represent(nlj.table(hidden)).structure.size > 4


def test_tolerance_shortens_the_circuit_and_the_error_is_stated():
    p = nlj.table(nlj.circuit("1 + A + B + C + D", [0.1, 0.3, 0.5, 0.7, 0.4])).round(3)
    short = nlj.represent(p, tolerance=0.005)
    assert (short.structure.size, nlj.represent(p).structure.size > 5) == (5, True)
    assert 0 < short.error <= 0.005
    assert short.error == pytest.approx(np.abs(nlj.table(short) - p).max())


def test_peak_memory_is_at_most_four_tables():
    model = nlj.represent(np.random.default_rng(0).random((2,) * 20))
    tracemalloc.start()
    result = nlj.table(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 4 * result.nbytes


@pytest.mark.parametrize(
    ("p", "message"), [([0.1, 0.2, 0.3], "shape is"), ([0.1, 1.2], r"1.2 at \(1,\)"), ([0, np.nan], "nan")]
)
def test_bad_tables(p, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.represent(p)


def test_a_column_of_notes_is_no_cause(run, tmp_path):
    (tmp_path / "table.csv").write_text("A,note,probability\n0,checked,0.1\n1,,0.82\n")
    assert "1{0.1} + A{0.8}" in run("represent", "table.csv")[1]
    (tmp_path / "table.csv").write_text("A,probability\n0,0.1\nyse,0.82\n")
    assert "'yse' is not binary" in run("represent", "table.csv")[2]
