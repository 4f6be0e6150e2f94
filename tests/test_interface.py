"""Python and the command line do the same things under the same names."""

import inspect
import json
from pathlib import Path

import pandas as pd
import pytest
import typer

import nlj
from nlj.cli.app import app

FUNCTIONS = {
    "compare": [nlj.compare, nlj.compare_subsets],
    "fit": [nlj.fit, nlj.posterior, nlj.Fit.summary],
    "learn": [nlj.learn, nlj.Fit.summary],
    "graphs": [nlj.graphs, nlj.Graphs.next],
    "query": [nlj.Network.query],
    "why": [nlj.Network.why],
    "export": [nlj.to_bif],
    "background": [nlj.Background, nlj.Background.learn, nlj.Sampling],
    "ratings": [nlj.ratings, nlj.fit_judgments],
    "simulate": [nlj.simulate, nlj.circuit],
    "sweep": [nlj.sweep, nlj.Sweep.fewest_trials],
}
OF_THE_TERMINAL = {"json", "out", "plot", "figure", "save", "show", "sheet", "device"}
CHOOSE_A_FUNCTION = {"subsets", "posterior", "node", "set"}
OF_PYTHON = {"progress", "rows", "causes", "sampling", "model"}
REPEATED = {"priors": "prior", "theories": "theory"}


@pytest.mark.parametrize("name", [command.callback.__name__ for command in app.registered_commands])
def test_options_and_arguments_have_the_same_names(name):
    command = typer.main.get_command(app).commands[name]
    options = {option.opts[0].lstrip("-").replace("-", "_") for option in command.params}
    flags = {option.opts[0][2:].replace("-", "_") for option in command.params if option.opts[0].startswith("--")}
    functions = FUNCTIONS.get(name) or [getattr(nlj, name)]
    arguments = [each for function in functions for each in inspect.signature(function).parameters.values()]
    optional = {REPEATED.get(each.name, each.name) for each in arguments if each.default is not each.empty}
    assert flags - {REPEATED.get(x.name, x.name) for x in arguments} <= OF_THE_TERMINAL | CHOOSE_A_FUNCTION
    assert optional - options <= OF_PYTHON


def test_a_tables_rows_go_both_ways(run):
    circuit = nlj.circuit("y ~ 1{0.1} + A{0.8} - B{0.5}")
    rows = nlj.table(circuit, rows=True)
    assert rows.probability.tolist() == pytest.approx([0.1, 0.05, 0.82, 0.41])
    rows.rename(columns={"probability": "p"}).assign(note="x").to_excel("t.xlsx", sheet_name="s", index=False)
    (record,) = json.loads(run("represent", "t.xlsx", "--column", "p", "--effect", "y", "--json")[1])
    sources = [(rows[::-1], {}), (nlj.File("t.xlsx", "s"), {"column": "p", "drop": "note"})]
    for source, options in sources:
        found = nlj.represent(source, effect="y", **options)
        assert (found.formula, str(found)) == (record["formula"], str(circuit))
    assert nlj.represent(rows[::2].drop(columns="B")).causes == ("A",)


def test_groups_of_backgrounds(run):
    data = pd.DataFrame({"lab": ["x", "x", "y", "y"], "state": ["1", "?", "0", "?"]})
    learned = nlj.Background(shared=True).learn(data, cause=1, by="lab")
    alone = nlj.Background(shared=True).learn(data[2:], cause=1)
    pd.testing.assert_frame_equal(learned["y"].predictions, alone.predictions)
    data.to_csv("d.csv", index=False)
    records = json.loads(run("background", "d.csv", "--cause=1", "--shared", "--by=lab", "--show=causes", "--json")[1])
    assert [record["lab"] for record in records] == ["x", "y"]


def test_the_route_of_a_posterior(run):
    Path("counts.csv").write_text("A,k,n\n0,1,9\n1,8,9\n")
    command = "fit", "counts.csv", "k/n ~ 1 + A", "--posterior"
    assert "exact needs uniform or Beta" in run(*command, "--method=exact", "--prior=sparse-strong")[2]
    assert "draws must be from 100" in run(*command, "--draws=5")[2]
