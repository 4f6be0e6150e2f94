"""Explanations, the next test and sampled marginals, against every toss of the coins and exact answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from every_level import LevelTosses
from every_toss import two_layers

import nlj
from nlj.elimination import tree_plan
from nlj.queries import explanations, sampling

LAWN = "rain ~ 1{0.2}; sprinkler ~ 1{0.5}; wet ~ rain{0.9} + sprinkler{0.8}"


@pytest.fixture
def too_wide(monkeypatch):
    """A call after which no tree is within the limit."""
    yield lambda: (monkeypatch.setattr(tree_plan, "MAX_CLIQUE_ENTRIES", 1), tree_plan._plan.cache_clear())
    tree_plan._plan.cache_clear()


def random_diagnosis(seed, diseases=12, findings=10, twin=False):
    """Rare diseases, and findings of which most are present. A twin has 0.95 of the first disease's weights."""
    rng = np.random.default_rng(seed)
    weights = rng.choice([0.025, 0.2, 0.5, 0.8, 0.985], (findings, diseases)) * (rng.random((findings, diseases)) < 0.3)
    rates = 10 ** rng.uniform(-4, -1.5, diseases)
    if twin:
        weights[:, 0] = np.where(np.arange(findings) < 6, 0.8, 0)
        weights[:, 1], rates[1] = 0.95 * weights[:, 0], rates[0]
    net = two_layers(rates, 10 ** rng.uniform(-5, -2, findings), weights)
    return net, {f"f{i}": int(i < 0.8 * findings) for i in range(findings)}, [f"d{i}" for i in range(diseases)]


@pytest.mark.parametrize("few_states", [0, 256])
def test_explanations_are_the_most_probable_joint_states(few_states, monkeypatch):
    monkeypatch.setattr(explanations, "_FEW_STATES", few_states)
    monkeypatch.setattr(explanations, "_FIRST_BEAM", 2)
    for seed in range(20):
        rng, truth = np.random.default_rng(seed), LevelTosses(seed, measured=seed % 3 == 0)
        given, do = truth.case(rng, seen=0.35)
        if not (unknown := [name for name in truth.formulas if name not in given | do]):
            continue
        for ask in (unknown, unknown[:2], None):
            try:
                found = nlj.network(truth.text).explain(given, do=do, ask=ask, top=3)
            except nlj.InputError as error:
                assert (ask, "nothing to explain" in str(error)) == (None, True)  # noqa: PT017
                continue
            names = list(found.columns.drop("probability"))
            expected = truth.table(given, do, names)
            assert found.probability.tolist() == pytest.approx(expected.nlargest(3).tolist()), (seed, ask)
            assert expected[found.set_index(names).index].tolist() == pytest.approx(found.probability.tolist())


def test_explanations_where_the_tree_is_too_wide(too_wide):
    problems = [random_diagnosis(seed, diseases=10, twin=seed % 2) for seed in range(8)]
    worlds = pd.DataFrame(np.indices((2,) * 10).reshape(10, -1).T, columns=problems[0][2])
    logs = [pd.Series(net.log_prob(worlds.assign(**given))) for net, given, _ in problems]
    too_wide()
    for (net, given, diseases), expected in zip(problems, logs, strict=True):
        found = net.explain(given, top=6)
        names = found.columns.intersection(diseases)
        places = found[names].astype(int) @ [2 ** (9 - diseases.index(name)) for name in names]
        is_listed = worlds.drop(columns=names).sum(axis=1) == 0  # a disease with no link leads to no finding
        assert expected[places].tolist() == pytest.approx(expected[is_listed].nlargest(6).tolist())
        assert (found.proved.all(), found.probability.isna().all()) == (True, True)


def test_the_next_test_has_the_most_mutual_information():
    for seed in range(12):
        rng, truth = np.random.default_rng(seed), LevelTosses(seed, size=5, most_coins=15, measured=seed % 3 == 0)
        given, do = truth.case(rng, seen=0.25)
        if len(unknown := [name for name in truth.formulas if name not in given | do]) < 3:
            continue

        def entropy(*names, case=(given, do), truth=truth):
            chances = truth.table(*case, list(names))
            return -(chances * np.log2(chances)).sum()

        asked, tests = unknown[:2], unknown[2:]
        expected = {test: sum(entropy(a) + entropy(test) - entropy(a, test) for a in asked) for test in tests}
        found = nlj.network(truth.text).next_test(given, asked, do=do)
        assert dict(found.to_numpy()) == pytest.approx(expected, abs=1e-10)
        assert found.information.is_monotonic_decreasing


@pytest.mark.long_running
def test_sampled_marginals_are_within_their_errors():
    scores = []
    for seed in range(6):
        net, given, _ = random_diagnosis(seed, diseases=30, findings=14, twin=seed % 2)
        del given["f13"]
        found, expected = net.query(given, method="sampled", seed=seed), net.query(given)
        assert (found - expected).abs().max() < 0.03
        scores += list((found - expected).abs() <= 3 * np.array(found.attrs["error"]))
    assert np.mean(scores) >= 0.98


@pytest.mark.long_running
def test_sampling_with_levels_interventions_and_counterfactuals():
    for seed in range(5):
        rng, truth = np.random.default_rng(seed), LevelTosses(seed, measured=seed == 0, weights=())
        given, do = truth.case(rng)
        had = {"v0": truth.value(rng, "v0")} if seed % 2 else {}
        found = nlj.network(truth.text).query(given, do=do, had=had, ask=list(truth.formulas), method="sampled")
        assert found.to_dict() == pytest.approx(truth.marginals(given, do, had), abs=0.03), seed


@pytest.mark.long_running
def test_a_wide_case_is_sampled_unless_it_must_be_exact(too_wide, run):
    net, given, diseases = random_diagnosis(0)
    nlj.save(net, "net.json")
    expected, tests = net.query(given, ask=diseases), net.next_test({"f0": 1, "f1": 1}, "d2").set_index("variable")
    too_wide()
    stated = ",".join(f"{name}={value}" for name, value in given.items())
    records = pd.DataFrame(json.loads(run("query", "net.json", "--given", stated, "--json")[1]))
    assert records.probability.tolist() == pytest.approx(expected.tolist(), abs=0.03)
    assert (set(records.method), records.error.max() <= 0.011) == ({"sampled"}, True)
    assert "too wide" in run("query", "net.json", "--given", stated, "--method", "exact")[2]
    sampled = nlj.network("net.json").next_test({"f0": 1, "f1": 1}, "d2").set_index("variable")
    assert ((sampled.information - tests.information[sampled.index]).abs() <= 4 * sampled.error + 1e-4).all()


@pytest.mark.long_running
def test_chains_that_disagree_give_no_answer(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_ROUNDS", 8)
    copies = "; ".join(f"c{i} ~ a{{1}}; s{i} ~ c{i}:a{{1}} + c{i}[0]:a[0]{{1}}" for i in range(8))
    with pytest.raises(nlj.ConvergenceError, match="chains disagree"):
        nlj.network(f"a ~ 1{{0.5}}; {copies}").query({f"s{i}": 1 for i in range(8)}, method="sampled")


def test_an_impossible_row_is_empty_and_the_others_go_on(caplog):
    found = nlj.network(LAWN).query({"wet": [0, 1, 1], "rain": [0, 0, 0], "sprinkler": [0, 0, None]})
    assert found.sprinkler.tolist() == pytest.approx([0, np.nan, 1], nan_ok=True)
    assert "Row 1 has no answers: the evidence is impossible" in caplog.text


def test_chains_of_gates_that_never_fail_are_one_noisy_or():
    rng = np.random.default_rng(0)
    weights, rates = rng.uniform(0.1, 0.9, (3, 12)).round(2), rng.uniform(0.01, 0.2, 12).round(2)
    formulas = [f"d{j} ~ 1{{{rate}}}" for j, rate in enumerate(rates)]
    for i, j in np.ndindex(weights.shape):
        formulas.append(f"f{i}_{j} ~ {f'f{i}_{j - 1}{{1}}' if j else '1{0.01}'} + d{j}{{{weights[i, j]}}}")
    chained, given = nlj.network(formulas), {"f0_11": 1, "f1_11": 1, "f2_11": 0}
    found = chained.query(given)
    expected = two_layers(rates, np.full(3, 0.01), weights).query({"f0": 1, "f1": 1, "f2": 0})
    assert found[:12].tolist() == pytest.approx(expected[:12].tolist())
    for part in ("f0_0", "f1_7", "f2_3"):
        assert found[part] == pytest.approx(np.exp(chained.log_prob(given | {part: 1}) - chained.log_prob(given)))


def test_explanations_and_tests_for_a_table_of_cases(run):
    Path("cases.csv").write_text("wet,rain\n1,\n1,0\n")
    records = json.loads(run("explain", LAWN, "cases.csv", "--top", "1", "--json")[1])
    assert [(row["sprinkler"], row["probability"]) for row in records] == [(1, pytest.approx(0.32 / 0.508)), (1, 1)]
    (record,) = json.loads(run("next-test", LAWN, "--given", "wet=1", "--ask", "rain", "--json")[1])
    assert record["information"] == pytest.approx(nlj.network(LAWN).next_test({"wet": 1}, "sprinkler").information[0])
