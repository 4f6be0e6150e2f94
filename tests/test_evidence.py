import time
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from scipy.special import betaln

import nlj
from nlj.inference.quadrature.elimination import eliminate
from nlj.util import backend
from nlj.util import sums as blocks

TWO_CAUSES = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 0, 1], "k": [1, 2, 9, 11], "n": [9, 9, 11, 12]})


@pytest.fixture
def some_compiled(seed, monkeypatch):
    """Problems this small would all run in NumPy."""
    if seed % 4 == 1:
        monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0)


def log_evidence(formula, data, **options):
    return nlj.evidence(formula, data, **options).log_evidence


@pytest.mark.parametrize("seed", range(30))
def test_random_formulas_agree_with_rational_arithmetic(seed, some_compiled):
    rng = np.random.default_rng(seed)
    pool = [("A",), ("B",), ("C",), ("A", "B"), ("B", "C")]
    model = reference.random_model(rng, [*(pool[i] for i in rng.permutation(5)[:3]), ()])
    cells = [dict(zip("ABC", state, strict=True)) for state in product((0, 1), repeat=3)]
    rows = [{**cell, "n": (n := int(rng.integers(3))), "k": int(rng.integers(n + 1))} for cell in cells]
    a, b = [(1, 1), (0.5, 3), (4, 0.25)][seed % 3]
    found = log_evidence(f"k/n ~ {reference.text(model)}", pd.DataFrame(rows), prior=f"beta({a},{b})")
    assert found == pytest.approx(reference.log_evidence(model, rows, a, b), abs=1e-11)


@pytest.mark.parametrize("seed", range(20))
def test_random_logic_agrees_with_rational_arithmetic(seed, some_compiled):
    rng = np.random.default_rng(seed)
    model = reference.random_logic(rng, [(), ("A",), ("B",), ("A[0]", "B")])
    rows = [{"A": a, "B": b, "n": 3} for a, b in product((0, 1), repeat=2)]
    halves = [0.5] * len(reference.features(model))
    for row in rows:  # mostly data that the model can produce
        row["k"] = rng.binomial(3, reference.probability(model, halves, row) if seed % 5 else 0.5)
    found = log_evidence(f"k/n ~ {reference.text(model)}", pd.DataFrame(rows))
    assert found == pytest.approx(reference.log_evidence(model, rows), abs=1e-11)


def test_a_certain_effect_that_is_lacking_names_its_row(caplog):
    assert log_evidence("k/n ~ !A", TWO_CAUSES) == -np.inf
    assert "row 0 lacks the effect" in caplog.text


def test_data_that_contradict_the_polarity_do_not_underflow():
    data = {"A": [1, 0], "k": [0, 1500], "n": [1500, 1500]}
    value = reference.log(reference.generative_table(0, 1500, 1500, 1500))
    assert value < -2000
    assert log_evidence("k/n ~ 1 + A", data, tolerance=0) == pytest.approx(value, abs=1e-9)
    assert log_evidence("k/n ~ 1 + A", data) == pytest.approx(value, abs=1e-6)


def test_sharp_prior_against_the_data():
    found = log_evidence("k/n ~ 1", {"k": [3], "n": [2000]}, prior="beta(5000,2)")
    assert found == pytest.approx(betaln(5003, 1999) - betaln(5000, 2), abs=1e-9)


def test_lone_weights_have_no_limit_on_their_trials():
    data = {"site": ["a", "b"], "k": [3, 10**8], "n": [10, 10**9]}
    assert log_evidence("k/n ~ site", data) == pytest.approx(betaln(4, 8) + betaln(10**8 + 1, 9 * 10**8 + 1), rel=1e-13)


def test_trials_counts_and_weighted_rows_agree():
    weighted = pd.concat(
        [TWO_CAUSES.assign(y=1, w=TWO_CAUSES.k), TWO_CAUSES.assign(y=0, w=TWO_CAUSES.n - TWO_CAUSES.k)]
    )
    trials = weighted.iloc[np.repeat(np.arange(8), weighted.w)].sample(frac=1, random_state=0)
    found = [
        log_evidence("k/n ~ 1 + A - B", TWO_CAUSES),
        log_evidence("y ~ 1 + A - B", weighted, count="w"),
        log_evidence("y ~ 1 + A - B", trials),
    ]
    assert found == pytest.approx([-22.138926389031617] * 3, abs=1e-11)


def test_a_weight_that_is_never_on_changes_nothing():
    data = TWO_CAUSES.assign(Z=0)
    assert log_evidence("k/n ~ 1 + A +- Z", data) == pytest.approx(log_evidence("k/n ~ 1 + A", data), abs=1e-12)
    assert log_evidence("k/n ~ 1 + A", TWO_CAUSES.assign(k=0, n=0)) == 0
    assert log_evidence("k/n ~ Z", data.assign(k=0)) == 0


def studies(count, seed=0):
    rng = np.random.default_rng(seed)
    n = rng.integers(3, 15, 2 * count)
    sites = np.repeat([f"s{i}" for i in range(count)], 2)
    return pd.DataFrame({"site": sites, "A": [0, 1] * count, "k": rng.integers(0, n + 1), "n": n})


def test_each_level_has_its_own_polarity():
    data = studies(60)
    expected = 0
    for _, ((k0, n0), (k1, n1)) in (
        (site, rows[["k", "n"]].to_numpy().tolist()) for site, rows in data.groupby("site")
    ):
        table = (k1, n1, k0, n0)
        expected += reference.log((reference.generative_table(*table) + reference.preventive_table(*table)) / 2)
    assert log_evidence("k/n ~ site +- site:A", data) == pytest.approx(expected, abs=1e-9)


def test_many_studies_that_share_a_cause():
    data = studies(200)
    x, w = np.polynomial.legendre.leggauss(1000)
    shared, mass = (x + 1) / 2, w / 2
    x, w = np.polynomial.legendre.leggauss(16)
    base, total = (x[:, None] + 1) / 2, np.log(mass)
    for _, rows in data.groupby("site"):
        (k0, n0), (k1, n1) = rows[["k", "n"]].to_numpy()
        p = base + shared - base * shared
        total = total + np.log(w / 2 @ (base**k0 * (1 - base) ** (n0 - k0) * p**k1 * (1 - p) ** (n1 - k1)))
    assert log_evidence("k/n ~ site + A", data) == pytest.approx(np.logaddexp.reduce(total), abs=1e-8)


def test_groups_of_unequal_size_and_design_equal_separate_calls():
    rng = np.random.default_rng(1)
    groups = {
        name: TWO_CAUSES.iloc[rows].assign(n=n, k=rng.integers(0, n + 1, len(rows)))
        for name, rows, n in [
            ("z", [0, 1, 2, 3], 5),
            ("a", [0, 2], 900),
            ("m", [3], 1),
            ("b", [0, 1], 900),
            ("e", [1], 0),
        ]
    }
    data = pd.concat([rows.assign(lab=name) for name, rows in groups.items()])
    together = log_evidence("k/n ~ 1 + A*B", data, by="lab")
    assert together.index.tolist() == list(groups)
    assert together.tolist() == pytest.approx([log_evidence("k/n ~ 1 + A*B", rows) for rows in groups.values()])


@pytest.mark.parametrize("formula", ["k/n ~ site + A +- site:A", "k/n ~ site + A[0]:site[!s0]"])
def test_groups_that_each_have_their_own_levels(monkeypatch, formula):
    monkeypatch.setattr("nlj.dataset.blocks._CELL_ENTRIES", 16)
    data = studies(24).assign(lab=np.repeat(np.arange(12), 4), n=14).sample(frac=1, random_state=0)
    together = log_evidence(formula, data, by="lab")
    elsewhere = data[data.site == "s0"].assign(k=0, n=0)
    apart = {lab: log_evidence(formula, pd.concat([rows, elsewhere])) for lab, rows in data.groupby("lab")}
    assert together.to_dict() == pytest.approx(apart, abs=1e-11)


@pytest.mark.parametrize(("entries", "held", "compiles"), [(7, 10**6, True), (300, 300, True), (70, 70, False)])
def test_small_blocks_give_the_same_result(monkeypatch, entries, held, compiles):
    data = pd.concat([TWO_CAUSES.assign(lab=i, k=TWO_CAUSES.k // (i + 1)) for i in range(3)])
    expected = log_evidence("k/n ~ 1 + A + B +- A:B", data, by="lab")
    monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0 if compiles else np.inf)
    monkeypatch.setattr("nlj.util.blocks.block_entries", lambda: entries)
    monkeypatch.setattr(blocks, "_NUMPY_ENTRIES", entries)
    monkeypatch.setattr("nlj.inference.quadrature.grid._HELD_ENTRIES", held)
    monkeypatch.setattr(blocks, "_MOST_SHRINKING", 1)  # so that there are remainders
    backend.compiled(eliminate).clear_cache()
    assert log_evidence("k/n ~ 1 + A + B +- A:B", data, by="lab").tolist() == pytest.approx(
        expected.tolist(), abs=1e-11
    )
    backend.compiled(eliminate).clear_cache()


def test_compare_orders_by_group_then_model():
    data = pd.concat([TWO_CAUSES.assign(model="late"), TWO_CAUSES.assign(model="early", k=3)])
    result = nlj.compare(["k/n ~ 1 + A", "k/n ~ 1"], data, by="model")
    assert " ".join(result) == "input_model model log_evidence error method support probability possible"
    assert result.input_model.tolist() == ["late", "late", "early", "early"]
    assert result.model.tolist() == ["k/n ~ 1 + A", "k/n ~ 1"] * 2
    assert result.log_evidence[1] == pytest.approx(betaln(24, 19))
    assert result.support[1] == result.log_evidence[1] - result.log_evidence[0]
    assert result.probability[1] == pytest.approx(1 / (1 + np.exp(-result.support[1])))


@pytest.mark.parametrize("combine", ["noisy-logical", "linear"])
def test_impossible_data_name_their_row(caplog, combine):
    result = nlj.compare(["k/n ~ 1", "k/n ~ A + B"], TWO_CAUSES.set_axis(list("wxyz")), combine=combine)
    assert result.log_evidence[1] == -np.inf
    assert result.possible.tolist() == [True, False]
    assert result.probability.tolist() == [1, 0]
    assert "row w" in caplog.text
    assert "1 +" in caplog.text


def test_float64_without_touching_the_global_setting():
    assert not jax.config.jax_enable_x64
    assert log_evidence("k/n ~ 1", TWO_CAUSES) == pytest.approx(betaln(24, 19), abs=1e-13)
    assert not jax.config.jax_enable_x64


def test_small_data_compile_nothing_and_similar_data_reuse_a_kernel(compiles, monkeypatch):
    log_evidence("k/n ~ 1 + A - B", TWO_CAUSES)
    assert not compiles
    monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0)
    log_evidence("k/n ~ 1 + A - B", TWO_CAUSES.assign(n=60))
    compiles.clear()
    log_evidence("k/n ~ 1 + A - B", TWO_CAUSES.assign(k=[4, 0, 3, 3], n=[58, 61, 59, 60]))
    assert not compiles


def test_too_many_coupled_weights_are_refused_at_once():
    start = time.perf_counter()
    with pytest.raises(nlj.TooLargeError, match="1,200 weights"):
        nlj.evidence("y ~ 1 + .", pd.DataFrame(np.eye(50, 1200) == 0).rename(columns={0: "y"}))
    assert time.perf_counter() - start < 10


@pytest.mark.parametrize("prior", ["gamma(1,1)", "beta(0,1)", "beta(nan,1)", "beta(a,b)", "beta(1)"])
def test_bad_prior(prior):
    with pytest.raises(nlj.InputError, match="prior"):
        nlj.evidence("k/n ~ 1", TWO_CAUSES, prior=prior)
