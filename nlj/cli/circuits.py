"""`nlj predict`, `table`, `represent` and `export`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

import nlj
from nlj.cli.options import AsJson, DataFile, Drop, Missing, Na, Plot, Sheet, assignments, column_names, marks
from nlj.cli.output import showing
from nlj.errors import InputError

logger = logging.getLogger(__name__)

CircuitFile = Annotated[Path, typer.Argument(metavar="FILE", help="A saved circuit.")]


def draw(circuit: nlj.Circuit, path: Path | None) -> None:
    if path:
        from nlj.plots import save

        save(nlj.draw(circuit), path)


def predict(
    file: CircuitFile,
    data: DataFile,
    missing: Missing = "error",
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give the effect's probability for each row. --plot draws the circuit."""
    from nlj.data.files import File

    circuit = nlj.load(file)
    with showing(nlj.predict(circuit, File(data, sheet), missing=missing, na=marks(na)), as_json):
        draw(circuit, plot)


def table(file: CircuitFile, as_json: AsJson = False, plot: Plot = None) -> None:
    """Give the effect's probability in every state of the causes. --plot draws the circuit."""
    from nlj.data.circuits import as_rows

    circuit = nlj.load(file)
    with showing(as_rows(circuit), as_json):
        draw(circuit, plot)


def represent(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A table with one row for each state, or a .bif file.")],
    column: Annotated[str, typer.Option(metavar="NAME", help="The table's column of probabilities.")] = "probability",
    tolerance: Annotated[float, typer.Option(help="The largest error to accept, for a shorter circuit.")] = 1e-13,
    recode: Annotated[
        bool | None, typer.Option(help="Let a cause's absence turn features on.", show_default="for networks")
    ] = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="One node of the network.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="PATH", help="A file; for a whole network, a folder.")] = None,
    drop: Drop = None,
    na: Na = None,
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Find a circuit that has a given table, or one for each node of a Bayes net."""
    import pandas as pd

    from nlj.data.circuits import read_probabilities
    from nlj.data.columns import suggestion
    from nlj.data.files import File
    from nlj.data.table import DataOptions

    if is_network := data.lower().endswith(".bif"):
        circuits = nlj.from_network(data, tolerance=tolerance, recode=recode is not False)
    else:
        options = DataOptions(drop=column_names(drop), na=marks(na))
        probabilities, causes = read_probabilities(File(data, sheet), column, options)
        found = nlj.represent(probabilities, causes, tolerance=tolerance, recode=bool(recode))
        circuits = {found.effect: found}
    if node is not None and node not in circuits:
        raise InputError(f"there is no node {node!r}: {suggestion(node, circuits, 'nodes')}")
    chosen, whole_network = list(circuits.values()) if node is None else [circuits[node]], is_network and node is None
    if plot and whole_network:
        raise InputError("--plot draws one circuit: choose it with --node")
    records = [(c.effect, c.structure.size, c.error, str(c)) for c in chosen]
    frame = pd.DataFrame(records, columns=["effect", "gates", "error", "circuit"])
    with showing(frame.assign(formula=[c.formula for c in chosen]) if as_json else frame, as_json):
        if save:
            for circuit in chosen:
                nlj.save(circuit, save / f"{quote(circuit.effect, safe='')}.json" if whole_network else save)
            logger.info("Wrote %s", save)
        draw(chosen[0], plot)


def export(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Saved circuits, which may feed one another.")],
    out: Annotated[Path, typer.Option(metavar="FILE.bif", help="The network to write.")],
    form: Annotated[
        str, typer.Option(metavar="auto|table|chain", help="A node for each circuit, or each gate.")
    ] = "auto",
    prior: Annotated[list[str] | None, typer.Option(metavar="CAUSE=P", help="Of a root; by default 0.5.")] = None,
) -> None:
    """Write circuits as a Bayes net in BIF, with the states absent and present."""
    nlj.to_bif([nlj.load(file) for file in files], out, assignments(prior, "--prior"), form=form)
    logger.info("Wrote %s", out)
