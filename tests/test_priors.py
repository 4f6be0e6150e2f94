import json
from itertools import combinations, product
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from jax.test_util import check_grads
from scipy.integrate import dblquad, quad

import nlj
from nlj.inference import subsets

TABLE = {"A": [0, 1], "k": [2, 6], "n": [8, 8]}
THREE = pd.DataFrame(product((0, 1), repeat=3), columns=list("ABP")).assign(k=[1, 0, 2, 1, 5, 2, 6, 3], n=6)


def sparse_strong(likelihood, sign, alpha, beta):
    """The densities as Lu et al. print them, integrated by SciPy."""

    def density(w1, w0):
        if sign == "+":
            return np.exp(-beta * (1 - w1)) * (np.exp(-alpha * (w0 + 1 - w1)) + np.exp(-alpha * (1 - w0 + w1)))
        return np.exp(-beta * (1 - w1) - alpha * (1 - w0)) * (np.exp(-alpha * (1 - w1)) + np.exp(-alpha * w1))

    whole = dblquad(lambda w1, w0: density(w1, w0) * likelihood(w0, w1), 0, 1, 0, 1, epsabs=0)[0]
    return whole / dblquad(density, 0, 1, 0, 1, epsabs=0)[0]


def table_likelihood(sign):
    def likelihood(w0, w1):
        p = w0 + w1 - w0 * w1 if sign == "+" else w0 * (1 - w1)
        return w0**2 * (1 - w0) ** 6 * p**6 * (1 - p) ** 2

    return likelihood


def test_sparse_strong_against_quadrature():
    expected = {sign: sparse_strong(table_likelihood(sign), sign, 3, 40) for sign in "+-"}
    expected["+-"] = (expected["+"] + expected["-"]) / 2
    for sign, value in expected.items():
        found = nlj.compare(["k/n ~ 1", f"k/n ~ 1 {sign} A"], TABLE, prior="sparse-strong(3,40)")
        assert found.log_evidence[1] == pytest.approx(np.log(value), abs=1e-8)
        direction = {"+": "generative", "-": "preventive", "+-": "either"}[sign]
        assert found.support[1] == pytest.approx(nlj.causal_support(6, 8, 2, 8, direction, prior="sparse-strong(3,40)"))


def test_bare_sparse_strong_has_two_betas():
    table = {"a": [6], "b": [2], "c": [2], "d": [6]}
    bare, structure, strength = (nlj.support(table, prior=f"sparse-strong{x}") for x in ("", "(5,20)", "(5,0)"))
    assert (bare.support[0], bare.strength[0]) == (structure.support[0], strength.strength[0])
    assert nlj.posterior("k/n ~ 1 + A", TABLE, prior="sparse-strong").mean["A"] == pytest.approx(bare.strength[0])


def test_sparse_strong_at_large_counts():
    found = (nlj.causal_support(900, 2500, 800, 2500, prior="sparse-strong", tolerance=x) for x in (None, 0))
    assert next(found) == pytest.approx(next(found), abs=2e-6)


def test_logical_prior_is_a_mixture_of_ends_and_the_uniform():
    m, likelihood = 0.6, table_likelihood("+")

    def mean(function):
        return m / 2 * (function(0.0) + function(1.0)) + (1 - m) * quad(function, 0, 1, epsabs=0)[0]

    value = mean(lambda w0: mean(lambda w1: likelihood(w0, w1)))
    strength = mean(lambda w0: mean(lambda w1: w1 * likelihood(w0, w1))) / value
    assert nlj.evidence("k/n ~ 1 + A", TABLE, prior="logical(0.6)").log_evidence == pytest.approx(np.log(value))
    assert nlj.support({"a": [6], "b": [2], "c": [2], "d": [6]}, prior="logical(.6)").strength[0] == pytest.approx(
        strength
    )
    assert nlj.posterior("k/n ~ 1 + A", TABLE, prior="logical(0.6)").mean["A"] == pytest.approx(strength)


def test_logical_limit_counts_boolean_circuits():
    data = {"A": [1, 0, 0], "B": [0, 1, 0], "C": [1, 1, 0], "k": [10**7, 10**7, 0], "n": [10**7] * 3}
    found = nlj.compare(["k/n ~ 1 + A + B + C", "k/n ~ 1"], data, prior="logical(1)")
    assert found.log_evidence.tolist() == pytest.approx([np.log(5 / 16), -np.inf])
    assert set(found.method) == {"exact"}


def test_one_prior_a_term():
    data = {"A": [1, 0, 0], "B": [0, 1, 0], "C": [0, 0, 1], "k": [1, 1, 1], "n": [1, 1, 1]}
    prior = {"A": "beta(1,9)", "B": "logical(0.5)", ".": "beta(3,1)"}
    assert nlj.evidence("k/n ~ A + B + C", data, prior=prior).log_evidence == pytest.approx(np.log(0.1 * 0.5 * 0.75))
    modes = nlj.fit("k/n ~ A + B + C", data, prior={"A": "beta(1,4)", "C": "beta(2,3)"}).weights
    assert modes.tolist() == pytest.approx([0.25, 1, 0.5])


def test_a_levels_own_prior_follows_it_into_its_group():
    data = pd.DataFrame({"lab": [1, 1, 1, 2, 2, 2], "site": list("uvwxyz"), "k": 1, "n": 1})
    found = nlj.evidence("k/n ~ site", data, by="lab", prior={"site[y]": "beta(1,9)"}).log_evidence
    assert np.exp(found).tolist() == pytest.approx([1 / 8, 1 / 40])


@pytest.mark.parametrize(
    ("formula", "prior", "message"),
    [
        ("k/n ~ 1 + A + B", "sparse-strong", "defined for 1"),
        ("k/n ~ A", "sparse-strong", "defined for 1"),
        ("k/n ~ 1 + A", "sparse-strong(5)", "alpha, beta"),
        ("k/n ~ 1 + A", "logical(1.5)", "between 0 and 1"),
        ("k/n ~ 1 + A", {"a1": "uniform"}, "'a1'"),
        ("k/n ~ 1 + A", {"A": "sparse-strong"}, "together"),
    ],
)
def test_priors_that_do_not_apply(formula, prior, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.evidence(formula, THREE, prior=prior)


@pytest.mark.parametrize(
    ("family", "point"), [("beta", (2.0, 0.7)), ("logical", (0.4,)), ("sparse-strong", (3.0, 11.0))]
)
def test_evidence_is_differentiable_in_the_prior(family, point):
    with jax.enable_x64(True):
        log_evidence = nlj.evidence_function("k/n ~ 1 +- A", TABLE, family)
        expected = nlj.evidence("k/n ~ 1 +- A", TABLE, prior=f"{family}({','.join(map(str, point))})").log_evidence
        assert float(log_evidence(*point)) == pytest.approx(expected, abs=1e-10)
        check_grads(log_evidence, point, order=1, modes=["rev"])


def test_evidence_function_by_term_and_group():
    log_evidence = nlj.evidence_function("k/n ~ 1 + A", THREE, "beta", by="P")
    expected = nlj.evidence("k/n ~ 1 + A", THREE, by="P", prior={"1": "beta(1,2)", "A": "beta(3,2)"}).log_evidence
    assert log_evidence(np.array([1.0, 3.0]), 2.0).tolist() == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("one_grid", [True, False])
def test_subsets_are_the_formulas_written_out(one_grid, monkeypatch):
    if not one_grid:
        monkeypatch.setattr(subsets, "_MAX_POINTS", 0)
    chosen = [c for size in range(4) for c in combinations([" + A", " + B", " - P"], size)]
    formulas = ["k/n ~ 1" + "".join(terms) for terms in chosen]
    found, expected = nlj.compare_subsets("k/n ~ 1 + A + B - P", THREE), nlj.compare(formulas, THREE)
    pd.testing.assert_frame_equal(found.models, expected, rtol=1e-10)
    has_p = expected[expected.model.str.contains("P")]
    means = [nlj.posterior(formula, THREE).mean["P"] for formula in has_p.model]
    assert found.terms.iloc[-1].tolist() == [
        "P",
        pytest.approx(has_p.probability.sum()),
        pytest.approx(has_p.probability @ means),
    ]


def test_subsets_keep_and_polarities():
    found = nlj.compare_subsets("k/n ~ C(B) + A +- P", THREE, keep="B", prior="logical(0.3)").models
    expected = nlj.compare(found.model.tolist(), THREE, prior="logical(0.3)")
    assert len(found) == 4
    assert found.log_evidence.to_numpy() == pytest.approx(expected.log_evidence.to_numpy())


def test_averaged_strength_is_that_of_the_subsets():
    averaged = nlj.support({"a": [6], "b": [2], "c": [2], "d": [6]}).averaged_strength[0]
    assert averaged == pytest.approx(nlj.compare_subsets("k/n ~ 1 + A", TABLE).terms.strength[1])


def test_blickets(shared):
    data = pd.read_csv(shared / "data/human/blicket_active_learning.csv").query("true_rule == 'disjunctive'")
    found = nlj.compare_subsets("effect ~ x1 + x2 + x3 + x4", data, by="participant", prior="logical(0.9)").terms
    truth = data.drop_duplicates("participant").filter(like="true_x").to_numpy().ravel()
    assert ((found.probability > 0.5) == truth).mean() > 0.9


def test_trial_by_trial_is_each_prefix():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(14, 3)), columns=["who", "A", "y"])
    formulas = ["y ~ 1", "y ~ 1 + A"]
    found = nlj.compare(formulas, data, by="who", by_trial=True)
    for (who, row), own in found.groupby(["who", "row"]):
        prefix = data.loc[:row].query(f"who == {who}")
        assert own.trials.tolist() == [len(prefix)] * 2
        assert own.support.to_numpy() == pytest.approx(nlj.compare(formulas, prefix).support.to_numpy())
    assert len(found) == 28


def test_commands(run):
    THREE.to_csv("three.csv", index=False)
    status, out, _ = run("compare", "three.csv", "k/n ~ 1 + A - P", "--subsets", "--json", "--plot", "terms.png")
    records = json.loads(out)
    assert status == 0
    assert records[0]["probability_A"] == pytest.approx(sum(r["probability"] for r in records if "A" in r["model"]))
    assert run("compare", "three.csv", "k/n ~ 1", "k/n ~ 1 + A", "--by-trial", "--plot", "curves.png")[0] == 0
    assert Path("terms.png").exists()
    assert Path("curves.png").exists()
