"""`nlj predict`, `table`, `represent` and `export`."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

import nlj
from nlj.cli.files import save_drawing
from nlj.cli.networks import Model
from nlj.cli.options import AsJson, DataFile, Drop, Na, Plot, Sheet, assignments, column_names, marks
from nlj.cli.output import showing
from nlj.util.errors import InputError

if TYPE_CHECKING:
    from nlj.model.variables import Indicator

logger = logging.getLogger(__name__)

_OF_MODELS, _OF_TABLES = (".nlj", ".json"), (".csv", ".tsv", ".parquet")

CircuitFile = Annotated[Path, typer.Argument(metavar="FILE", help="A saved circuit.")]


def predict(
    file: Model,
    data: DataFile,
    missing: Annotated[
        str | None,
        typer.Option(
            metavar="error|drop|keep|level", help="For gaps. By default those that have a formula are summed."
        ),
    ] = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give each effect's probability for each row. --plot draws the model."""
    from nlj.formats.sources import read_model

    circuit = read_model(file)
    with showing(nlj.predict(circuit, nlj.File(data, sheet), missing=missing, na=marks(na)), as_json):
        save_drawing(circuit, plot)


def table(file: CircuitFile, as_json: AsJson = False, plot: Plot = None) -> None:
    """Give the effect's probability in every state of the causes. --plot draws the circuit."""
    from nlj.formats.sources import read_model

    circuit = read_model(str(file))
    if isinstance(circuit, nlj.Network) and circuit.graph.is_one_formula:
        circuit = circuit.circuit_of(0)
    if not isinstance(circuit, nlj.Circuit):
        is_network = isinstance(circuit, nlj.Network)
        advice = "a network: use predict or query" if is_network else "an average of many: use predict"
        raise InputError(f"a table is of one circuit, and this is {advice}")
    with showing(nlj.table(circuit, rows=True), as_json):
        save_drawing(circuit, plot)


def represent(
    data: Annotated[
        str,
        typer.Argument(metavar="DATA", help="A table with one row for each state, or a Bayes net's file."),
    ],
    column: Annotated[str, typer.Option(metavar="NAME", help="The table's column of probabilities.")] = "probability",
    tolerance: Annotated[float, typer.Option(help="The largest error to accept, for a shorter circuit.")] = 1e-13,
    recode: Annotated[
        bool | None, typer.Option(help="Let a cause's absence turn features on.", show_default="for networks")
    ] = None,
    effect: Annotated[str | None, typer.Option(metavar="NAME", help="For a table: what to call its effect.")] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="One node of the network.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="PATH", help="A file; for a whole network, a folder.")] = None,
    drop: Drop = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Find a circuit that has a given table, or those of a Bayes net's nodes."""
    import pandas as pd

    from nlj.formats.bayes_nets.files import format_of
    from nlj.model.circuits import SHOWN_GATES

    is_network = format_of(data) is not None
    if plot and is_network and node is None:
        raise InputError("--plot draws one circuit: choose it with --node")
    if is_network and effect:
        raise InputError("a network names its effects: choose one with --node")
    if is_network:
        chosen = _of_network(data, node, tolerance, recode is not False)
    else:
        columns: dict[str, Any] = {"effect": effect, "column": column, "drop": column_names(drop), "na": marks(na)}
        chosen = [nlj.represent(nlj.File(data, sheet), tolerance=tolerance, recode=bool(recode), **columns)]
        _check_node(node, [chosen[0].effect])
    whole_network = is_network and (node is None or len(chosen) > 1)
    if plot and whole_network:
        raise InputError(f"--plot draws one circuit, and {node} has one for each state")
    records = [(c.effect, c.structure.size, c.error, c.written(None if as_json else SHOWN_GATES)) for c in chosen]
    frame = pd.DataFrame(records, columns=["effect", "gates", "error", "circuit"])
    if is_network:
        frame.insert(1, "present", [_present_state(circuit.structure.effect) for circuit in chosen])
    with showing(frame.assign(formula=[c.formula for c in chosen]) if as_json else frame, as_json):
        if save:
            for circuit, path in zip(chosen, _paths_in(save, chosen) if whole_network else [save], strict=True):
                nlj.save(circuit, path)
            logger.info("Wrote %s", save)
        save_drawing(chosen[0], plot)


def _of_network(path: str, node: str | None, tolerance: float, recode: bool) -> list[nlj.Circuit]:
    from nlj.formats.bayes_nets.files import read_nodes
    from nlj.formats.bayes_nets.to_circuits import circuits_of

    if node is None:
        return list(nlj.from_network(path, tolerance=tolerance, recode=recode).values())
    nodes = {each.name: each for each in read_nodes(path)}
    _check_node(node, nodes)
    circuits = circuits_of([nodes[node]], tolerance, recode)
    if binary := [variable for variable in circuits[0].structure.inputs if variable.level is None]:
        logger.info("A cause is present at %s.", ", ".join(f"{v.column} = {_present_state(v)}" for v in binary))
    return circuits


def _check_node(node: str | None, names: Collection[str]) -> None:
    from nlj.util.messages import suggestion

    if node is not None and node not in names:
        raise InputError(f"there is no node {node!r}: {suggestion(node, names, 'nodes')}")


def _present_state(variable: Indicator) -> str | None:
    return variable.states[1] if variable.level is None and variable.states else variable.level


def _paths_in(folder: Path, circuits: list[nlj.Circuit]) -> Iterator[Path]:
    """A file for each node. On macOS and Windows, names that differ in case alone would be one file."""
    uses = Counter[str]()
    for circuit in circuits:
        effect = circuit.structure.effect
        name = quote(effect.column if effect.level is None else f"{effect.column}-{effect.level}", safe="")
        uses[name.lower()] += 1
        yield folder / (f"{name}.json" if uses[name.lower()] == 1 else f"{name}+{uses[name.lower()]}.json")


def export(
    files: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="A network, or circuits that may feed one another.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="A Bayes net (.bif), formulas (.nlj), a saved model (.json) or links (.csv)."
        ),
    ],
    form: Annotated[
        str, typer.Option(metavar="auto|table|chain", help="A node for each circuit, or each gate.")
    ] = "auto",
    prior: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CAUSE=P", help="Of each cause that has no circuit: A=0.3, site[b]=0.2, or .=0.5 for all."
        ),
    ] = None,
) -> None:
    """Write models as one network: a Bayes net in BIF, formulas, JSON, or a table of noisy-OR links.

    In a Bayes net, the levels of a column are the states of one variable.
    """
    from nlj.formats.sources import listed_circuits, read_model
    from nlj.io.writing import write_table

    models = list(map(read_model, files))
    if len(models) > 1:
        for each in models:
            if isinstance(each, nlj.Network):
                each.graph.check_whole("an export")
    whole = models[0] if len(models) == 1 else [circuit for model in models for circuit in listed_circuits(model)]
    suffix = out.suffix.lower()
    if suffix not in (*_OF_MODELS, *_OF_TABLES):
        nlj.to_bif(whole, out, assignments(prior, "--prior"), form=form)
    elif prior or form != "auto":
        raise InputError("--prior and --form are for a Bayes net: end the name of --out in .bif")
    elif suffix in _OF_TABLES:
        write_table(nlj.network(whole).links(), out)
    else:
        nlj.save(models[0] if len(models) == 1 else nlj.network(whole), out)
    logger.info("Wrote %s", out)
