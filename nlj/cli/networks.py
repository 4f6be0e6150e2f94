"""`nlj query` and `why`."""

from __future__ import annotations

from typing import Annotated

import typer

import nlj
from nlj.cli.options import AsJson, Na, Plot, Sheet, column_names, marks
from nlj.cli.output import show, showing
from nlj.errors import InputError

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


def query(
    model: Model,
    cases: CasesFile = None,
    given: Given = None,
    do: Do = None,
    had: Annotated[
        list[str] | None, typer.Option(metavar="A=0", help="Ask what would have happened, had these been set so.")
    ] = None,
    ask: Annotated[
        list[str] | None, typer.Option(metavar="VARIABLES", help="Only these, which may be quicker.")
    ] = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give each variable's probability in a network: diagnose, intervene, or ask what would have happened."""
    from nlj.data.files import File

    _check_is_file(cases)
    if plot and cases:
        raise InputError("--plot draws one case: state it with --given")
    net, stated = nlj.network(model), (_values(given, "--given"), _values(do, "--do"), _values(had, "--had"))
    table = File(cases, sheet) if cases else None
    with showing(net.query_records(table, *stated, column_names(ask) or None, marks(na)), as_json):
        if plot:
            from nlj.plots import save

            save(nlj.draw(net, stated[0], do=stated[1], had=stated[2]), plot)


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
    from nlj.data.files import File

    _check_is_file(cases)
    if "=" in effect and "[" not in effect:
        given, effect = [*(given or []), effect], effect.rpartition("=")[0].strip()
    table, stated = File(cases, sheet) if cases else None, (_values(given, "--given"), _values(do, "--do"))
    records = nlj.network(model).why_records(effect, table, *stated, column_names(ask) or None, stability, marks(na))
    show(records, as_json)


def _check_is_file(cases: str | None) -> None:
    from nlj.reasoning.sources import is_formulas

    if is_formulas(cases):
        raise InputError("a network's formulas are one argument: join them with ; inside the quotes")


def _values(options: list[str] | None, flag: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for option in column_names(options):
        name, equals, value = (part.strip() for part in option.rpartition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes names with their values, as in rain=1,wet=0, not {option!r}")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} has two values for {name}")
    return values
