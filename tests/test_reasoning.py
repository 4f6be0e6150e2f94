"""Queries of networks, against every toss of the coins and against other tools."""

import copy
import gzip
import io
import logging
from fractions import Fraction
from functools import partial
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from every_toss import Tosses, random_network, two_layers, written

import nlj
from nlj.elimination import tree_plan as plan
from nlj.formats import sources
from nlj.model.wiring import wire_formula

LAWN = "rain ~ 1{0.2}; sprinkler ~ 1{0.5}; wet ~ rain{0.9} + sprinkler{0.8}"


def as_table(cases, names):
    rows = [given | do | {f"do_{name}": value for name, value in do.items()} for given, do in cases]
    return pd.DataFrame(rows, columns=[*names, *(f"do_{name}" for name in names)], dtype=float)


def test_queries_agree_with_every_toss_of_the_coins(route):
    for seed in range(25):
        rng, inputs = np.random.default_rng(seed), ["x"] * (seed % 3 == 0)
        truth = Tosses(network := random_network(seed, given=inputs))
        net, cases = nlj.network(written(network)), [truth.case(rng, inputs) for _ in range(4)]
        had = {name: int(rng.integers(2)) for name in rng.choice(net.variables, seed % 3, replace=False).tolist()}
        table = as_table(cases, net.variables)
        together, logs = net.query(table, had=had), net.log_prob(table)
        for row, (given, do) in enumerate(cases):
            expected = pytest.approx(truth.marginals(given, do, had), abs=1e-12)
            assert together.loc[row].to_dict() == expected, (seed, row)
            assert logs[row] == pytest.approx(np.log(truth.joint(given, do).sum()), abs=1e-12)
        assert net.query(given, do=do, had=had).to_dict() == expected, seed
        assert net.query(given, do=do, had=had, ask="v2").to_dict() == {"v2": pytest.approx(together.v2.iloc[-1])}


def test_necessity_agrees_with_every_toss_of_the_coins(route):
    explained = 0
    for seed in range(100, 118):
        rng, inputs = np.random.default_rng(seed), ["x"] * (seed % 3 == 0)
        truth = Tosses(network := random_network(seed, given=inputs))
        net, cases = nlj.network(written(network)), [truth.case(rng, inputs) for _ in range(8)]
        cases = [(given, do) for given, do in cases if "v4" in given]
        if not cases or not net.circuits["v4"].causes:
            continue
        for row, cause, found in net.why("v4", as_table(cases, net.variables)).itertuples(index=False):
            assert found == pytest.approx(truth.necessity("v4", cause, *cases[row]), abs=1e-12), (seed, row, cause)
            explained += found > 0
    assert explained > 30


def test_effect_sizes_agree_with_every_pair_of_tosses():
    sizes = []
    for seed in range(20):
        rng, inputs = np.random.default_rng(seed), ["x"] * (seed % 3 == 0)
        truth = Tosses(network := random_network(seed, nodes=5, most_coins=7, given=inputs))
        net, world = nlj.network(written(network)), truth.play(dict.fromkeys(inputs, 1))
        tosses = rng.integers(len(truth.up), size=4)
        cases = [({v: int(world[v][toss]) for v in ("v1", "v3", "v4")}, dict.fromkeys(inputs, 1)) for toss in tosses]
        cases += [(given, do) for given, do in (truth.case(rng, inputs) for _ in range(6)) if "v3" in given]
        if not net.circuits["v3"].causes:
            continue
        for row, cause, _, size in net.why("v3", as_table(cases, net.variables), stability=0.6).to_numpy():
            assert size == pytest.approx(truth.effect_size("v3", cause, *cases[row], 0.6), abs=1e-9, nan_ok=True), (
                seed,
                row,
            )
            sizes.append(size)
    assert -1 <= np.nanmin(sizes) < -0.1 < 0.1 < np.nanmax(sizes) <= 1 + 1e-12


def test_a_counterfactual_needs_only_the_causes_that_it_depends_on(route):
    net = nlj.network("hose ~ 1{0.1} + drought{0.5}; wet ~ rain{0.9} + hose{0.8} - tarp{0.5}; slip ~ wet{0.5}")
    found = net.query({"tarp": 0}, had={"rain": 1, "hose": 1})
    assert found[["wet", "slip", "drought"]].tolist() == pytest.approx([0.98, 0.49, np.nan], nan_ok=True)
    found = net.query({"drought": 1, "hose": 1}, had={"rain": 0, "tarp": 1}, ask="wet")
    assert found.tolist() == pytest.approx([0.4])
    with pytest.raises(nlj.InputError, match="rain is unknown"):  # how the coins fell depends on it
        net.query({"tarp": 0, "drought": 0, "wet": 1}, had={"rain": 1})
    with pytest.raises(nlj.InputError, match="drought is unknown"):
        net.query({"tarp": 0}, had={"rain": 1})


def test_a_counterfactual_of_many_entangled_causes_builds_no_table_of_both_worlds():
    causes = [f"x{i}" for i in range(18)]
    terms = [f"x{i}:x{(i + 1) % 18}:x{(i + 3) % 18}{{0.3}}" for i in range(18)]
    net = nlj.network([f"{', '.join(causes)} ~ 1{{0.5}}", f"y ~ 1{{0.1}} + {' + '.join(terms)}"])
    given, present = dict.fromkeys([*causes, "y"], 1), 1 - 0.9 * 0.7**18
    assert net.query(given, had=dict.fromkeys(causes, 0))["y"] == pytest.approx(0.1 / present)
    assert net.why("y", given).necessity.tolist() == pytest.approx([0.9 * 0.7**15 * (1 - 0.7**3) / present] * 18)


def test_a_compiled_plan_gives_the_same_answers(compiled, kernel_calls, monkeypatch):
    monkeypatch.setattr(plan, "_WIDEST_TABLES", (2,))
    truth = Tosses(network := random_network(7, nodes=6))
    network["many"] = [("+", (f"v{i}",)) for i in range(6)], {(f"v{i}",): 1 if i else 0.4 for i in range(6)}
    truth, net = Tosses(network), nlj.network(written(network))
    cases = [truth.case(np.random.default_rng(seed)) for seed in range(40)]
    expected = pd.DataFrame([truth.marginals(given, do, {}) for given, do in cases])[net.variables]
    np.testing.assert_allclose(net.query(as_table(cases, net.variables)), expected, atol=1e-12)
    assert len(kernel_calls) == 1


def test_log_prob_under_jit_vmap_and_grad():
    net = nlj.network("a ~ 1; b ~ 1{0.1} + a; c ~ 1{w} + (a{w} + b - x); d ~ a + b + c")
    weights = np.array([0.3, 0.6, 0.2, 1.0, 0.5, 0.0, 0.7, 0.4])
    table = pd.DataFrame({"x": [0, 1, 1], "c": [1, np.nan, 0], "d": [1, 1, 0], "do_b": [np.nan, 1, np.nan]})

    def total(weights):
        return net.with_weights(weights).log_prob(table).sum()

    steps = np.where(weights == 1, -1e-7, 1e-7)
    slopes = [(total(weights + step * np.eye(8)[i]) - total(weights)) / step for i, step in enumerate(steps)]
    fixed = net.with_weights(weights)
    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(total)(jnp.asarray(weights))
        assert value == pytest.approx(total(weights), abs=1e-12)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-6)
        mapped = jax.vmap(lambda net, d: net.log_prob({"x": 1, "d": d}), (None, 0))(fixed, jnp.array([0, 1, 2]))
    expected = [fixed.log_prob({"x": 1, "d": d}) for d in (0, 1)]
    np.testing.assert_allclose(mapped, [*expected, np.nan], atol=1e-12)
    single = jax.jit(lambda net: net.log_prob({"x": 1, "d": 1, "b": 0, "c": 0}))(fixed)
    assert (single.dtype, single) == (np.float32, -np.inf)


def test_evidence_too_unlikely_for_plain_numbers():
    """The disease is e^-2300 times as likely as not after the absent findings, and nothing else explains the last."""
    net = nlj.network(["d, e ~ 1{0.5}", "sign ~ d{0.5}", *(f"f{i} ~ d{{0.9}} + e{{0.001}}" for i in range(1000))])
    given = {f"f{i}": 0 for i in range(1000)} | {"sign": 1}
    passed = 0.999**1000
    assert net.log_prob(given) == pytest.approx(np.log(0.125 * (1 + passed)) + 1000 * np.log(0.1), rel=1e-13)
    assert net.query(given, ask=["d", "e"]).tolist() == pytest.approx([1, passed / (1 + passed)], abs=1e-12)
    assert net.why("sign", given).necessity.tolist() == pytest.approx([1])
    links = [f"x{i + 1} ~ 1{{0.01}} + x{i}{{0.01}}" for i in range(600)]
    chain = nlj.network(["x0 ~ 1{0.5}", *links, *(f"y{i} ~ 1{{0.001}} + x{i}{{0.001}}" for i in range(601))])
    forward, log_prob = np.array([0.5, 0.5]), 0
    for _ in range(601):
        forward = forward * [0.001, 1 - 0.999**2]
        log_prob += np.log(forward.sum())
        forward = forward / forward.sum() @ [[0.99, 0.01], [0.99**2, 1 - 0.99**2]]
    assert chain.log_prob({f"y{i}": 1 for i in range(601)}) == pytest.approx(log_prob, rel=1e-13)


def quickscore(rates, backgrounds, weights, present, absent):
    """Heckerman's alternating sum, which is safe in rationals: each disease's posterior."""
    rates, backgrounds = list(map(Fraction, rates)), list(map(Fraction, backgrounds))
    total, with_disease = 0, [0] * len(rates)
    for subset in product((0, 1), repeat=len(present)):
        off = [*absent, *(finding for finding, chosen in zip(present, subset, strict=True) if chosen)]
        on = [rate * np.prod([1 - Fraction(weights[f, d]) for f in off]) for d, rate in enumerate(rates)]
        sums = [own + 1 - rate for own, rate in zip(on, rates, strict=True)]
        term = (-1) ** sum(subset) * np.prod([1 - backgrounds[f] for f in off]) * np.prod(sums)
        total += term
        with_disease = [so_far + term * own / both for so_far, own, both in zip(with_disease, on, sums, strict=True)]
    return np.array([float(each / total) for each in with_disease])


def test_diagnosis_among_more_causes_than_a_table_could_hold():
    rng = np.random.default_rng(0)
    rates, backgrounds = 2.0 ** -rng.integers(5, 14, 60), 2.0 ** -rng.integers(6, 16, 40)
    weights = rng.integers(1, 8, (40, 60)) / 8 * (rng.random((40, 60)) < rng.choice([0.05, 0.6], 40)[:, None])
    net, cases = two_layers(rates, backgrounds, weights), [rng.permutation(40)[:11] for _ in range(3)]
    table = pd.DataFrame([{f"f{f}": int(place < 5) for place, f in enumerate(case)} for case in cases])
    found = net.query(table)
    for row, case in enumerate(cases):
        exact = quickscore(rates, backgrounds, weights, case[:5], case[5:])
        np.testing.assert_allclose(found.iloc[row, :60], exact, rtol=1e-12)
    given = table.iloc[0].dropna().to_dict()
    for name in found.columns[60:].difference(list(given))[:5]:
        ratio = np.exp(net.log_prob(given | {name: 1}) - net.log_prob(given))
        assert found.loc[0, name] == pytest.approx(ratio, abs=1e-13)


def test_a_hidden_preventer_is_a_shared_background():
    net = nlj.network("static ~ 1{0.3}; B, C ~ 1{0.1} + (A{0.9} - static{1})")
    both = 0.7 * (1 - 0.9 * 0.1) ** 2 + 0.3 * 0.1**2
    assert np.exp(net.log_prob({"A": 1, "B": 1, "C": 1})) == pytest.approx(both, abs=1e-15)
    net = nlj.network("static ~ 1{0.3}; B, C, D ~ 1{0.1} + (A{0.9} - static{0.8})")
    background = nlj.Background(
        shared=True, base_rate=0.1, cause_strength=0.9, preventer_rate=0.3, preventer_strength=0.8
    )
    for a, b, c in product((0, 1), repeat=3):
        expected = background.predict(a, [b, c, "?"]).probability[0]
        assert net.query({"A": a, "B": b, "C": c})["D"] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["asia", "cancer", "win95pts", "andes", "alarm", "child", "hepar2", "insurance"])
def test_real_networks_agree_with_pyagrum(shared, name, caplog, tmp_path):
    import pyagrum

    (path,) = (shared / "data" / "networks").glob(f"{name}.bif*")
    net, rng = nlj.network(path), np.random.default_rng(0)
    peers = {1e-11: nlj.to_pyagrum(net)}
    if name != "child":  # pyAgrum cannot read the names of its states, and reads any file in single precision
        (tmp_path / "net.bif").write_bytes(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        peers[1e-5] = pyagrum.loadBN(str(tmp_path / "net.bif"))
    states = {variable.column: variable.states for variable in net.graph.indicators}
    for case in net.sample(2).to_dict("records"):
        given = {v: x if isinstance(x, str) else states[v][x] for v, x in case.items() if rng.random() < 0.3}
        for tolerance, peer in peers.items():
            (inference := pyagrum.LazyPropagation(peer)).setEvidence(given)
            expected = [
                inference.posterior(each.column)[{each.column: each.level or each.states[1]}]
                for each in net.graph.indicators
            ]
            np.testing.assert_allclose(net.query(given), expected, atol=tolerance)
    with caplog.at_level(logging.WARNING):
        net.query(had={net.variables[0]: 1}, ask=net.variables[1])
    assert "do not settle its counterfactuals" in caplog.text


def test_published_effect_sizes(shared):
    published = pd.read_csv(shared / "data" / "human" / "droop_2025_model.csv")
    causes, effects = ["A", "Au", "B", "Bu"], {"disjunctive": "A:Au{1} + B:Bu{1}", "conjunctive": "A:Au:B:Bu{1}"}
    for (_, structure), worlds in published.groupby(["setting", "structure"]):
        rates = [f"{cause} ~ 1{{{worlds[f'p_{cause}'].iloc[0]}}}" for cause in causes]
        found = nlj.network([*rates, f"E ~ {effects[structure]}"]).why("E", worlds[[*causes, "E"]], stability=0.7)
        expected = worlds[[f"ces_{cause}" for cause in causes]].to_numpy().ravel()
        np.testing.assert_allclose(found.effect_size, expected, atol=0.01)


def test_samples_have_the_networks_probabilities():
    truth = Tosses(network := random_network(3, nodes=6, given=["x"]))
    net = nlj.network(written(network))
    drawn = net.sample(40_000, {"x": 1}, do={"v1": 0})
    assert (drawn.do_v1 == 0).all()
    assert drawn[net.variables].mean().to_dict() == pytest.approx(truth.marginals({}, {"x": 1, "v1": 0}, {}), abs=0.01)
    assert np.isfinite(net.log_prob(drawn)).all()
    assert drawn.equals(net.sample(40_000, {"x": 1}, do={"v1": 0}))


@pytest.mark.parametrize(
    ("model", "question", "words"),
    [
        ("a ~ b{0.5}; b ~ c{0.5}; c ~ a{0.5}", {}, "cycle: . → . → . → ."),
        ("a ~ 1{0.5}; a ~ b{0.5}", {}, "a has two formulas"),
        ("Rain ~ 1{0.5}; b ~ rain{0.5}", {}, "Rain and rain"),
        ("rain ~ 1{0.5}; b ~ rian{0.5}", {}, "did you mean 'rain'"),
        ("rain ~ 0.3", {}, r"1\{0.3\}"),
        ("a ~ 1{0.5}; 1 + a", {}, "starts with its effect"),
        ("a ~ 1{0.5}; b ~ a + 1{w}", {}, "no value: b ~ a, w"),
        ("p[red] ~ 1{0.5}; b ~ p[blue]{0.5}", {}, r"write p\[red\] or p\[!red\]"),
        ("p[red] ~ 1{0.5}", {"given": {"p": 1}}, "whether it is red"),
        ("wet ~ rain{0.5}", {"given": {"wet": 1}}, "rain ~ 1"),
        ("wet ~ rain{0.5}", {"given": {"rain": [1, None], "wet": [1, 0]}}, "row 1: rain is unknown"),
        (LAWN, {"given": {"rian": 1}}, "no variable 'rian': did you mean 'rain'"),
        (LAWN, {"ask": "lawn"}, "no variable 'lawn'"),
        (LAWN, {"given": {"rain": 0.5}}, "rain cannot be 0.5"),
        (LAWN, {"given": {"rain": 1}, "do": {"rain": 0}}, "--given rain=1 --had rain=0"),
        (LAWN, {"given": {"rain": 1}, "had": {"rain": None}}, "had needs a value for rain"),
        (LAWN, {"given": "wet=1"}, r"as in \{'rain': 1\}"),
        (LAWN, {"ask": "rain, wet"}, "give a list"),
        ("a ~ 1{0.5}  # and b\n\nc, b ~ 1{0.1}\n  + a{1.5}", {}, "of c, on line 3"),
        (LAWN, {"given": pd.DataFrame({"snow": [1]})}, "no column of the cases names a variable"),
        (
            LAWN,
            {"given": {"wet": 1, "sprinkler": 0}, "do": {"rain": 0}},
            "impossible.*wet = 1.*rain = 0, sprinkler = 0",
        ),
    ],
)
def test_refusals_name_their_cause(model, question, words):
    with pytest.raises(nlj.InputError, match=words):
        nlj.network(model).query(**question)


def test_a_network_too_wide_is_refused_with_its_cost():
    net = two_layers(np.full(34, 0.1), np.full(34, 0.1), np.full((34, 34), 0.1))
    with pytest.raises(nlj.TooLargeError, match=r"too wide.*about 2\^\d\d\.\d numbers"):
        net.query({f"f{i}": 1 for i in range(34)}, method="exact")
    assert net.query({f"f{i}": 0 for i in range(34)})["d0"] == pytest.approx(1 / (1 + 9 / 0.9**34))
    with pytest.raises(nlj.TooLargeError, match="69 have a weight"):
        net.why("f0", {"f0": 1}, stability=0.5)


def test_too_many_terms_are_refused_before_they_are_built(monkeypatch):
    wired = []
    monkeypatch.setattr(sources, "wire_formula", lambda text, **own: wired.append(text) or wire_formula(text, **own))
    effects, causes = [f"y{i}" for i in range(10_001)], [f"x{i}" for i in range(100)]
    for text in (
        "\n".join(f"{effect} ~ {' + '.join(causes)}" for effect in effects),
        f"{', '.join(effects)} ~ {' * '.join(causes[:7])}",
    ):
        with pytest.raises(nlj.TooLargeError, match="1,000,000 terms"):
            nlj.network(text)
    assert len(wired) == 1
    with pytest.raises(nlj.TooLargeError, match="characters"):
        nlj.network(f"{', '.join(effects)} ~ {' + '.join(causes * 100)}")


def test_causes_with_levels_thresholds_and_named_states():
    net = nlj.network(
        "sick[yes] ~ 1{0.1} + site[b]{0.5} + age[>50]{0.2}; test[pos] ~ sick{0.9}; `sent home` ~ test[!pos]{1}"
    )
    found = net.query({"Site": "B", "age": 61})
    assert found[["sick", "test[pos]", "sent home"]].tolist() == pytest.approx([0.64, 0.576, 0.424])
    assert net.query({"site": "c", "age": 20, "test": "neg"})["sick"] == pytest.approx(0.01 / 0.91)
    assert net.query({"site[b]": 0, "age": 20, "test[pos]": "no"})["sick"] == pytest.approx(0.01 / 0.91)
    unneeded = net.query(do={"sick": "yes"})
    assert unneeded["test[pos]"] == pytest.approx(0.9)
    assert np.isnan(unneeded["site[b]"])


def test_why_takes_a_threshold_and_leaves_out_one_of_several_levels(caplog):
    net = nlj.network("y ~ 1{0.1} + age[>50]{0.5} + site[a]{0.3} + site[b]{0.3}")
    found = net.why("y", {"y": 1, "age": 60, "site": "a"}, stability=0.5)
    assert found.to_numpy().tolist() == [["age[>50]", pytest.approx(0.63 * 0.5 / (1 - 0.63 * 0.5)), 0]]
    assert "no one opposite: site[a], site[b]" in caplog.text
    assert "effect size is 0: age[>50]" in caplog.text


def test_a_fit_stands_for_its_model(tmp_path):
    data = {"a": [0, 1, 1, 1, 1], "b": [0, 0, 1, 1, 1], "lab": list("xxxyy")}
    for formulas in ("b ~ a", "a ~ 1; b ~ a"):
        fit = nlj.fit(formulas, data)
        assert nlj.network(fit).query({"a": 1})["b"] == pytest.approx(0.75)
        assert nlj.predict(fit, {"a": 1}).iloc[0, -1] == pytest.approx(0.75)
        nlj.save(fit, path := tmp_path / "fit.json")
        pd.testing.assert_frame_equal(nlj.simulate(fit, trials=9), nlj.simulate(nlj.load(path), trials=9))
    assert "b\n0.6" in {text.get_text() for text in nlj.draw(fit).axes[0].texts}
    assert nlj.evidence(fit, data).log_evidence == pytest.approx(fit.log_likelihood)
    with pytest.raises(nlj.InputError, match="for each group"):
        nlj.network(nlj.fit(formulas, data, by="lab"))
    posterior = nlj.posterior(formulas, data)
    with pytest.raises(nlj.InputError, match="its own predict or query"):
        nlj.network(posterior)
    assert nlj.network(formulas).with_weights(posterior.mean).weights == pytest.approx([5 / 7, 4 / 6])
    with pytest.raises(nlj.InputError, match="not str"):
        nlj.predict(formulas, data)


@pytest.mark.parametrize(("options", "words"), [({"hidden": "a,b"}, "give a list"), ({"do": "b=1"}, "names a column")])
def test_a_querys_way_to_write_an_option_is_put_right(options, words):
    with pytest.raises(nlj.InputError, match=words):
        nlj.fit("a ~ 1; b ~ a; c ~ b", {"a": [0, 1], "b": [0, 1], "c": [0, 1]}, **options)


def test_every_source_gives_the_same_network(tmp_path):
    net = nlj.network(
        "# a lawn\nrain ~ 1{0.2}\n`the hose` ~ 1{0.30000000000000004}\nwet ~ rain{0.9}\n  + `the hose`{0.8}"
    )
    for name in ("lawn.json", "lawn.nlj"):
        nlj.save(net, tmp_path / name)
    net.links().to_csv(tmp_path / "links.csv", sep=";", index=False)
    (tmp_path / "notepad.NLJ").write_text(net.written(exact=True), "utf-16")
    sources = [tmp_path / name for name in ("lawn.json", "lawn.nlj", "links.csv", "notepad.NLJ")]
    for source in [*sources, net.links(), net.circuits, list(net.circuits.values())]:
        again = nlj.network(source)
        assert (again.terms, again.weights.tolist()) == (net.terms, pytest.approx(net.weights.tolist(), rel=1e-15))
    assert nlj.load(tmp_path / "lawn.json").weights.tolist() == net.weights.tolist()
    assert str(nlj.network(str(net))) == str(net)
    expected = net.query({"wet": 1}).to_dict()
    for exported in (nlj.to_pgmpy(net), nlj.to_pyagrum(net)):
        assert nlj.network(exported).query({"wet": "present"}).to_dict() == pytest.approx(expected)


def test_a_model_file_is_known_by_its_content(run):
    net = nlj.network(LAWN)
    net.links().to_csv("links.txt", sep="\t", index=False)
    nlj.save(net, "saved.txt")
    Path("cases.csv").write_text("rain,sprinkler\n1,1\n")
    for name in ("links.txt", "saved.txt"):
        assert run("predict", name, "cases.csv")[1].split()[-1] == "0.9800"
        assert run("query", name, "cases.csv")[1].split()[-1] == "0.9800"


def test_cases_with_decimals_are_read_as_they_were_saved(tmp_path):
    (tmp_path / "total.csv").write_text("site,t\na,0.1\nb,0.2\nTotal,0.3\n")
    with pytest.raises(nlj.InputError, match="is the sum of the rows above"):
        nlj.network("t[>0.15] ~ 1{0.1} + site[b]{0.5}").query(tmp_path / "total.csv")
    (tmp_path / "commas.csv").write_text("A;B\n" + "1,0;1\n0,0;0\n" * 5)
    found, expected = (
        nlj.graphs(data).graphs for data in (tmp_path / "commas.csv", {"A": [1, 0] * 5, "B": [1, 0] * 5})
    )
    pd.testing.assert_frame_equal(found, expected)


def test_a_query_says_which_of_two_named_states_it_means(run):
    Path("net.bif").write_text(
        "variable level { type discrete [2] {HIGH, LOW}; } probability (level) { table 0.9, 0.1; }"
        "variable on { type discrete [2] {yes, no}; } probability (on) { table 0.7, 0.3; }"
    )
    _, out, notes = run("query", "net.bif")
    assert (out.split()[-6:], notes) == (["level[HIGH]", "0.9000", "level[LOW]", "0.1000", "on", "0.7000"], "")
    saved = (Path(__file__).parent / "stored/network_1_of_tables.json").read_text()
    Path("old.json").write_text(saved.replace('"rain","states":["no","yes"]', '"level","states":["HIGH","LOW"]'))
    _, out, notes = run("query", "old.json", "--ask", "level")
    assert out.split()[-2:] == ["level", "0.3000"]
    assert notes.strip() == "The probabilities are of level = LOW."


def test_interventions_in_any_spelling_and_in_a_copy():
    net = nlj.network(LAWN)
    for name in ("do_wet", "Do Wet", "do.wet", "do(wet)"):
        assert net.query({"wet": [1], name: [1]}).rain[0] == pytest.approx(0.2)
    assert copy.deepcopy(net).query({"wet": 1}).equals(net.query({"wet": 1}))


def test_free_leaves_a_variable_alone(run):
    model = "a ~ 1{1}; b ~ a{1}"
    Path("free.csv").write_text("do_b\nFree\n0\n")
    drawn = pd.read_json(io.StringIO(run("simulate", model, "free.csv", "--json")[1]))
    assert (drawn.b.tolist(), drawn.do_b.isna().tolist()) == ([1, 0], [True, False])
    Path("empty.csv").write_text("do_b\n\n0\n")
    assert "write free" in run("simulate", model, "empty.csv")[2]
    data = {"b": [1, 0, 1], "do_b": ["free", "free", "1"]}
    assert nlj.fit("b ~ 1", data).weights.tolist() == pytest.approx([0.5])
    as_level = nlj.network("car[paid] ~ 1{0.3}").query({"do_car": ["free", "paid"]})
    assert as_level["car[paid]"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["compare", "gaps.csv", "net.nlj", "--subsets"], "takes one formula"),
        (["compare", "gaps.csv", "net.nlj"], "--missing keep"),
        (["table", "net.nlj"], "this is a network"),
        (["query", "net.nlj", "--given", "a=1", "b=1"], "with commas"),
    ],
)
def test_a_command_says_what_to_do_with_a_network(run, arguments, words):
    Path("net.nlj").write_text("a ~ 1{0.5}; b ~ a{0.5}")
    Path("gaps.csv").write_text("a,b\n1,\n1,1\n")
    assert words in run(*arguments)[2]


def test_a_term_is_written_as_its_formula_is():
    net = nlj.network("`a b` ~ 1; c ~ `a b`{0.5}")
    assert net.terms == ["`a b` ~ 1", "c ~ `a b`"]
    assert net.with_weights({"a b ~ 1": 0.2}).weights.tolist() == [0.2, 0.5]
    for job in (nlj.fit_function, partial(nlj.evidence_function, family="beta")):
        with pytest.raises(nlj.InputError, match="takes one formula"):
            job("a ~ 1; b ~ a", {"a": [1], "b": [1]})


def test_a_simulation_sets_variables(run):
    model = "a ~ x{1}; b ~ a:y:z{1}"
    drawn = pd.read_json(io.StringIO(run("simulate", model, "--do", "a=1,y=1,x=0", "--json")[1]))
    assert drawn[["z", "do_a", "b"]].to_numpy().tolist() == [[0, 1, 0], [1, 1, 1]]
    Path("design.csv").write_text("x,y,z,trials\n1,1,1,3\n")
    assert "--trials trials" in run("simulate", model, "design.csv")[2]
    assert "do is for a network" in run("simulate", "b ~ a{1}", "--do", "a=1")[2]


def test_seeded_damage_to_a_network_is_read_or_refused(tmp_path):
    rng, net = np.random.default_rng(0), nlj.network(LAWN + " - rain:sprinkler{0.1}")
    nlj.save(net, tmp_path / "net.json")
    texts = {".nlj": str(net), ".json": (tmp_path / "net.json").read_text(), ".csv": nlj.network(LAWN).links().to_csv()}
    pieces, refused = [*'~;,#{}[]()+-:!&`\n"10.', "", "null", "1e9", "wet", "[NA]", "{w}"], 0
    for trial in range(450):
        suffix, text = list(texts.items())[trial % 3]
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            text = text[:place] + rng.choice(pieces) + text[place + rng.integers(3) :]
        (path := tmp_path / f"damaged{suffix}").write_text(text)
        try:
            assert nlj.network(path).query().between(0, 1).all()
        except nlj.InputError:
            refused += 1
    assert 200 < refused < 440


def test_weights_change_by_name_and_by_term():
    net = nlj.network("a ~ 1; b, c ~ 1{0.1} + a{w} - a:x")
    assert net.weight_names == ["a ~ 1", "w", "b ~ a:x", "c ~ a:x"]
    filled = net.with_weights([0.2, 0.3, 0.4, 0.5])
    assert filled.weights.tolist() == [0.2, 0.1, 0.3, 0.4, 0.1, 0.3, 0.5]
    assert filled.with_weights({"w": 1, "c~x:a": 0}).weights.tolist() == [0.2, 0.1, 1, 0.4, 0.1, 1, 0]
    assert jax.tree.map(lambda w: w / 2, filled).weights[0] == 0.1
    with pytest.raises(nlj.InputError, match="no weight 'v'"):
        net.with_weights({"v": 0.5})


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([("a", "b", 1.5)], "not a weight"),
        ([("a", "b", 0.5), ("A", "b", 0.5)], "linked to 'b' a second time"),
        ([("a", "1", 0.5)], "only ever a cause"),
        ([("a", "a", 0.5)], "twice|cycle"),
        ([("a", "b", None)], "missing"),
    ],
)
def test_bad_links_are_refused(rows, words):
    with pytest.raises(nlj.InputError, match=words):
        nlj.network(pd.DataFrame(rows, columns=["cause", "effect", "weight"]))


def test_a_fixed_weight_that_was_changed_stays_changed():
    net = nlj.network("a ~ 1; b ~ 1{0.1} + a").with_weights({"b ~ 1": 0.5}).with_weights([0.2, 0.3])
    assert net.weights.tolist() == [0.2, 0.5, 0.3]
    assert nlj.fit(net, {"a": [0, 1, 1, 1, 1], "b": [0, 0, 1, 1, 1]}).network.weights == pytest.approx([0.8, 0.5, 0.5])


def test_open_weights_stay_open_when_others_change():
    net = nlj.fit("a ~ 1; b ~ 1 + x", {"a": [0, 1], "x": [0, 0], "b": [0, 1]}).network
    changed = net.with_weights({"a ~ 1": 0.9})
    assert changed.query({"x": 1})[["a", "b"]].tolist() == pytest.approx([0.9, np.nan], nan_ok=True)
    assert changed.with_weights({"b ~ x": 0.5}).query({"x": 1})["b"] == pytest.approx(0.75)


def test_a_traced_value_is_of_a_level_and_not_of_its_column():
    net = nlj.network("t[>3] ~ 1{0.2}")
    assert jax.jit(lambda value: net.log_prob({"t[>3]": value}))(1) == pytest.approx(np.log(0.2))
    with pytest.raises(nlj.InputError, match=r"give it for t\[>3\]"):
        jax.jit(lambda value: net.log_prob({"t": value}))(1)


def test_a_sample_has_each_column_once():
    drawn = nlj.network("`2` ~ a{1}").sample(1, pd.DataFrame({"A": [None]}), do={"a": 1})
    assert drawn.to_dict("list") == {"a": [1], "2": [1]}
    assert nlj.simulate(nlj.network("`2` ~ 1{1}"), trials=2).to_dict("list") == {"replicate": [0, 0], "2": [1, 1]}


def test_the_figure_shows_each_probability_and_weight():
    (axes,) = nlj.draw(nlj.network(LAWN + " - `$tarp$`{0.25}; `$tarp$` ~ 1{0.5}"), {"wet": 1}, do={"$tarp$": 0}).axes
    texts = {text.get_text() for text in axes.texts}
    assert texts >= {"rain\n0.37", "sprinkler\n0.823", "wet\nseen 1", "\\$tarp\\$\nset 0", "0.9", "0.8", "0.25"}


def test_the_command_line(run, tmp_path):
    (tmp_path / "cases.csv").write_text("Monday's cases\nday;WET;do_rain\nMon;yes;\n\nTue;yes;no\n")
    status, out, notes = run("query", LAWN, "cases.csv", "--json")
    assert (status, "'day'" in notes) == (0, True)
    assert pd.read_json(io.StringIO(out)).round(3).to_numpy().tolist() == [
        [3, "rain", 0.37],
        [3, "sprinkler", 0.823],
        [5, "sprinkler", 1],
    ]
    _, out, _ = run("query", LAWN, "--given", "wet=1,rain=1,sprinkler=1", "--had", "rain=0")
    assert out.split()[-4:] == ["sprinkler", "1.0000", "wet", f"{0.8 / 0.98:.4f}"]
    _, out, _ = run("why", LAWN, "--effect", "wet", "--given", "wet=1,rain=1,sprinkler=1", "--ask", "rain")
    assert out.split()[-2:] == ["rain", f"{0.9 * 0.2 / 0.98:.4f}"]
    _, out, _ = run("why", "a ~ 1{0.5}; t[>=3] ~ a{0.5}", "--effect", "t[>=3]=1")
    assert out.split()[-2:] == ["a", "1"]
    assert "--given wet=1 --had wet=0" in run("query", LAWN, "--given", "wet=1", "--do", "wet=0")[2]
    assert "none is left" in run("query", LAWN, "--given", "wet=1,rain=1,sprinkler=1")[2]
    assert "as in rain=1" in run("query", LAWN, "--given", "wet")[2]
    assert "must be given" in run("why", LAWN, "--effect", "wet")[2]
