"""The commands. Each reads its options, makes one public call and shows the result."""

from typing import Annotated

import typer

from nlj.cli import background, circuits, comparison, fitting, graphs, judgments, learning, networks, papers, sweeps
from nlj.cli.options import with_device
from nlj.cli.output import with_out, with_spinner

app = typer.Typer(
    help="Exact inference for noisy-logical causal models.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print("nlj", metadata.version("nlj"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for command in (
    comparison.compare,
    comparison.support,
    graphs.graphs,
    graphs.design,
    fitting.fit,
    learning.learn,
    networks.query,
    networks.why,
    circuits.predict,
    circuits.table,
    circuits.represent,
    circuits.export,
    background.background,
    judgments.ratings,
    sweeps.simulate,
    sweeps.sweep,
    papers.reproduce,
    sweeps.info,
):
    app.command()(with_device(with_spinner(with_out(command))))
