"""`nlj query`, `explain`, `next-test`, `why` and `draw`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import nlj
from nlj.cli.files import save_drawing
from nlj.cli.options import AsJson, Na, Plot, Seed, Sheet, column_names, marks, states
from nlj.cli.output import show, showing
from nlj.util.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from nlj.queries.findings import Findings

Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="Formulas; or a file of them (.nlj), a saved model, a table of links or a Bayes net."
    ),
]
CasesFile = Annotated[
    str | None, typer.Argument(metavar="[CASES]", help="A table with a case a row. An empty cell is unobserved.")
]
Given = Annotated[list[str] | None, typer.Option(metavar="A=1,B=0", help="What was observed.")]
Do = Annotated[list[str] | None, typer.Option("--do", metavar="A=1", help="What was set, whatever its causes.")]
Had = Annotated[
    list[str] | None, typer.Option(metavar="A=0", help="Ask what would have happened, had these been set so.")
]


def query(
    model: Model,
    cases: CasesFile = None,
    given: Given = None,
    do: Do = None,
    had: Had = None,
    ask: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLES", help="Only these, which may be quicker.")
    ] = None,
    log_prob: Annotated[
        bool, typer.Option("--log-prob", help="Give the log-probability of each case's evidence instead.")
    ] = False,
    method: Annotated[
        str, typer.Option(metavar="auto|exact|sampled", help="By default exact where that is in reach.")
    ] = "auto",
    tolerance: Annotated[float, typer.Option(help="Three standard errors of a sampled answer are within this.")] = 0.03,
    seed: Seed = 0,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give each variable's probability in a network: diagnose, intervene, or ask what would have happened."""
    from nlj.queries.network import answerer_of
    from nlj.queries.options import SAMPLED, Route

    route = Route(method, tolerance, seed)
    _check_is_file(cases)
    if log_prob and method == SAMPLED:
        raise InputError("--log-prob is exact: leave out --method")
    if plot and cases:
        raise InputError("--plot draws one case: state it with --given")
    if log_prob and (had or ask):
        raise InputError("--log-prob is of what was observed: leave out --had and --ask")
    seen = states(given, "--given")
    settings = states(do, "--do")
    changed = states(had, "--had")
    net = nlj.network(model)
    findings = _evidence(net, cases, seen, settings, na, sheet)
    if log_prob:
        records = _log_prob_records(net, findings)
    else:
        records = answerer_of(net).query_records(findings, changed, column_names(ask) or None, route)
    with showing(records, as_json):
        save_drawing(net, plot, given=seen, do=settings, had=changed)


def _log_prob_records(net: nlj.Network, findings: Findings) -> pd.DataFrame:
    import pandas as pd

    from nlj.queries.network import answerer_of

    rows = {} if findings.table is None else {"row": findings.table.frame.index.to_flat_index()}
    return pd.DataFrame({**rows, "log_prob": answerer_of(net).log_prob(findings)})


def explain(
    model: Model,
    cases: CasesFile = None,
    given: Given = None,
    do: Do = None,
    ask: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLES", help="Of these alone, with the others summed out.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", help="How many to list.")] = 5,
    seed: Seed = 0,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """List the most probable joint states of what is unknown, given the findings."""
    from nlj.queries.network import answerer_of
    from nlj.queries.options import Route

    net, findings = _network_and_evidence(model, cases, given, do, na, sheet)
    show(answerer_of(net).explanations(findings, column_names(ask) or None, top, Route(seed=seed)), as_json)


def next_test(
    model: Model,
    ask: Annotated[list[str], typer.Option(metavar="VARIABLES", help="What a test should tell about.")],
    cases: CasesFile = None,
    given: Given = None,
    do: Do = None,
    seed: Seed = 0,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Rank the variables that could be observed next, by the bits that each would tell."""
    from nlj.queries.network import answerer_of
    from nlj.queries.options import Route

    net, findings = _network_and_evidence(model, cases, given, do, na, sheet)
    show(answerer_of(net).tests(findings, column_names(ask), Route(seed=seed)), as_json)


def why(
    model: Model,
    effect: Annotated[str, typer.Option(metavar="VARIABLE", help="What to explain: given elsewhere, or as in wet=1.")],
    cases: CasesFile = None,
    given: Given = None,
    do: Do = None,
    ask: Annotated[list[str] | None, typer.Option(metavar="CAUSES", help="Only these of its ancestors.")] = None,
    stability: Annotated[
        float | None, typer.Option(metavar="P", help="Add the effect size, in which a coin stays with this chance.")
    ] = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
) -> None:
    """Say how far an observed effect was owed to each of its causes."""
    from nlj.queries.network import answerer_of

    if "=" in effect.rpartition("]")[2]:  # and not just in a threshold, as in age[>=50]
        given = [*(given or []), effect]
        effect = effect.rpartition("=")[0].strip()
    net, findings = _network_and_evidence(model, cases, given, do, na, sheet)
    show(answerer_of(net).why_records(findings, effect, column_names(ask) or None, stability), as_json)


def draw(
    model: Model,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The figure: .png, .pdf or .svg.")],
    given: Given = None,
    do: Do = None,
    had: Had = None,
) -> None:
    """Draw a circuit's gates; or a network's graph, with each variable's probability.

    A formula that leaves weights free is drawn as a graph, and so is any model with --given, --do or --had.
    """
    from nlj.formats.formulas import is_formulas
    from nlj.formats.sources import read_model

    case = {"given": states(given, "--given"), "do": states(do, "--do"), "had": states(had, "--had")}
    has_free_weights = is_formulas(model) and nlj.network(model).graph.weight_names
    is_graph = has_free_weights or any(case.values())
    save_drawing(nlj.network(model) if is_graph else read_model(model), out, **case)


def _network_and_evidence(
    model: str, cases: str | None, given: Given, do: Do, na: Na, sheet: Sheet
) -> tuple[nlj.Network, Findings]:
    _check_is_file(cases)
    seen, settings = states(given, "--given"), states(do, "--do")
    net = nlj.network(model)
    return net, _evidence(net, cases, seen, settings, na, sheet)


def _evidence(
    net: nlj.Network, cases: str | None, seen: dict[str, str], settings: dict[str, str], na: Na, sheet: Sheet
) -> Findings:
    """The values of the options hold in every case of the file."""
    from nlj.queries.findings import reader_of

    reader = reader_of(net.graph)
    findings = reader.read(nlj.File(cases, sheet) if cases else None, settings, marks(na))
    reader.observe(findings, seen)
    return findings


def _check_is_file(cases: str | None) -> None:
    from nlj.formats.formulas import is_formulas

    if is_formulas(cases):
        raise InputError("a network's formulas are one argument: join them with ; inside the quotes")
    if cases and "=" in cases and not os.path.exists(os.path.expanduser(cases)):
        raise InputError(f"{cases!r} is no file of cases. Values follow --given, with commas: --given rain=1,wet=0")
