"""The commands. Each reads its options, makes one public call and shows the result."""

import typer

from nlj.cli import background, circuits, comparison, fitting, graphs, judgments, learning, networks, papers, sweeps
from nlj.cli.options import with_device

app = typer.Typer(
    help="Exact inference for noisy-logical causal models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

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
    app.command()(with_device(command))
