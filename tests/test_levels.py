"""Variables of many states, in every job that takes a network, against every toss of the coins."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from every_level import LevelTosses

import nlj

FEVER = """flu ~ 1{0.1}; malaria ~ 1{0.02}
fever[high] ~ 1{0.01} + flu{0.3} + malaria{0.7}
fever[mild] ~ 1{0.05} + flu{0.6} + malaria{0.5}
fever[none] ~ 1{1}
sweat ~ 1{0.05} + fever[high]{0.8} + fever[mild]{0.3}"""


def test_queries_and_counterfactuals(route):
    for seed in range(20):
        rng, truth = np.random.default_rng(seed), LevelTosses(seed, measured=seed % 3 == 0)
        net, cases = nlj.network(truth.text), [truth.case(rng) for _ in range(4)]
        had = {str(name): truth.value(rng, name) for name in rng.choice(list(truth.states), seed % 3, replace=False)}
        table = truth.as_table(cases)
        together, logs = net.query(table, had=had, ask=list(truth.formulas)), net.log_prob(table)
        for row, (given, do) in enumerate(cases):
            expected = pytest.approx(truth.marginals(given, do, had), abs=1e-12)
            assert together.loc[row].to_dict() == expected, (seed, row)
            assert logs[row] == pytest.approx(np.log(truth.joint(given, do).sum()), abs=1e-12)
        assert net.query(given, do=do, had=had, ask=list(truth.formulas)).to_dict() == expected, seed


def test_a_threshold_that_had_been_otherwise(route):
    for seed in range(6):
        rng, truth = np.random.default_rng(seed), LevelTosses(seed, measured=True)
        given, do = truth.case(rng, sets=0)
        had = {"x": (do["x"] + 1) % 3}
        found = nlj.network(truth.text).query(given | do, had=had, ask=list(truth.formulas))
        assert found.to_dict() == pytest.approx(truth.marginals(given, do, had), abs=1e-12)


def test_a_finding_that_only_rules_out_a_level(route):
    net = nlj.network(FEVER)
    mild, none = (np.exp(net.log_prob({"fever": level, "flu": 1})) for level in ("mild", "none"))
    assert np.exp(net.log_prob({"fever[high]": 0, "flu": 1})) == pytest.approx(mild + none)
    assert net.query({"fever[high]": 0, "flu": 1})["fever[mild]"] == pytest.approx(mild / (mild + none))


def test_necessity(route):
    explained = 0
    for seed in range(30):
        rng, truth = np.random.default_rng(seed), LevelTosses(seed)
        net, (given, _) = nlj.network(truth.text), truth.case(rng, seen=0.8, sets=0)
        if given.get("v3", "other_level") == "other_level":
            continue
        try:
            found = net.why("v3", given)
        except nlj.InputError as error:
            assert "has no" in str(error)  # noqa: PT017
            continue
        joint, world = truth.joint(given, {}), truth.play({})
        holds = truth.states["v3"].index(given["v3"])
        for cause, necessity in found.to_numpy():
            name = cause.partition("[")[0]
            first, second = (truth.play({name: state})["v3"] for state in truth.states[name])
            otherwise = np.where(world[name] == 0, second, first) != holds
            assert necessity == pytest.approx(joint @ otherwise / joint.sum(), abs=1e-12), (seed, cause)
            explained += necessity > 0
    assert explained > 5


def test_a_wide_noisy_max_needs_no_table():
    rng, causes = np.random.default_rng(0), [f"d{i}" for i in range(60)]
    high, mild = rng.uniform(0.05, 0.5, (2, 60)).round(2)
    formulas = [
        f"fever[{level}] ~ 1{{0.01}} + " + " + ".join(f"{d}{{{w}}}" for d, w in zip(causes, own, strict=True))
        for level, own in (("high", high), ("mild", mild))
    ]
    net = nlj.network([f"{', '.join(causes)} ~ 1{{0.03}}", *formulas, "fever[none] ~ 1{1}"])

    def at_most_mild_and_none(rates):
        return np.array(
            [0.99 * np.prod(1 - rates * high), 0.99**2 * np.prod(1 - rates * (1 - (1 - high) * (1 - mild)))]
        )

    rates = np.full(60, 0.03)
    expected = 0.03 * np.diff(at_most_mild_and_none(np.r_[1, rates[1:]])) / np.diff(at_most_mild_and_none(rates))
    assert net.query({"fever": "mild"})["d0"] == pytest.approx(expected.item())


@pytest.mark.parametrize("seed", range(3))
def test_a_traced_log_probability_and_its_gradient(seed):
    rng, truth = np.random.default_rng(seed), LevelTosses(seed, weights=())
    net, table = nlj.network(truth.text), truth.as_table([truth.case(rng) for _ in range(5)])
    with jax.enable_x64():
        value, gradient = jax.jit(jax.value_and_grad(lambda net: net.log_prob(table).sum()))(net)
    assert value == pytest.approx(net.log_prob(table).sum())
    step = 1e-6 * rng.normal(size=len(net.weights)) * (net.weights < 1)
    up, down = (net.with_weights(net.weights + own).log_prob(table).sum() for own in (step, -step))
    assert np.asarray(gradient.weights) @ step == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_samples_and_every_saved_form(seed, tmp_path):
    rng, truth = np.random.default_rng(seed), LevelTosses(seed)
    net, (given, do) = nlj.network(truth.text), truth.case(rng)
    drawn = net.sample(20_000, do=do)
    shares = drawn[list(truth.formulas)].value_counts(normalize=True)
    assert shares.sub(truth.table({}, do, list(truth.formulas)), fill_value=0).abs().max() < 0.015

    expected = truth.marginals(given, do)
    for name in ("net.json", "net.nlj"):
        nlj.save(net, tmp_path / name)
    nlj.to_bif(net, tmp_path / "tables.bif", form="table")
    nlj.to_bif(net, tmp_path / "chains.bif", form="chain")
    for source in (*tmp_path.iterdir(), net.circuits, nlj.to_pgmpy(net), nlj.from_network(nlj.to_pyagrum(net))):
        found = nlj.network(source).query(given, do=do)
        assert found[list(expected)].to_dict() == pytest.approx(expected, abs=1e-9), source


FREE = "flu ~ 1; fever[high] ~ 1 + flu; fever[mild] ~ 1 + flu; fever[none] ~ 1{1}; sweat ~ 1 + fever[high]"


def test_a_level_is_fitted_on_the_rows_that_have_no_earlier_one():
    rows = nlj.network(FEVER).sample(300)
    parts = {
        "flu ~ 1": rows,
        "fever[high] ~ 1 + flu": rows,
        "fever[mild] ~ 1 + flu": rows[rows.fever != "high"],
        "sweat ~ 1 + fever[high]": rows,
    }
    for job, field in ((nlj.fit, "log_likelihood"), (nlj.evidence, "log_evidence")):
        apart = sum(getattr(job(formula, own), field) for formula, own in parts.items())
        assert getattr(job(FREE, rows), field) == pytest.approx(apart)
    found = nlj.fit(FREE, rows)
    new = pd.DataFrame({"flu": [0, 1], "fever": "high"})
    expected = found.network.query(new[["flu"]], ask="fever").to_numpy()
    assert nlj.predict(found, new).filter(like="fever[").to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("options", [{"missing": "keep"}, {"hidden": "fever"}])
def test_a_fit_with_gaps_or_a_hidden_variable_is_the_maximum_of_log_prob(options):
    rows = nlj.network(FEVER).sample(400).drop(columns="malaria")
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < 0.3)
    text = FREE
    if "hidden" in options:
        rows, text = (
            rows.drop(columns="fever").dropna(),
            FREE.replace("sweat ~ 1 + fever[high]", FEVER.splitlines()[-1]),
        )
        text = text.replace("fever[mild] ~ 1 + flu", "fever[mild] ~ 1{0.05} + flu{0.6}")
    found = nlj.fit(text, rows, **options)
    net, weights = found.network, found.weights.to_numpy()
    assert found.log_likelihood == pytest.approx(net.log_prob(rows).sum())
    for step in np.random.default_rng(1).normal(0, 0.01, (10, len(weights))):
        assert net.with_weights((weights + step).clip(0, 1)).log_prob(rows).sum() < found.log_likelihood + 1e-9


def test_evidence_with_a_gap_is_the_sum_over_its_levels():
    rows = nlj.network(FEVER).sample(40, seed=3).drop(columns="malaria")
    first = rows.index == 0
    each = [nlj.evidence(FREE, rows.assign(fever=rows.fever.mask(first, level))) for level in ("high", "mild", "none")]
    found = nlj.evidence(FREE, rows.assign(fever=rows.fever.mask(first)), missing="keep")
    assert found.log_evidence == pytest.approx(np.logaddexp.reduce([own.log_evidence for own in each]), abs=1e-6)


def test_a_noisy_max_of_genies(tmp_path):
    (tmp_path / "n.xdsl").write_text(
        """<smile version="1.0" id="n"><nodes>
        <cpt id="flu"><state id="no"/><state id="yes"/><probabilities>0.9 0.1</probabilities></cpt>
        <noisymax id="fever"><state id="high"/><state id="mild"/><state id="none"/><parents>flu</parents>
        <strengths>1 0</strengths><parameters>0.3 0.5 0.2  0 0 1  0.01 0.09 0.9</parameters></noisymax>
        </nodes></smile>"""
    )
    found = nlj.network(tmp_path / "n.xdsl").query({"flu": "yes"}, ask="fever")
    assert found.tolist() == pytest.approx([1 - 0.7 * 0.99, 0.7 * 0.99 - 0.2 * 0.9, 0.2 * 0.9])


def test_the_command_line_and_a_figure(run):
    Path("fever.nlj").write_text(FEVER)
    net = nlj.network(FEVER)
    _, out, _ = run("query", "fever.nlj", "--given", "sweat=1", "--had", "flu=0", "--ask", "fever", "--json")
    expected = net.query({"sweat": 1}, had={"flu": 0}, ask="fever")
    assert {row["variable"]: row["probability"] for row in json.loads(out)} == pytest.approx(expected.to_dict())
    assert "cannot be 'burning'" in run("query", "fever.nlj", "--given", "fever=burning")[2]
    texts = " ".join(text.get_text() for text in nlj.draw(net, given={"flu": 1, "malaria": 0}).axes[0].texts)
    assert all(word in texts for word in ("high", "0.31", "mild", "0.43"))


def test_a_sweep_hides_a_whole_column(tmp_path):
    truth = {"formula": FEVER, "missing": 0.4}
    found = nlj.sweep({"replicates": 2, "trials": 300, "truth": truth, "analysis": {"fit": FREE}}, tmp_path / "out")
    rows = found.data(0)
    assert rows.fever.isna().mean() == pytest.approx(0.4, abs=0.1)
    expected = nlj.fit(FREE, rows, missing="keep").weights
    assert found.rows().filter(like="weight_").iloc[0].tolist() == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_levels_circuit_needs_the_earlier_ones():
    circuits = nlj.network(FEVER).circuits
    expected = nlj.network(FEVER).query({"sweat": 1}).to_dict()
    assert nlj.network([*circuits.values()][::-1]).query({"sweat": 1}).to_dict() == pytest.approx(expected)
    with pytest.raises(nlj.InputError, match=r"tried only where fever\[high\] is not"):
        nlj.predict(circuits["fever[mild]"], {"flu": 1, "malaria": 0})
