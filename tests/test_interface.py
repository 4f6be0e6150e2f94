"""Python and the command line do the same things under the same names."""

import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import nlj
from nlj.cli.app import app
from nlj.judgments.factorial import CELLS

ROOT = Path(__file__).resolve().parents[1]
FUNCTIONS = {
    "compare": "compare evidence compare_subsets",
    "support": "support causal_support",
    "fit": "fit posterior Fit.summary Fit.posterior Fit.predict Posterior.summary Posterior.predict Posterior.density",
    "learn": "learn Fit.summary HiddenFit.summary",
    "graphs": "graphs Graphs.next Graphs.best Graphs.choices Graphs.shares Graphs.accuracy",
    "query": "network Network.query Network.log_prob Circuit.log_prob",
    "explain": "Network.explain",
    "next-test": "Network.next_test",
    "why": "Network.why",
    "predict": "predict load",
    "table": "table Circuit.table",
    "represent": "represent from_network",
    "export": "to_bif save Network.links",
    "background": "Background Background.learn Background.predict Sampling Learned.predict Learned.summary",
    "ratings": "ratings fit_judgments",
    "simulate": "simulate circuit Circuit.sample Circuit.with_weights Network.sample Network.with_weights",
    "sweep": "sweep Sweep.power Sweep.fewest_trials Sweep.fewest_participants "
    "Sweep.recovery Sweep.estimates Sweep.scores Sweep.rows Sweep.data",
}
"""What each command calls, if that is not just the function of its own name."""
ELSEWHERE = {"plot", "Circuit.log_likelihood"}
"""The option --plot; and what fit or compare gives for a formula whose weights are fixed."""
OF_THE_TERMINAL = {"json", "out", "plot", "figure", "save", "show", "sheet", "device"}
CHOOSE_A_FUNCTION = {"subsets", "posterior", "node", "set", "log_prob", "predict", "predict_cause", "data"}
OF_PYTHON = {"progress", "rows", "causes", "sampling", "model", "ax", "shape", "effect", "points", "key"}
RENAMED = {"priors": "prior", "theories": "theory"}
RENAMED_IN = {
    "background": {"effects": "predict_effects"},
    "graphs": {"consensus": "show", "data_set": "by"},
    "simulate": {"size": "trials", "given": "design"},
}


def commands_of(group):
    for name, command in group.commands.items():
        yield from commands_of(command) if hasattr(command, "commands") else [(name, command)]


COMMANDS = dict(commands_of(typer.main.get_command(app)))


def names_of(command):
    return FUNCTIONS.get(command, command.replace("-", "_")).split()


@pytest.mark.parametrize("name", COMMANDS)
def test_options_and_arguments_have_the_same_names(name):
    spellings = [option.opts[0] for option in COMMANDS[name].params]
    options = {each.lstrip("-").replace("-", "_") for each in spellings}
    flags = {each[2:].replace("-", "_") for each in spellings if each.startswith("--")}
    renamed = RENAMED | RENAMED_IN.get(name, {})
    functions = [attrgetter(each)(nlj) for each in names_of(name)]
    arguments = [each for function in functions for each in inspect.signature(function).parameters.values()]
    optional = {renamed.get(each.name, each.name) for each in arguments if each.default is not each.empty}
    assert flags - {renamed.get(x.name, x.name) for x in arguments} <= OF_THE_TERMINAL | CHOOSE_A_FUNCTION
    assert optional - options <= OF_PYTHON


def test_every_function_has_a_command_or_is_listed_as_python_only():
    """So has every method that the manual shows."""
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    section = (ROOT / "docs/api.md").read_text().partition("## Python only")[2].partition("\n## ")[0]
    python_only = set(re.findall(r"`([\w.]+)`", section))
    public = {name: getattr(nlj, name) for name in nlj.__all__ if name not in python_only}
    wanted = {name for name, value in public.items() if not inspect.isclass(value)}
    for owner in public.keys() - wanted:
        for name, member in vars(public[owner]).items():
            if (
                inspect.isfunction(member)
                and name not in python_only
                and not name.startswith("_")
                and re.search(rf"[`.]{name}\(", manual)
            ):
                wanted.add(f"{owner}.{name}")
    with_a_command = {each for command in COMMANDS for each in names_of(command)}
    assert wanted - with_a_command - python_only == ELSEWHERE


@pytest.fixture
def records(run):
    def of_command(*arguments):
        status, out, err = run(*arguments, "--json")
        assert status == 0, err
        return pd.DataFrame(json.loads(out))

    return of_command


def test_the_log_probability_of_each_row(records, run):
    Path("cases.csv").write_text("A,y,do_A\n1,1,\n0,0,\n,1,\n,1,1\n")
    found = records("query", "A ~ 1{0.25}; y ~ 1{0.1} + A{0.8}", "cases.csv", "--log-prob")
    assert found.row.tolist() == [2, 3, 4, 5]
    assert np.exp(found.log_prob).tolist() == pytest.approx([0.25 * 0.82, 0.75 * 0.9, 0.28, 0.82])
    nlj.save(nlj.circuit("y ~ 1{0.1} + A{0.8}"), "y.json")
    assert records("query", "y.json", "--given=A=1,y=0", "--log-prob").log_prob.tolist() == pytest.approx(
        [np.log(0.18)]
    )
    assert "leave out --had" in run("query", "y.json", "--log-prob", "--ask=y")[2]


def test_a_fit_predicts_new_rows(records):
    Path("counts.csv").write_text("lab,A,k,n\nx,0,2,8\nx,1,6,8\ny,0,0,8\ny,1,4,8\n")
    Path("new.csv").write_text("id,lab,A\np,y,1\n\nq,x,0\n")
    found = records("fit", "counts.csv", "k/n ~ 1 + A", "--by=lab", "--predict=new.csv")
    assert (found.id.tolist(), found.probability.tolist()) == (["p", "q"], pytest.approx([0.5, 0.25]))
    Path("gaps.csv").write_text("id,A\np,\nq,0\n")
    (kept,) = records("fit", "counts.csv", "k/n ~ 1 + A", "--predict=gaps.csv", "--missing=drop").to_dict("records")
    assert kept == {"id": "q", "A": 0, "probability": pytest.approx(2 / 16)}
    by_succession = records("fit", "counts.csv", "k/n ~ 1", "--by=lab", "--posterior", "--predict=new.csv")
    assert by_succession.probability.tolist() == pytest.approx([5 / 18, 9 / 18])
    Path("cases.csv").write_text("A,B\n0,0\n1,1\n1,0\n1,1\n")
    of_network = records("fit", "cases.csv", "A ~ 1; B ~ A", "--predict=new.csv")
    assert of_network[["probability_A", "probability_B"]].to_numpy() == pytest.approx(
        np.array([[0.75, 2 / 3], [0.75, 0]])
    )


def test_a_posteriors_draws_and_density(records):
    Path("counts.csv").write_text("lab,k,n\nx,1,1\ny,0,2\n")
    command = "fit", "counts.csv", "k/n ~ 1", "--posterior", "--by=lab", "--show"
    density = records(*command, "density").query("lab == 'x'")
    assert density.density.tolist() == pytest.approx((2 * density.weight).tolist(), abs=1e-2)
    draws = records(*command, "draws")
    assert draws.groupby("lab").weight_1.mean().tolist() == pytest.approx([2 / 3, 1 / 4], abs=0.02)


def test_export_writes_formulas_and_links(run):
    formulas = "a ~ 1{0.3}", "b ~ 1{0.1} + a{0.5}"
    for name in ("net.nlj", "net.json", "links.csv"):
        assert run("export", *formulas, "--out", name)[0] == 0
        assert str(nlj.network(name)) == "\n".join(formulas)


@pytest.mark.parametrize(
    ("arguments", "label"),
    [(["y ~ 1{0.1} - A{0.8}"], "AND NOT"), (["y ~ 1 - A"], "lowers"), (["y ~ 1{0.1} + A{0.8}", "--given=A=1"], "0.82")],
)
def test_draw_chooses_between_gates_and_a_graph(run, arguments, label):
    assert run("draw", *arguments, "--out=model.svg")[0] == 0
    assert f"<!-- {label} -->" in Path("model.svg").read_text()


def test_the_factorial_analyses(records, run):
    cells = CELLS.to_frame(index=False)
    cells.assign(probability=0.3 * cells.same + 0.1 * cells.other)[::-1].to_csv("cells.csv", index=False)
    run("factorial", "simulate-ratings", "cells.csv", "--noise=0", "--bias=0", "--out=ratings.csv")
    effects = records("factorial", "main-effects", "ratings.csv")
    assert effects.rating.tolist() == pytest.approx([1, 4, 7, 3, 4, 5] * 2)
    assert nlj.plot(effects).axes[1].lines[1].get_ydata().tolist() == pytest.approx([3, 4, 5])
    (test,) = records("factorial", "variance-ratio-test", "ratings.csv", "--samples=999").to_numpy()
    assert test.tolist() == pytest.approx([9, 0.001, 999])
    cells[1:].assign(probability=0.5).to_csv("cells.csv", index=False)
    assert "needs 18 rows" in run("factorial", "simulate-ratings", "cells.csv")[2]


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
