"""`nlj query` and `why`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import nlj
from nlj.cli.options import AsJson, Na, Plot, Sheet, column_names, marks
from nlj.cli.output import show, showing
from nlj.errors import InputError

if TYPE_CHECKING:
    from nlj.reasoning.evidence import Evidence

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
    from nlj.reasoning.networks import answerer_of

    _check_is_file(cases)
    if plot and cases:
        raise InputError("--plot draws one case: state it with --given")
    seen, settings, changed = _values(given, "--given"), _values(do, "--do"), _values(had, "--had")
    net = nlj.network(model)
    evidence = _evidence(net, cases, seen, settings, na, sheet)
    with showing(answerer_of(net).query_records(evidence, changed, column_names(ask) or None), as_json):
        if plot:
            from nlj.plots import save

            save(nlj.draw(net, seen, do=settings, had=changed), plot)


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
    from nlj.reasoning.networks import answerer_of

    _check_is_file(cases)
    if "=" in effect.rpartition("]")[2]:  # and not just in a threshold, as in age[>=50]
        given = [*(given or []), effect]
        effect = effect.rpartition("=")[0].strip()
    seen, settings = _values(given, "--given"), _values(do, "--do")
    net = nlj.network(model)
    evidence = _evidence(net, cases, seen, settings, na, sheet)
    show(answerer_of(net).why_records(evidence, effect, column_names(ask) or None, stability), as_json)


def _evidence(
    net: nlj.Network, cases: str | None, seen: dict[str, str], settings: dict[str, str], na: Na, sheet: Sheet
) -> Evidence:
    """The values of the options hold in every case of the file."""
    from nlj.data.files import File
    from nlj.reasoning.evidence import reader_of

    reader = reader_of(net.graph)
    evidence = reader.read(File(cases, sheet) if cases else None, settings, marks(na))
    reader.observe(evidence, seen)
    return evidence


def _check_is_file(cases: str | None) -> None:
    from nlj.model.descriptions import is_formulas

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
