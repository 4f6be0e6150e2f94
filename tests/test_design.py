import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from every_graph import Graph, acyclic_graphs, information, setting_of, simulated

import nlj

ABC = ["A", "B", "C"]


def formulas(nodes, edges, background="", link=""):
    return [f"{node} ~ 1{background}" + "".join(f" + {a}{link}" for a, b in edges if b == node) for node in nodes]


def by_setting(records):
    settings = records.filter(like="do_").astype(float).fillna(-1)
    return records.information.groupby([settings[name] for name in sorted(settings)]).first()


def test_nussenbaums_problems_have_the_authors_gains(shared):
    problems = pd.read_csv(shared / "data/human/nussenbaum_2020_problems.csv")
    assert len(problems) == 40
    for problem in problems.to_dict("records"):
        nodes = list("ABCD"[: problem["nodes"]])
        rivals = (
            [edge.split(">") for edge in problem[key].split() if edge != "none"] for key in ("graph_1", "graph_2")
        )
        records = nlj.design([formulas(nodes, edges, "{0}", "{0.8}") for edges in rivals], most=1)
        gains = np.array([records.information[records[f"do_{node}"] == 1].item() for node in nodes])
        assert gains / gains.sum() == pytest.approx([problem[f"eig_{node}"] for node in nodes], abs=1e-7)


RIVALS = [[("A", "B"), ("B", "C")], [("A", "B"), ("A", "C")], [("C", "B")]]


@pytest.mark.parametrize(("background", "link"), [(None, None), ("shared", "shared"), (0.15, None), (0.15, 0.8)])
@pytest.mark.parametrize("rows", [0, 6])
def test_information_agrees_with_brute_force(background, link, rows):
    data = simulated(np.random.default_rng(1), ABC, rows)
    written = (
        "" if w is None else f"{{{name if w == 'shared' else w}}}" for name, w in (("b", background), ("w", link))
    )
    weights = tuple(written)
    records = nlj.design([formulas(ABC, edges, *weights) for edges in RIVALS], data if rows else None)
    models = [Graph(ABC, edges, background, link, sizes=(5, 12)).see(data) for edges in RIVALS]
    assert len(records) == 19
    assert records.information.round(11).is_monotonic_decreasing
    for record in records.to_dict("records"):
        assert record["information"] == pytest.approx(information(models, setting_of(record), {}), abs=1e-10)


@pytest.mark.parametrize("preventive", [False, True])
def test_every_graph_as_a_model_is_the_next_trial_of_graphs(preventive):
    nodes = ["A", "B"] if preventive else ABC
    data = simulated(np.random.default_rng(2), nodes, 24).assign(g=["x", "y"] * 12)
    models = ["; ".join(formulas(nodes, edges)) for edges in acyclic_graphs(nodes)]
    models = [model.replace("+", "+-") if preventive else model for model in models]
    found, expected = nlj.design(models, data, by="g"), nlj.graphs(data, by="g", preventive=preventive).next()
    for group in "xy":
        pd.testing.assert_series_equal(by_setting(found[found.g == group]), by_setting(expected[expected.g == group]))


def test_gaps_and_a_hidden_cause_are_summed_out():
    """Each prediction is found again from `compare`, with the trial added to the data."""
    models = ["H ~ 1{0.4}; A ~ 1{0.1} + H{w}; B ~ 1{0.1} + H{w}", "A ~ 1; B ~ 1{0.1} + A"]
    data, options = pd.DataFrame({"A": [1, 0, None, 1], "B": [1, 0, 1, None]}), {"hidden": "H", "missing": "keep"}
    records = nlj.design(models, data, model_prior=[1, 3], **options)
    assert records.columns.tolist() == ["do_A", "do_B", "information"]
    before = nlj.compare(models, data, model_prior=[1, 3], **options)
    trials = (pd.concat([data, pd.DataFrame({"do_A": [1], "A": 1, "B": b})]) for b in (0, 1))
    chances = np.exp([nlj.compare(models, more, **options).log_evidence - before.log_evidence for more in trials])
    marginal = chances @ before.probability.to_numpy()
    expected = (chances * np.log2(chances / marginal[:, None]) @ before.probability.to_numpy()).sum()
    assert records.information[records.do_A == 1].item() == pytest.approx(expected)


def test_a_cause_with_no_formula_is_always_set():
    records = nlj.design(["y ~ A{1}", "y ~ A:drug[new]{1} + drug[old]{0}"])
    assert records.columns.tolist() == ["do_A", "do_drug[new]", "do_drug[old]", "do_y", "information"]
    assert records.do_y.isna().all()
    found = {tuple(row[:3]): row[4] for row in records.itertuples(index=False)}
    assert found == {(a, new, old): a * (1 - new) for a in (0, 1) for new, old in ((0, 0), (0, 1), (1, 0))}


def test_a_model_that_the_data_rule_out_counts_for_nothing():
    models = ["A ~ 1; B ~ 1 + A", "B ~ 1; A ~ 1 + B", "A ~ 1; B ~ A"]
    data = {"A": [0, 1], "B": [1, 1]}
    pd.testing.assert_frame_equal(nlj.design(models, data), nlj.design(models[:2], data))


@pytest.mark.parametrize(
    ("models", "options", "words"),
    [
        ("A ~ 1; B ~ 1 + A", {}, "two or more"),
        (["A ~ 1; B ~ 1 + A", "A ~ 1"], {}, "no formula for B"),
        (["y ~ A", "y ~ B"], {"hidden": "A"}, "needs a formula"),
        (["H ~ 1; y ~ H", "y ~ H"], {"hidden": "H"}, "each model that reads it"),
        (["y ~ A", "y ~ B"], {"most": -1}, "whole number"),
        (["y ~ A", "y ~ B"], {"by": "g"}, "no data"),
        ([[f"x{i} ~ 1{{{w}}}" for i in range(30)] for w in (0.1, 0.2)], {"most": 1}, "--hidden"),
        ([[f"x{i} ~ 1" for i in range(10)]] * 2, {}, "lower --most"),
    ],
)
def test_bad_input_names_its_cause(models, options, words):
    with pytest.raises(nlj.InputError, match=words):
        nlj.design(models, **options)


def test_thresholds_of_one_column_are_set_to_its_intervals():
    found = nlj.design(["y ~ 1{0.1} + dose[>1]{0.8}", "y ~ 1{0.1} + dose[>5]{0.8}"])
    assert found[["do_dose[>1]", "do_dose[>5]"]].to_numpy().tolist() == [[1, 0], [0, 0], [1, 1]]
    assert (found.information > 0).tolist() == [True, False, False]


def test_the_command_reads_files_and_draws(run):
    Path("chain.nlj").write_text("A ~ 1\nB ~ 1 + A\n")
    Path("trials.csv").write_text("A,B,set\n1,1,A\n0,0,\n")
    options = "--data", "trials.csv", "--do", "set", "--json", "--plot", "f.svg"
    status, out, err = run("design", "chain.nlj", "B ~ 1; A ~ 1 + B", *options)
    assert status == 0, err
    models = [Graph(["A", "B"], [edge]) for edge in (("A", "B"), ("B", "A"))]
    models = [model.see(pd.DataFrame({"A": [1, 0], "B": [1, 0], "do_A": [1, None]})) for model in models]
    for record in json.loads(out):
        assert record["information"] == pytest.approx(information(models, setting_of(record), {}))
    assert "only observe" in Path("f.svg").read_text()
