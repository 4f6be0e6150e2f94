"""The commands. Each reads its options, makes one public call and shows the result."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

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


class _ByHeading(TyperGroup):
    """Typer lists commands under headings only in Rich's boxes, which are slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        width = max(map(len, self.commands))
        for name, command in self.commands.items():
            heading = getattr(command, "rich_help_panel", "")
            sections.setdefault(heading, []).append((name.ljust(width), command.short_help or ""))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_ByHeading,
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


def _add(group: typer.Typer, *commands: Callable[..., None], heading: str | None = None) -> None:
    for command in commands:
        # Left to itself, the list of commands would cut each summary short.
        summary, _, _ = (command.__doc__ or "").partition(".")
        wrapped = with_device(with_spinner(with_out(command)))
        group.command(short_help=f"{summary}.", rich_help_panel=heading)(wrapped)


_DATA, _NETWORKS, _PEOPLE, _PAPERS = "Models on data", "Networks", "People", "The two papers"
_add(app, comparison.compare, fitting.fit, learning.learn, circuits.predict, heading=_DATA)
_add(app, sweeps.simulate, sweeps.sweep, heading=_DATA)
_add(app, networks.query, networks.explain, networks.next_test, networks.why, networks.draw, heading=_NETWORKS)
_add(app, graphs.graphs, graphs.design, circuits.table, circuits.represent, circuits.export, heading=_NETWORKS)
_add(app, comparison.support, judgments.ratings, heading=_PEOPLE)
_add(app, papers.reproduce, background.background, background.fit_background, heading=_PAPERS)
_add(app, sweeps.info, heading="This installation")

_factorial = typer.Typer(help=factorial.HELP, short_help=factorial.HELP, no_args_is_help=True, rich_markup_mode=None)
_add(_factorial, factorial.simulate_ratings, factorial.main_effects, factorial.variance_ratio_test)
app.add_typer(_factorial, name="factorial", rich_help_panel=_PAPERS)
