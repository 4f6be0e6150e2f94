"""The commands. Each reads its options, makes one public call and shows the result."""

from collections.abc import Callable
from typing import Annotated

import typer

from nlj.cli import (
    background,
    circuits,
    comparison,
    factorial,
    fitting,
    graphs,
    judgments,
    learning,
    networks,
    papers,
    sweeps,
)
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


def _add(group: typer.Typer, *commands: Callable[..., None]) -> None:
    for command in commands:
        # Left to itself, the list of commands would cut each summary short.
        summary, _, _ = (command.__doc__ or "").partition(".")
        group.command(short_help=f"{summary}.")(with_device(with_spinner(with_out(command))))


_add(app, comparison.compare, comparison.support, graphs.graphs, graphs.design, fitting.fit, learning.learn)
_add(app, networks.query, networks.explain, networks.next_test, networks.why, networks.draw)
_add(app, circuits.predict, circuits.table, circuits.represent, circuits.export)
_add(app, background.background, background.fit_background, judgments.ratings)
_add(app, sweeps.simulate, sweeps.sweep, papers.reproduce, sweeps.info)

_factorial = typer.Typer(help=factorial.HELP, short_help=factorial.HELP, no_args_is_help=True, rich_markup_mode=None)
_add(_factorial, factorial.simulate_ratings, factorial.main_effects, factorial.variance_ratio_test)
app.add_typer(_factorial, name="factorial")
