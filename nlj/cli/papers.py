"""`nlj reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

import nlj
from nlj.cli.output import show


def reproduce(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the figures go.")] = Path("figures"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the claims as an array of records.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw one figure of everything instead.")] = None,
) -> None:
    """Reproduce the two papers' experiments, and test their claims."""
    from nlj.plots import experiments, save

    result = nlj.reproduce()
    if not as_json:
        for title, table in result.tables.items():
            show(table, title=title)
            print()
    show(result.claims, as_json, title="The claims")
    for name, figure in experiments.figures(result, in_one=plot is not None).items():
        save(figure, plot or out / f"{name}.png")
