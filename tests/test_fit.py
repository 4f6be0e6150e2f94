import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import xlog1py, xlogy
from scipy.stats import beta, chi2

import nlj
from nlj.inference.optimise import newton

STATES = pd.DataFrame(product((0, 1), repeat=3), columns=list("ABC"))


def one_cause(absent, present, n=8):
    return {"A": [0, 1], "k": [absent, present], "n": [n, n]}


def binomial(k, n, p):
    return np.sum(xlogy(k, p) + xlog1py(n - k, -p))


@pytest.mark.parametrize(
    ("terms", "data", "weights"),
    [
        ("1 + A", one_cause(2, 6), [0.25, 2 / 3]),
        ("1 - A", one_cause(6, 2), [0.75, 2 / 3]),
        ("1 +- A", one_cause(6, 2), [0.75, 2 / 3]),
        ("1 + A", one_cause(6, 2), [0.5, 0]),
        ("1 + A", one_cause(3, 3), [0.375, 0]),
        ("1 + A", one_cause(0, 8), [0, 1]),
        ("1 - A", one_cause(8, 0), [1, 1]),
        ("1 + A", one_cause(3, 50, 10**12), [3e-12, 47e-12]),
    ],
)
def test_chengs_power(terms, data, weights):
    found = nlj.fit(f"k/n ~ {terms}", data)
    assert found.weights.tolist() == pytest.approx(weights, rel=1e-6, abs=0)
    assert found.identified.all()
    assert found.predict(data) == pytest.approx(found.circuit([[0], [1]]))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 7, 8])
def test_no_other_optimiser_finds_more(seed):
    rng = np.random.default_rng(seed)
    pool = [("A",), ("B",), ("C[0]",), ("A", "B")]
    model = reference.random_logic(rng, [(), *pool]) if seed % 3 == 0 else reference.random_model(rng, [*pool, ()])
    rows, size = STATES.to_dict("records"), len(reference.features(model))
    truth = rng.uniform(0.2, 0.9, size)
    k = rng.binomial(
        30, np.clip([reference.probability(reference.polarities(model)[0], truth, row) for row in rows], 0, 1)
    )
    best = -np.inf
    for settled, _ in product(reference.polarities(model), range(3)):

        def loss(w, settled=settled):
            return -binomial(k, 30, np.clip([reference.probability(settled, w, row) for row in rows], 0, 1))

        best = max(best, -minimize(loss, rng.uniform(0.1, 0.9, size), bounds=[(1e-6, 1 - 1e-6)] * size).fun)
    found = nlj.fit(f"k/n ~ {reference.text(model)}", STATES.assign(k=k, n=30))
    assert found.log_likelihood > best - 1e-7
    assert binomial(k, 30, found.predict(STATES).clip(0, 1)) == pytest.approx(found.log_likelihood, abs=1e-8)


def test_many_unknown_polarities():
    sites = np.repeat([f"s{i}" for i in range(12)], 2)
    k = np.array([(10, 4 if i % 3 else 15) for i in range(12)]).ravel()
    found = nlj.fit("k/n ~ site +- site:A", {"site": sites, "A": [0, 1] * 12, "k": k, "n": 20})
    assert found.log_likelihood == pytest.approx(binomial(k, 20, k / 20))
    assert found.summary().gate[12:].tolist() == ["or", "and-not", "and-not"] * 4


def test_profile_intervals_and_criteria():
    found = nlj.fit("k/n ~ 1 + A", one_cause(5, 13, 24))

    def fall(w):
        profile = minimize_scalar(
            lambda b: -binomial(np.array([5, 13]), 24, np.array([b, b + w - b * w])),
            bounds=(0, 1),
            options={"xatol": 1e-10},
        )
        return found.log_likelihood + profile.fun - chi2.ppf(0.9, 1) / 2

    row = found.summary(0.9).iloc[1]
    assert (row.lower, row.upper) == pytest.approx(
        (brentq(fall, 0, row.weight), brentq(fall, row.weight, 0.99)), abs=1e-6
    )
    assert (found.aic, found.bic) == pytest.approx(np.array([4, 2 * np.log(48)]) - 2 * found.log_likelihood)
    ends = nlj.fit("k/n ~ 1 + A", one_cause(0, 24, 24)).summary()
    edge = np.exp(-chi2.ppf(0.95, 1) / 48)
    assert (ends.lower[0], ends.upper[0], ends.lower[1], ends.upper[1]) == pytest.approx(
        (0, 1 - edge, edge, 1), abs=1e-6
    )


def test_weights_that_the_data_do_not_identify():
    data = pd.DataFrame(one_cause(2, 6)).assign(twin=[0, 1], never=0)
    found = nlj.fit("k/n ~ 1 + A + twin + never", data)
    rows = found.summary().set_index("term")
    assert rows.identified.tolist() == [True, False, False, False]
    assert rows.weight.isna().tolist() == [False, True, True, True]
    np.testing.assert_allclose(rows[["lower", "upper"]][1:], [[0, 2 / 3], [0, 2 / 3], [0, 1]], atol=1e-4)
    assert (1 - found.weights["A"]) * (1 - found.weights["twin"]) == pytest.approx(1 / 3)
    assert found.aic == pytest.approx(4 - 2 * found.log_likelihood)
    assert nlj.fit("k/n ~ 1 + A + twin", data.assign(k=[4, 1])).identified.all()  # both are held at 0
    assert nlj.fit("k/n ~ 1 + A", one_cause(8, 8)).identified.tolist() == [True, False]  # a ceiling
    assert not nlj.fit("k/n ~ 1 + A + never", data, prior="beta(2,2)").identified["never"]


def test_map_under_a_prior():
    found = nlj.fit("k/n ~ 1", {"k": [0], "n": [8]}, prior="beta(3,2)")
    assert (found.weights["1"], found.log_likelihood) == pytest.approx((2 / 11, 8 * np.log(9 / 11)))


def test_groups_equal_separate_fits():
    rng = np.random.default_rng(0)
    data = pd.concat(
        [STATES.assign(lab=f"lab{i}", n=20, k=rng.integers(0, 21, 8)).iloc[: 8 - i % 3] for i in range(60)]
    )
    together = nlj.fit("k/n ~ 1 + A +- B - C", data, by="lab")
    assert together.weights.shape == (60, 4)
    for lab in ("lab0", "lab31", "lab59"):
        alone = nlj.fit("k/n ~ 1 + A +- B - C", data[data.lab == lab])
        assert together.log_likelihood[lab] == pytest.approx(alone.log_likelihood, abs=1e-8)
        assert together.predict(data)[data.lab == lab] == pytest.approx(alone.predict(data[data.lab == lab]), abs=1e-5)
    assert together.summary().eval("lower <= upper").all()


def test_many_distinct_rows_agree_with_their_cells():
    rng = np.random.default_rng(0)
    x = rng.random((30_000, 24)) < np.r_[0.0005, 0, np.full(22, 0.3)]
    y = rng.random(len(x)) > 0.9 * np.exp(x @ np.log1p(-np.r_[0.999, 0.5, 0, 0, rng.uniform(0, 0.3, 20)]))
    data = pd.DataFrame(x).add_prefix("x").assign(y=y)
    packed = nlj.fit("y ~ 1 + .", data)
    cells = nlj.fit("y ~ 1 + .", pd.concat([data.assign(g=0), data[:9].assign(g=1)]), by="g")
    (block,) = packed._dataset.blocks((), for_fit=True)
    assert len(block.counts.events) == len(x)  # the rows were not merged
    assert packed.log_likelihood == pytest.approx(cells.log_likelihood[0], abs=1e-8)
    assert packed.identified.index[~packed.identified].tolist() == ["x1"]
    assert packed.weights["x0"] == 1
    assert packed.summary().eval("not identified or lower <= weight <= upper").all()


def test_failures_are_errors(monkeypatch):
    with pytest.raises(nlj.InputError, match="row 0 has the effect"):
        nlj.fit("k/n ~ A", one_cause(2, 6))
    with pytest.raises(nlj.InputError, match="no maximum"):
        nlj.fit("k/n ~ 1", one_cause(2, 6), prior="beta(0.5,1)")
    monkeypatch.setattr(newton.Options, "on", lambda _, tolerance: newton.Options(tolerance, max_steps=1))
    with pytest.raises(nlj.ConvergenceError, match="did not converge"):
        nlj.fit("k/n ~ 1 + A", one_cause(2, 6))


@pytest.mark.parametrize(("prior", "a", "b"), [("uniform", 1, 1), ("beta(0.5,3)", 0.5, 3), ("beta(200,100)", 200, 100)])
def test_exact_posterior_of_a_lone_weight_is_a_beta(prior, a, b):
    found = nlj.posterior("k/n ~ 1 + never", {"k": [3], "n": [300], "never": [0]}, prior=prior)
    for row, known in zip(found.summary(0.9).itertuples(), (beta(a + 3, b + 297), beta(a, b)), strict=True):
        assert (row.mean, row.sd) == pytest.approx((known.mean(), known.std()), abs=1e-12)
        assert (row.lower, row.upper) == pytest.approx(known.interval(0.9), abs=2e-6)
    np.testing.assert_allclose(
        found.density(10)["never"], 10 * np.diff(beta(a, b).cdf(np.linspace(0, 1, 11))), atol=1e-4
    )


def test_sampled_posterior_agrees_with_the_exact_one():
    data = STATES[::2].assign(k=[1, 2, 9, 5], n=11)
    for formula in ("k/n ~ 1 + A + B", "k/n ~ 1 + (A - B)"):
        exact, sampled = (nlj.posterior(formula, data, method=method) for method in ("auto", "sampled"))
        wanted, found = exact.summary(), sampled.summary()
        assert (exact.method, sampled.method) == ("exact", "sampled")
        assert ((found["mean"] - wanted["mean"]).abs() < 4 * found.error).all()
        np.testing.assert_allclose(found[["sd", "lower", "upper"]], wanted[["sd", "lower", "upper"]], atol=0.04)
        np.testing.assert_allclose(sampled.predict(STATES), exact.predict(STATES), atol=0.01)
    assert sampled.to_arviz().posterior["weight"].dims == ("chain", "draw", "term")


@pytest.mark.parametrize(
    "terms", ["1 + x4 + x5 + x6 + x7 + x8 + x0:x1 - x2:x3 + x9 + x10 - x11", "1 + (x0 - x1) + x2[0]"]
)
def test_minibatches_reach_the_full_fit(terms):
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(12)]
    size = 11 if "x11" in terms else 4
    truth, x = nlj.circuit(terms, rng.uniform(0.1, 0.7, size), names), rng.random((40_000, 12)) < 0.2
    y = rng.random(len(x)) < truth(x)
    found = nlj.fit_minibatch(truth.with_weights([0.5] * size), sparse.csr_array(x), y)
    best = nlj.fit(f"y ~ {truth.formula}", pd.DataFrame(x, columns=names).assign(y=y)).log_likelihood
    assert best - 1 < found.log_prob(x, y).sum() <= best + 1e-6


def test_minibatch_refusals():
    with pytest.raises(nlj.InputError, match="cannot produce row 1"):
        nlj.fit_minibatch(nlj.circuit("A", [0.5]), [[1], [0]], [1, 1])
    with pytest.raises(nlj.InputError, match="not 2"):
        nlj.fit_minibatch(nlj.circuit("A", [0.5]), [[1], [2]], [1, 1])


def test_command_line(run):
    pd.DataFrame(one_cause(2, 6)).assign(never=0).to_csv("data.csv", index=False)
    status, out, _ = run("fit", "data.csv", "k/n ~ 1 + A + never", "--json", "--save", "fit.json", "--plot", "fit.png")
    assert (status, [row["weight"] for row in json.loads(out)]) == (0, pytest.approx([0.25, 2 / 3, None]))
    assert nlj.load("fit.json")([1, 0]) == pytest.approx(0.75)
    status, out, _ = run("fit", "data.csv", "k/n ~ 1 + A", "--posterior", "--json", "--plot", "posterior.png")
    mean = reference.generative_table(6, 8, 2, 8, 1) / reference.generative_table(6, 8, 2, 8)
    assert (status, json.loads(out)[1]["mean"]) == (0, pytest.approx(mean))
    assert len(list(Path().glob("*.png"))) == 2


@pytest.mark.parametrize("terms", ["1 + A*B*C", "1 + A - B +- C", "1 + (A - B) + C"])
@pytest.mark.parametrize("most_trials", [2, 10**7])
def test_data_that_fit_badly_still_converge(terms, most_trials):
    rng = np.random.default_rng(0)
    n = rng.integers(0, most_trials + 1, 800)
    data = pd.concat([STATES] * 100).assign(
        lab=np.arange(800) // 8, n=n, k=rng.binomial(n, rng.choice([0, 0.1, 0.5, 1], 800))
    )
    rows = nlj.fit(f"k/n ~ {terms}", data, by="lab").summary()
    assert rows.eval("not identified or lower - 1e-6 <= weight <= upper + 1e-6").all()


@pytest.mark.parametrize("terms", ["1 + .", "(1 + .) - x0 +- x1"])
def test_profiles_in_a_shared_metric_are_newtons(terms, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.random((1500, 8)) < 0.3
    y = rng.random(1500) < nlj.circuit("1 + .", [0.1, 0, 0.3, 0, 0.6, 0, 0.05, 1, 0.2], list("abcdefgh"))(x)
    found = nlj.fit(f"y ~ {terms}", pd.DataFrame(x).add_prefix("x").assign(y=y))
    expected = found.summary()[["lower", "upper"]]
    monkeypatch.setattr("nlj.likelihood.protocol._COSTLY_CURVATURE", 0)
    assert np.abs(found.summary()[["lower", "upper"]] - expected).max().max() < 1e-4


@pytest.mark.parametrize("prior", ["uniform", "beta(1.2,1)"])
@pytest.mark.parametrize("terms", ["1 + .", ".", "(1 + .) - x0"])
def test_bold_steps_end_where_cautious_ones_do(terms, prior, monkeypatch):
    """Most causes do nothing, and in half of the data sets the model is wrong."""
    rng = np.random.default_rng(1)
    x = rng.random((8, 600, 7)) < rng.uniform(0.02, 0.6, (8, 1, 7))
    p = np.where(np.arange(8)[:, None] % 2, 0.05 + 0.7 * x[..., 1], 0.1 + 0.8 * (x[..., 1] ^ x[..., 2]))
    y = (rng.random(p.shape) < p) & x.any(2)
    data = pd.DataFrame(x.reshape(-1, 7)).add_prefix("x").assign(y=y.ravel(), set=np.arange(8).repeat(600))
    cautious = nlj.fit(f"y ~ {terms}", data, by="set", prior=prior)
    monkeypatch.setattr("nlj.likelihood.protocol._COSTLY_CURVATURE", 0)
    bold = nlj.fit(f"y ~ {terms}", data, by="set", prior=prior)
    assert bold.log_likelihood.tolist() == pytest.approx(cautious.log_likelihood.tolist(), abs=1e-5)
    assert np.abs(bold.weights - cautious.weights)[cautious.identified].max().max() < 1e-4
