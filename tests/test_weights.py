"""Fixed and shared weights, priors by name, and a prior on models."""

import json
from itertools import combinations, product

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from scipy.integrate import dblquad, quad
from scipy.optimize import brentq, minimize_scalar
from scipy.special import betaln, xlog1py, xlogy

import nlj

CELLS = list(product((0, 1), repeat=2))
DATA = pd.DataFrame({"A": [0, 1, 0, 1], "B": [0, 0, 1, 1], "k": [1, 6, 3, 8], "n": 10})
SHARED, FIXED = "k/n ~ 1{0.1} + A{w} + B{w}", "k/n ~ 1{0.2} + A{0.6} +- B{0.3}"


def log_likelihood(p, data=DATA):
    return (xlogy(data.k.to_numpy(), p) + xlog1py((data.n - data.k).to_numpy(), -p)).sum()


def of_shared(w, data=DATA):
    return log_likelihood(1 - 0.9 * (1 - w) ** np.array([0, 1, 1, 2]), data)


OF_FIXED = [log_likelihood(np.array(p)) for p in ([0.2, 0.68, 0.44, 0.776], [0.2, 0.68, 0.14, 0.476])]


def random_problem(seed):
    rng = np.random.default_rng(seed)
    pool = [(), ("A",), ("B",), ("A", "B")]
    if seed % 2:
        model = reference.random_model(rng, pool[::-1])
    else:
        model = [("+", ()), ("+", reference.random_logic(rng, pool[1:]))]
    options = ["w", "w", "w", "v", 0.0, 0.3, 0.85, 1.0]
    ties = {name: options[rng.integers(8)] for name in reference.features(model) if rng.random() < 0.85}
    rows = [{"A": a, "B": b, "n": (n := int(rng.integers(1, 4))), "k": int(rng.integers(n + 1))} for a, b in CELLS]
    return model, ties, rows


@pytest.mark.parametrize("seed", range(40))
def test_evidence_agrees_with_rationals(seed):
    model, ties, rows = random_problem(seed)
    found = nlj.compare([f"k/n ~ {reference.text(model, ties)}"], pd.DataFrame(rows), prior="beta(2,3)", by_trial=True)
    expected = [reference.log_evidence(model, rows[:stop], 2, 3, ties) for stop in (1, 4)]
    assert found.log_evidence[[0, 3]].tolist() == pytest.approx(expected, abs=1e-11)
    assert set(found.method) == {"exact"}


@pytest.mark.parametrize("seed", range(24))
def test_no_point_of_a_grid_fits_better(seed):
    model, ties, rows = random_problem(seed)
    formula, data, names = f"k/n ~ {reference.text(model, ties)}", pd.DataFrame(rows), reference.features(model)
    owners = [ties.get(name, name) for name in names]
    free = list(dict.fromkeys(owner for owner in owners if not isinstance(owner, float)))
    grid = dict(zip(free, np.meshgrid(*[np.linspace(0, 1, 21)] * len(free)), strict=True))
    weights = [grid.get(owner, owner) for owner in owners]
    best = max(
        np.max(
            sum(
                xlogy(count, reference.probability(settled, weights, row, effect))
                for row in rows
                for effect, count in ((True, row["k"]), (False, row["n"] - row["k"]))
            )
        )
        for settled in reference.polarities(model)
    )
    if best == -np.inf:
        with pytest.raises(nlj.InputError, match="cannot produce"):
            nlj.fit(formula, data)
        return
    found = nlj.fit(formula, data)
    assert best - 1e-9 <= found.log_likelihood == pytest.approx(log_likelihood(found.predict(data), data), abs=1e-7)
    assert (found.summary().lower <= found.summary().upper).all()


@pytest.mark.parametrize(("method", "scale"), [("adaptive", 5000), ("sampled", 50)])
def test_other_routes(method, scale, monkeypatch):
    data = DATA.assign(k=DATA.k * scale, n=DATA.n * scale)
    if method == "sampled":
        monkeypatch.setattr("nlj.inference.results._WORK", {0: 1, 1: 1, 2: 2**31})
    top = minimize_scalar(lambda w: -of_shared(w, data), bounds=(0, 1))
    mass = quad(lambda w: np.exp(of_shared(w, data) + top.fun), 0.3, 0.7, points=[top.x])[0]
    found = nlj.evidence(SHARED, data)
    assert (found.log_evidence, found.method) == (
        pytest.approx(np.log(mass) - top.fun, abs=4 * found.error + 1e-6),
        method,
    )


def test_fit_intervals_and_posterior_of_a_shared_weight():
    top = minimize_scalar(lambda w: -of_shared(w), bounds=(0, 1), options={"xatol": 1e-10})
    limits = [brentq(lambda w: of_shared(w) + top.fun + 1.920729, top.x, end) for end in (0.01, 0.99)]
    found = nlj.fit(SHARED, DATA)
    assert found.weights.to_dict() == {"w": pytest.approx(top.x)}
    assert found.aic == pytest.approx(2 + 2 * top.fun)
    rows = found.summary().set_index("term")[["weight", "lower", "upper"]]
    assert rows.to_numpy() == pytest.approx(np.array([[0.1] * 3, [top.x, *limits]]), abs=1e-5)
    assert found.circuit.weights == pytest.approx([0.1, top.x, top.x])
    traced = nlj.fit_function(SHARED, DATA)(DATA.k.to_numpy(), 10)
    assert (*traced.weights, traced.log_likelihood) == pytest.approx((top.x, -top.fun), abs=1e-4)

    def mean(function):
        mass, moment = (
            quad(lambda w, f=f: f(w) * w**4 * np.exp(of_shared(w) + top.fun), 0, 1)[0] for f in (np.sign, function)
        )
        return moment / mass

    belief = nlj.posterior(SHARED, DATA, prior={"w": "beta(5,1)"})
    assert belief.summary()["mean"].tolist() == pytest.approx([0.1, mean(lambda w: w)])
    assert belief.predict({"A": [1], "B": [1]}) == pytest.approx(mean(lambda w: 1 - 0.9 * (1 - w) ** 2))
    assert belief.draws.mean() == pytest.approx(belief.mean["w"], abs=0.01)
    expected = nlj.evidence(SHARED, DATA, prior="beta(5,1)").log_evidence
    assert nlj.evidence_function(SHARED, DATA, "beta")(5.0, 1.0) == pytest.approx(expected, abs=1e-4)


def test_a_shared_weight_lists_its_gates():
    assert nlj.fit("k/n ~ 1 + A{w} - B{w}", DATA).summary().gate.tolist() == ["or", "or, and-not"]


def test_no_free_weight():
    evidence, generative = np.logaddexp(*OF_FIXED) - np.log(2), 1 / (1 + np.exp(OF_FIXED[1] - OF_FIXED[0]))
    assert nlj.evidence(FIXED, DATA).log_evidence == pytest.approx(evidence)
    assert nlj.evidence_function(FIXED, DATA, "beta")(1.0, 1.0) == pytest.approx(evidence)
    found, belief = nlj.fit(FIXED, DATA), nlj.posterior(FIXED, DATA, prior="logical(0.5)")
    assert (found.log_likelihood, found.aic) == pytest.approx((OF_FIXED[0], -2 * OF_FIXED[0]))
    assert (str(found.circuit), len(found.weights)) == ("1{0.2} + A{0.6} + B{0.3}", 0)
    assert found.summary().weight.tolist() == belief.summary()["mean"].tolist() == [0.2, 0.6, 0.3]
    assert belief.summary().generative[2] == pytest.approx(generative)
    assert belief.predict({"A": [0], "B": [1]}) == pytest.approx(0.14 + 0.3 * generative)
    assert nlj.posterior("k/n ~ 1{0.2}", DATA).draws.shape == (4, 1000, 0)
    traced = jax.vmap(nlj.fit_function(FIXED, DATA), (0, None))(np.array([DATA.k, [2, 7, 1, 4]]), 10)
    assert traced.generative.tolist() == [[True], [False]]
    assert traced.log_likelihood[0] == pytest.approx(OF_FIXED[0], abs=1e-4)


@pytest.mark.parametrize("scale", [1, 10**6])
def test_a_certain_cause_can_rule_data_out(scale):
    data = DATA.assign(k=DATA.k * scale, n=DATA.n * scale)
    for formula in ("k/n ~ 1 + A{1} + B", "k/n ~ 1 + B +- A{1}"):
        assert nlj.evidence(formula, data).log_evidence == -np.inf
        for function in (nlj.fit, nlj.posterior):
            with pytest.raises(nlj.InputError, match="cannot produce"):
                function(formula, data)
    assert scale > 1 or nlj.fit_function("1 + A{1}", DATA)(DATA.k.to_numpy(), 10).log_likelihood == -np.inf


def test_subsets_take_one_term_at_a_time():
    terms = [" + A{w}", " + B{w}", " - A:B{0.2}"]
    formulas = ["k/n ~ 1{0.1}" + "".join(some) for size in range(4) for some in combinations(terms, size)]
    found, expected = nlj.compare_subsets(formulas[-1], DATA), nlj.compare(formulas, DATA)
    pd.testing.assert_frame_equal(found.models, expected, rtol=1e-10)
    has_b = expected[expected.model.str.contains("+ B", regex=False)]
    of_b = has_b.probability @ [nlj.posterior(formula, DATA).mean["w"] for formula in has_b.model]
    assert found.terms.strength[[0, 2, 3]].tolist() == pytest.approx([0.1, of_b, 0.2 * found.terms.probability[3]])
    assert nlj.compare_subsets(formulas[-1], DATA, keep="w").models.model.tolist() == [formulas[4], formulas[-1]]


def linear(formula, data=DATA, **options):
    return nlj.evidence(formula, data, combine="linear", **options)


def test_the_linear_rival():
    a, b = DATA.A.to_numpy(), DATA.B.to_numpy()

    def mean(p, top):
        return quad(lambda w: np.exp(log_likelihood(p(w))), 0, top, epsabs=0)[0] / top

    up, down = mean(lambda w: 0.1 + w * (a + b), 0.45), mean(lambda w: 0.1 + w * (a - b), 0.1)
    both = dblquad(lambda w, v: np.exp(log_likelihood(v + 0.3 * b + w * a)), 0, 0.7, 0, lambda v: 0.7 - v, epsabs=0)[0]
    expected = {
        "1{0.1} + A{w} + B{w}": np.log(up),
        "1{0.1} + A{w} +- B{w}": np.log((up + down) / 2),
        "1 + A + B{0.3}": np.log(both / (0.7**2 / 2)),
        "1{0.1} + A{0.5} + B{0.2}": log_likelihood(0.1 + 0.5 * a + 0.2 * b),
        "1{0.1} + A{0.7} + B{0.2}": -np.inf,
    }
    assert {terms: linear(f"k/n ~ {terms}").log_evidence for terms in expected} == pytest.approx(expected)
    for terms in ("1{0.5} + A{0.7}", "1 + A{0.6} + B{0.4}"):
        with pytest.raises(nlj.InputError, match="linear model"):
            linear(f"k/n ~ {terms}")


def test_the_sampled_linear_rival():
    # Five free weights in one cell: their sum, given that it is under 0.8, is 0.8 times a Beta(5, 1).
    data = {name: [1] for name in "ABCDEF"} | {"k": [3], "n": [10]}
    found = linear("k/n ~ 1{0.2} + A{w} + B{w} + C + D + E + F", data, tolerance=0.05)
    mass = quad(lambda x: x**4 * (0.2 + 0.8 * x) ** 3 * (0.8 - 0.8 * x) ** 7, 0, 1)[0]
    assert (found.log_evidence, found.method) == (
        pytest.approx(np.log(mass) - betaln(5, 1), abs=3 * found.error),
        "sampled",
    )


@pytest.fixture
def records(run):
    DATA.to_csv("data.csv", index=False)

    def command(*arguments):
        status, out, err = run(*arguments, "--json")
        assert status == 0, err
        return pd.DataFrame(json.loads(out))

    return command


def test_priors_by_name_or_term_and_on_models(records):
    expected = np.log(quad(lambda w: 5 * w**4 * np.exp(of_shared(w)), 0, 1, epsabs=0)[0])
    for priors in (["w=beta(5,1)"], ["B=beta(5,1)", "beta(2,2)"], ["A=beta(5,1)", "B = beta(5,1)"], [".=beta(5,1)"]):
        found = records("compare", "data.csv", SHARED, *(x for prior in priors for x in ("--prior", prior)))
        assert found.log_evidence[0] == pytest.approx(expected)
    found = records("compare", "data.csv", SHARED, FIXED, "--model-prior", "0.9,0.1")
    assert found.probability[1] / found.probability[0] == pytest.approx(np.exp(found.support[1]) / 9)
    mode = minimize_scalar(lambda w: -of_shared(w) - 4 * np.log(w), bounds=(0, 1)).x
    assert records("fit", "data.csv", SHARED, "--prior", "w=beta(5,1)").weight[1] == pytest.approx(mode, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prior", "1=beta(2,2)"], "fixes its weight"),
        (["--prior", "v=beta(2,2)"], "no free weight: the terms are 'w'"),
        (["--prior", "A=beta(2,2)", "--prior", "B=uniform"], "give one to w"),
        (["--prior", "w=beta(2,2)", "--prior", "w=uniform"], "two priors"),
        (["--prior", "sparse-strong"], "free weights"),
        *((["--model-prior", given], "each of the 1 models") for given in ("0.5,0.5", "-1", "0", "nan", "a")),
    ],
)
def test_bad_priors(run, records, options, message):
    status, _, err = run("compare", "data.csv", SHARED, *options)
    assert (status, message in " ".join(err.split())) == (2, True), err


@pytest.mark.parametrize("formula", [SHARED, FIXED])
def test_a_fit_is_saved_and_used(records, formula):
    records("fit", "data.csv", formula, "--save", "model.json", "--posterior")
    expected = nlj.fit(formula, DATA).predict(DATA)
    assert records("predict", "model.json", "data.csv").probability.tolist() == pytest.approx(expected)
    assert records("table", "model.json").probability.tolist() == pytest.approx(expected[[0, 2, 1, 3]])


@pytest.mark.parametrize("seed", range(20))
def test_a_printed_circuit_reads_back(seed):
    rng = np.random.default_rng(seed)
    model = reference.random_logic(rng, [(), ("A",), ("B[0]",), ("A", "B")])
    weights = rng.choice([0, 1e-12, 0.123456, 0.5, 1 - 1e-9, 1], len(reference.features(model)))
    circuit = nlj.circuit(reference.text(model), weights, causes=["A", "B"])
    again = nlj.circuit(str(circuit), causes=["A", "B"])
    assert (again.structure, again.weights.tolist()) == (circuit.structure, circuit.weights.tolist())


def test_simulate_needs_only_the_free_weights(run, records):
    expected = records("simulate", "y ~ 1 + A + B", "--weights", "1=0.1,A=0.7,B=0.7", "--trials", 50)
    assert records("simulate", "y ~ 1{0.1} + A{0.7} + B{0.7}", "--trials", 50).equals(expected)
    assert records("simulate", "y ~ 1{0.1} + A{w} + B{w}", "--weights", "w=0.7", "--trials", 50).equals(expected)
    assert "no weight for A" in run("simulate", "y ~ 1{0.1} + A")[2]


def test_sweeps(tmp_path):
    fits = ["y ~ 1 + A + B", "y ~ 1{0.1} + A{w} + B{w}", "y ~ 1{0.1} + A{0.6} + B{0.6}"]
    spec = {
        "replicates": 30,
        "trials": 400,
        "design": {"A": [0, 1], "B": [0, 1]},
        "truth": [{"formula": fits[2]}, {"formula": "y ~ 1{0.1} + A{v} + B{0.3}", "weights": {"v": "beta(9,1)"}}],
        "analysis": {"compare": fits[1:], "fit": fits},
    }
    result = nlj.sweep(spec, tmp_path)
    rows, data = result.rows().set_index("model"), result.data(np.arange(60))
    for formula in fits[1:]:
        counted = formula.replace("y", "y/trials")
        assert rows.log_evidence[formula].tolist() == pytest.approx(
            nlj.evidence(counted, data, by="data_set").log_evidence
        )
        assert rows.log_likelihood[formula].tolist() == pytest.approx(
            nlj.fit(counted, data, by="data_set").log_likelihood
        )
    found = result.estimates()
    assert found.term.tolist() == ["1", "A", "B", "w"] * 2
    assert found.bias.drop(7).abs().max() < 0.02 < 0.8 < found.coverage.drop(7).min()
    assert found.loc[7, ["bias", "coverage"]].isna().all()  # its terms have different true weights
