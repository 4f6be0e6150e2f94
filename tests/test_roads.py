"""One question has one answer, or one refusal, by every road."""

import io
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from every_level import LevelTosses
from messy_problems import EFFECTS, random_problem
from scipy.special import logit

import nlj

SEEDS = range(18)


def assert_same(found, expected, tolerance=1e-6):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=tolerance, rtol=0)
    else:
        assert np.asarray(found) == pytest.approx(np.asarray(expected), abs=tolerance, nan_ok=True)


def flags(options):
    prior = options["prior"]
    return ["--prior", prior if isinstance(prior, str) else prior["."], "--missing", options.get("missing", "error")]


def printed(run, *arguments):
    status, out, err = run(*arguments, "--json")
    assert status == 0, err
    return pd.DataFrame(json.loads(out))


def unfitted_models(text):
    """Every form of a model whose weights are still free."""
    Path("model.nlj").write_text(text.replace("; ", "\n"))
    nlj.save(nlj.network(text), "free.json")
    return {"list": text.split("; "), "nlj": "model.nlj", "network": nlj.network(text), "saved": "free.json"}


def other_tables(problem):
    """The same trials as other tables, each with the model's text and the options that it needs."""
    rows, text = problem.rows, problem.text
    rows.to_csv("rows.csv", index=False)
    counts = rows.value_counts(dropna=False).reset_index(name="n")
    tables = {"file": (text, "rows.csv", {}), "counts": (text, counts, {"count": "n"})}
    if problem.effect == "y" and len(problem.formulas) == 1 and "do_y" not in rows:
        events = rows.groupby([*rows.columns.drop("y")], dropna=False).y.agg(y="sum", n="count").reset_index()
        tables["events"] = (text.replace("y ~", "y/n ~"), events, {})
    if not rows.drop(columns="do_y", errors="ignore").isna().any(axis=None):
        tables |= {missing: (text, rows, {"missing": missing}) for missing in ("keep", "level", "drop")}
    return tables


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fit(seed, run):
    problem = random_problem(seed)
    text, rows, options = problem.text, problem.rows, problem.options
    found = nlj.fit(text, rows, **options)
    summary = found.summary()
    assert found.log_likelihood == pytest.approx(problem.log_likelihood(found.weights))

    nlj.save(found, "fitted.json")
    fitted = {"fit": found, "model": found.model, "its network": found.network, "its file": "fitted.json"}
    for road, model in (unfitted_models(text) | fitted).items():
        again = nlj.fit(model, rows, **options)
        assert_same(again.summary(), summary)
        assert (type(again.model), again.weights.index.tolist()) == (type(found.model), found.weights.index.tolist()), (
            road
        )
    for model, table, own in other_tables(problem).values():
        assert_same(nlj.fit(model, table, **options | own).summary(), summary, 1e-5)
    assert_same(printed(run, "fit", "rows.csv", text, *flags(options)).fillna(np.nan), summary)

    by_group = nlj.fit(text, rows, by="g", **options).summary()
    for name, own in rows.groupby("g"):
        alone = nlj.fit(text, own, **options).summary()
        assert_same(by_group[by_group.g == name].drop(columns="g").reset_index(drop=True), alone, 1e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_marginal_likelihood(seed, run):
    problem = random_problem(seed, size=30)
    text, rows, options = problem.text, problem.rows, problem.options
    found = nlj.evidence(text, rows, **options)
    assert found.method == "exact"

    for model in unfitted_models(text).values():
        assert_same(nlj.evidence(model, rows, **options).log_evidence, found.log_evidence)
    for model, table, own in other_tables(problem).values():
        assert_same(nlj.evidence(model, table, **options | own).log_evidence, found.log_evidence)
    assert_same(printed(run, "compare", "rows.csv", text, *flags(options)).log_evidence, [found.log_evidence])

    by_group = nlj.evidence(text, rows, by="g", **options).log_evidence
    alone = [nlj.evidence(text, rows[rows.g == name], **options).log_evidence for name in by_group.index]
    assert_same(by_group, alone)
    by_trial = nlj.compare([text], rows, by="g", by_trial=True, **options)
    assert_same(by_trial.groupby("g", sort=False).log_evidence.last(), alone)

    # With its weights fixed, a model's marginal likelihood is its likelihood.
    fitted = nlj.fit(text, rows, **options)
    if fitted.identified.all():
        for model in (fitted, fitted.network.written(exact=True)):
            assert_same(
                nlj.evidence(model, rows, missing=options.get("missing", "error")).log_evidence, fitted.log_likelihood
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_prediction(seed, run):
    problem = random_problem(seed)
    found = nlj.fit(problem.text, problem.rows, **problem.options)
    assert found.identified.all()
    new = random_problem(seed + 60).rows.drop(columns="do_y", errors="ignore").dropna(subset="y")[:12]
    new = new.assign(A=[None, *new.A.fillna("no")[1:]]).reset_index(drop=True)
    expected = [
        [problem.chance(left, row, found.weights) for left in problem.formulas] for row in new.to_dict("records")
    ]

    def check(records):
        assert_same(records.filter(like="probability").to_numpy(float), expected)

    assert_same(np.reshape(found.predict(new, missing="level"), (len(new), -1)), expected)
    nlj.save(found, "fitted.json")
    nlj.save(found, "fitted.nlj")
    for model in (found, found.network, nlj.load("fitted.json"), nlj.load("fitted.nlj")):
        check(nlj.predict(model, new, missing="level"))
    new.to_csv("new.csv", index=False)
    for model in ("fitted.json", "fitted.nlj", found.network.written(exact=True)):
        check(printed(run, "predict", model, "new.csv", "--missing", "level"))
    if problem.options.get("missing") != "keep":
        problem.rows.to_csv("rows.csv", index=False)
        options = flags(problem.options | {"missing": "level"})
        check(printed(run, "fit", "rows.csv", problem.text, *options, "--predict", "new.csv"))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 6, 9])
def test_a_posterior(seed, run):
    problem = random_problem(seed, size=24)
    text, rows = problem.text, problem.rows.dropna(subset="y")
    found = nlj.posterior(text, rows, **problem.options)
    new = rows.drop(columns="do_y", errors="ignore")[:5]
    missing = problem.options.get("missing")
    for model in unfitted_models(text).values():
        again = nlj.posterior(model, rows, **problem.options)
        assert_same(again.summary(), found.summary())
        assert_same(again.predict(new, missing=missing), np.asarray(found.predict(new, missing=missing)))
    assert_same(nlj.fit(text, rows, **problem.options).posterior(problem.options["prior"]).mean, found.mean)
    by_group = nlj.posterior(text, rows, by="g", **problem.options).mean
    assert_same(
        by_group, np.array([nlj.posterior(text, rows[rows.g == g], **problem.options).mean for g in by_group.index])
    )


@pytest.mark.parametrize("seed", [1, 6])
def test_numpy_and_jax(seed, request):
    problem = random_problem(seed, size=30)

    def answers():
        found = nlj.fit(problem.text, problem.rows, **problem.options)
        log_evidence = nlj.evidence(problem.text, problem.rows, **problem.options).log_evidence
        return [
            found.log_likelihood,
            log_evidence,
            *np.ravel(found.predict(problem.rows.dropna(subset="y"), missing="level")),
        ]

    in_numpy = answers()
    request.getfixturevalue("compiled")
    assert_same(answers(), in_numpy)


@pytest.mark.parametrize("seed", [0, 3, 9, 12, 15, 18, 24, 27])
def test_a_question_of_probability(seed, run):
    problem = random_problem(seed)
    fitted = nlj.fit(problem.text, problem.rows, **problem.options)
    net = fitted.network
    row = {"A": "yes", "B": 1, "site": "b", "age": 60}
    causes = {name: value for name, value in row.items() if name in net.graph.indicators_of}
    prior, (absent, present) = problem.chance(problem.effect, row, fitted.weights), EFFECTS[problem.effect][0]
    with_y, without_y = (problem.chance("z", row | {"y": value}, fitted.weights) for value in (present, absent))
    expected = prior * with_y / (prior * with_y + (1 - prior) * without_y)

    given = causes | {"z": 1}
    for name in ("net.json", "net.nlj"):
        nlj.save(net, name)
    for model in (net, fitted, net.circuits, net.written(exact=True), "net.json", "net.nlj"):
        assert_same(nlj.network(model).query(given, ask="y"), [expected])
    assert_same(net.query(pd.DataFrame([given]), ask="y").to_numpy(), [[expected]])
    assert_same(np.exp(net.log_prob(given | {"y": present}) - net.log_prob(given)), expected)
    assert_same(
        np.exp(jax.jit(lambda net: net.log_prob(given | {"y": present}) - net.log_prob(given))(net)), expected, 1e-4
    )
    stated = ",".join(f"{name}={value}" for name, value in given.items())
    assert_same(printed(run, "query", "net.json", "--given", stated, "--ask", "y").probability, [expected])

    # An export may name y by its other state. The causes are set, since it gives them base rates.
    nlj.to_bif(net, "net.bif", {".": 0.5})
    back = nlj.network("net.bif")
    joint = [back.log_prob({"z": 1, "y": value}, do=causes) for value in (absent, present)]
    assert_same(np.exp(joint[1] - np.logaddexp(*joint)), expected)


@pytest.mark.parametrize("seed", range(6))
def test_a_question_about_levels(seed, run):
    rng, truth = np.random.default_rng(seed), LevelTosses(seed, measured=seed % 2)
    (given, do), names = truth.case(rng), list(truth.formulas)
    had = {"v0": truth.value(rng, "v0")}
    expected = truth.marginals(given, do, had)
    net = nlj.network(truth.text)
    for name in ("net.json", "net.nlj"):
        nlj.save(net, name)
    for model in (net, net.circuits, net.written(exact=True), "net.json", "net.nlj"):
        assert_same(nlj.network(model).query(given, do=do, had=had, ask=names)[list(expected)], [*expected.values()])
    truth.as_table([(given, do)]).to_csv("cases.csv", index=False)
    records = printed(run, "query", "net.nlj", "cases.csv", "--had", f"v0={had['v0']}", "--ask", ",".join(names))
    assert_same(records.set_index("variable").probability[list(expected)], [*expected.values()])
    if unknown := [name for name in names if name not in given | do]:
        best = printed(run, "explain", "net.json", "cases.csv", "--ask", ",".join(unknown), "--top", "1").iloc[0]
        assert_same(
            np.exp(net.log_prob(given | dict(best[unknown]), do=do) - net.log_prob(given, do=do)), best.probability
        )


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 6])
def test_a_pooled_marginal_likelihood(seed, run):
    problem = random_problem(seed, size=30)
    text, rows = problem.text, problem.rows
    vary = nlj.fit(text, rows, **problem.options).weights.index[-1]
    options = problem.options | {"pool": "g", "vary": vary}
    found = nlj.evidence(text, rows, **options).log_evidence

    for model in unfitted_models(text).values():
        assert_same(nlj.evidence(model, rows, **options).log_evidence, found)
    for model, table, own in other_tables(problem).values():
        assert_same(nlj.evidence(model, table, **options | own).log_evidence, found)
    pooling = ["--pool", "g", "--vary", vary]
    assert_same(printed(run, "compare", "rows.csv", text, *flags(options), *pooling).log_evidence, [found])
    twice = pd.concat([rows.assign(lab=1), rows[::-1].assign(lab=2)])
    assert_same(nlj.evidence(text, twice, by="lab", **options).log_evidence, [found] * 2)


@pytest.mark.parametrize("seed", range(6))
def test_at_least_one_is_or_and_all_is_and(seed, run):
    problem = random_problem(seed, size=30)
    rows, options = problem.rows, problem.options
    terms = ["A{w}", "site[b]{w}", "age[>50]"]
    rows.to_csv("rows.csv", index=False)
    for least, sign in ((1, " + "), (3, " & ")):
        counted, spelt = (
            f"{problem.effect} ~ 1 + {right}"
            for right in (f"atleast({least}, {', '.join(terms)})", f"({sign.join(terms)})")
        )
        expected = nlj.evidence(spelt, rows, **options).log_evidence
        for model in (counted, *unfitted_models(counted).values()):
            assert_same(nlj.evidence(model, rows, **options).log_evidence, expected)
        assert_same(printed(run, "compare", "rows.csv", counted, *flags(options)).log_evidence, [expected])
        fits = [nlj.fit(model, rows, by="g", **options).log_likelihood for model in (counted, spelt)]
        assert_same(*fits)


@pytest.mark.parametrize("seed", range(4))
def test_levels_on_data(seed, run):
    """The rows are another network's, so they fit badly."""
    rng, truth = (
        np.random.default_rng(seed),
        nlj.network("A ~ 1{0.5}; y[a] ~ 1{0.6} - A{0.9}; y[b] ~ 1{0.5}; y[c] ~ 1{1}; z ~ 1{0.4}"),
    )
    text = "A ~ 1; y[a] ~ 1{0.1} + A{w}; y[b] ~ 1 + A{w}; y[c] ~ 1{1}; z ~ 1{0.2} + y[b] - y[c]{0.5}"
    rows = truth.sample(30, seed=seed).astype(object).mask(rng.random((30, 3)) < 0.15 * (seed % 2))
    rows["do_y"] = rows.y.where(rng.random(30) < 0.2)
    rows.to_csv("rows.csv", index=False)
    found, evidence = (job(text, rows, missing="keep") for job in (nlj.fit, nlj.evidence))
    assert_same(np.sum(found.network.log_prob(rows)), found.log_likelihood)
    counts = rows.value_counts(dropna=False).reset_index(name="n")
    roads = [(model, rows, None) for model in unfitted_models(text).values()] + [
        (text, "rows.csv", None),
        (text, counts, "n"),
    ]
    for model, table, count in roads:
        assert_same(nlj.fit(model, table, missing="keep", count=count).weights, found.weights, 1e-5)
        assert_same(nlj.evidence(model, table, missing="keep", count=count).log_evidence, evidence.log_evidence)
    assert_same(printed(run, "compare", "rows.csv", text, "--missing", "keep").log_evidence, [evidence.log_evidence])


@pytest.mark.parametrize("seed", range(4))
def test_a_diagnosis(seed, run):
    rng, truth = np.random.default_rng(seed), LevelTosses(seed, measured=False)
    net, (asked, _, seen, forced) = nlj.network(truth.text), rng.permutation(list(truth.formulas)).tolist()
    do = {forced: truth.value(rng, forced)}
    given = {seen: truth.table({}, do, [seen]).idxmax()}
    exact, tests = net.query(given, do=do, ask=asked), net.next_test(given, asked, do=do).set_index("variable")
    sampled = net.query(given, do=do, ask=asked, method="sampled")
    assert_same(sampled, exact.to_numpy(), 0.03)
    nlj.save(net, "net.json")
    truth.as_table([(given, do)]).to_csv("cases.csv", index=False)
    records = printed(run, "next-test", "net.json", "cases.csv", "--ask", asked).set_index("variable")
    assert_same(records.information[tests.index], tests.information)

    # The same network as a layer: traced, through logits, and as a distribution.
    layer = net.with_logits(logit(np.asarray(net.weights)).clip(-800, 800))
    traced = jax.jit(lambda net: net.query(given, do=do, ask=asked))(layer)
    assert_same([traced[entry] for entry in exact.index], exact.to_numpy(), 1e-4)
    case = [
        truth.states[name].index(given[name]) if name in given else np.nan
        for name in nlj.NoisyLogical(net, do=do).effects
    ]
    assert_same(nlj.NoisyLogical(net, do=do).log_prob(np.array(case)), net.log_prob(given, do=do), 1e-4)


SLIPS = {
    "a dash in a name": ("y ~ 1 + A-B", {"A-B": 1}, "`A-B`"),
    "two levels beside 1": ("y ~ 1 + arm", {"arm": ["drug", "placebo"] * 2}, r"arm\["),
    "a misspelt level": ("y ~ 1 + site[d]", {}, "no level 'd'"),
    "a misspelt level of the effect": ("site[d] ~ 1 + A", {}, "no level 'd'"),
    "a cause set to another value": ("y ~ 1 + A", {"do_A": [None, 0, None, None]}, "do_A"),
    "an effect set to another value": ("y ~ 1 + A", {"do_y": [1, None, None, None]}, "do_y"),
    "a misspelt intervention": ("y ~ 1 + dose", {"dose": 1, "do_dsoe": 1}, "do_dsoe"),
    "a gap in a cause": ("y ~ 1 + A", {"A": [0, None, 1, 1]}, "row"),
    "an effect that is not binary": ("site ~ 1 + A", {}, r"site\["),
    "the effect as its own cause": ("y ~ 1 + y", {}, "y"),
    "truth under a threshold": ("y ~ 1 + age[>50]", {"age": [True, False] * 2}, "not a number"),
    "what the model cannot produce": ("y ~ B", {}, "cannot produce the data: row"),
}


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize("others", ["", "; z ~ 1 + A"])
def test_a_slip_is_refused(slip, others, run):
    text, columns, words = SLIPS[slip]
    rows = {"A": [0, 1, 1, 0], "B": [0, 0, 1, 1], "site": list("abca"), "y": [0, 1, 1, 0], "z": [1, 0, 1, 0], "g": 1}
    data = pd.DataFrame(rows | columns)
    data.to_csv("rows.csv", index=False)
    Path("model.nlj").write_text(text + others)
    for model in (text + others, "model.nlj"):
        for table, options in [(data, {}), ("rows.csv", {"missing": "keep"}), (data, {"by": "g"})]:
            for job in (nlj.fit, nlj.posterior):
                with pytest.raises(nlj.InputError, match=words):
                    job(model, table, **options)
        assert run("fit", "rows.csv", model)[:2] == (2, "")
    if slip != "a dash in a name":  # with no table at hand, that one is plainly two names
        with pytest.raises(nlj.InputError):
            nlj.fit(nlj.network(text + others), data)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("A ~ 1; k/n ~ 1 + A; z ~ 1 + A", {}),
        ("A ~ 1; k/n ~ 1 + A{w}; z ~ 1 + A{w}", {}),
        ("A ~ 1; k/n ~ 1 + A", {"missing": "keep"}),
        ("H ~ 1{0.3}; k/n ~ 1{0.1} + H; z ~ 1{0.2} + H", {"hidden": "H"}),
    ],
)
def test_counts_in_a_network_are_its_rows(model, options):
    counts = pd.DataFrame(
        {"A": [0, 0, 1, 1], "z": [0, 1, 0, 1], "k": [1, 0, 2, 4], "n": [5, 2, 3, 4], "times": [1, 2, 1, 1]}
    )
    if "missing" in options:
        counts["A"] = [0, None, 1, 1]
    rows = counts.loc[counts.index.repeat(counts.n)]
    rows = rows.assign(k=(rows.groupby(level=0).cumcount() < rows.k).astype(int))
    found, expected = (
        [
            nlj.evidence(text, data, count="times", **options).log_evidence,
            nlj.fit(text, data, count="times", **options).bic,
        ]
        for text, data in [(model, counts), (model.replace("k/n", "k"), rows)]
    )
    assert_same(found, expected)


def test_several_counts_are_each_their_own_rows():
    data = pd.read_csv(io.StringIO("A,k,n,j,m\n0,1,5,2,9\n1,4,6,7,8"))
    stacked = {"A": [0, 1, 0, 0], "B": [0, 0, 0, 1], "s": [1, 1, 0, 0], "k": [1, 4, 2, 7], "n": [5, 6, 9, 8]}
    expected = nlj.evidence("k/n ~ s + s[0] + A{w} + B{w}", stacked).log_evidence
    assert_same(nlj.evidence("k/n ~ 1 + A{w}; j/m ~ 1 + A{w}", data).log_evidence, expected)
    with pytest.raises(nlj.InputError, match="different numbers of trials"):
        nlj.evidence("A ~ 1; k/n ~ 1 + A; j/m ~ 1 + A", data)
    with pytest.raises(nlj.InputError, match="in which trials"):
        nlj.evidence("H ~ 1; k/n ~ 1 + H; j/n ~ 1 + H", data.assign(n=9), hidden="H")


@pytest.mark.parametrize("options", [{"prior": "sparse-strong"}, {"combine": "linear"}, {"prior": "logical(0.5)"}])
def test_a_network_takes_what_each_of_its_formulas_does(options):
    data = nlj.network("A ~ 1{0.5}; B ~ 1{0.2} + A{0.7}; C ~ 1{0.7} - B{0.6}").sample(30)
    rivals = [["A ~ 1", "B ~ 1", "C ~ 1"], ["A ~ 1", "B ~ 1 + A", "C ~ 1 - B"]]
    apart = sum(nlj.compare(list(pair), data, **options).log_evidence for pair in zip(*rivals, strict=True))
    assert_same(nlj.compare(rivals, data, **options).log_evidence, apart)


def test_sparse_strong_beside_gaps_is_the_sum_over_their_values():
    data = pd.DataFrame({"A": [0, 1, 1, 0, None], "B": [0, 1, 1, 1, 1]})
    each = [nlj.evidence("A ~ 1; B ~ 1 + A", data.fillna(a), prior="sparse-strong").log_evidence for a in (0, 1)]
    found = nlj.evidence("A ~ 1; B ~ 1 + A", data, prior="sparse-strong", missing="keep")
    assert_same(found.log_evidence, np.logaddexp(*each))


def test_a_table_takes_the_truths_that_one_case_does(run):
    net = nlj.network(
        "s[u] ~ 1{0.2}; s[v] ~ 1{0.5}; s[w] ~ 1{1}; y ~ 1{0.1} + s[v]{0.7} + age[>50]{0.3} + age[>70]{0.2}"
    )
    cases = pd.DataFrame({"S[u]": ["no", None, None], "age[>70]": [1, 1, 0], "age[>50]": [None, 1, 0], "y": 1})
    cases["do_s[v]"] = [None, 1, None]
    expected = [
        net.log_prob({"s[u]": 0, "age": 80, "y": 1}),
        net.log_prob({"age": 80, "y": 1}, do={"s": "v"}),
        net.log_prob({"age": 20, "y": 1}),
    ]
    assert_same(net.log_prob(cases), expected)
    nlj.save(net, "net.json")
    cases.drop(columns="y").to_csv("cases.csv", index=False)
    assert_same(printed(run, "query", "net.json", "cases.csv", "--given", "y=1", "--log-prob").log_prob, expected)
    for change, words in [({"age[>50]": 0}, "no such state"), ({"s": "u"}, "cannot also be")]:
        with pytest.raises(nlj.InputError, match=f"row 0.*{words}"):
            net.log_prob(cases.assign(**change))
    with pytest.raises(nlj.InputError, match="did you mean 'age'"):
        net.log_prob(cases.rename(columns={"age[>50]": "age[>40]"}))
