"""Each command reads its options, makes one public call and shows the result."""

from pathlib import Path
from typing import Annotated

import typer

import nlj
from nlj.cli.output import show

app = typer.Typer(
    help="Exact inference for noisy-logical causal models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DataFile = Annotated[
    str, typer.Argument(metavar="DATA", help="A CSV, TSV, Excel or Parquet file, or - for text on standard input.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook, if several would do.")]
Prior = Annotated[str, typer.Option("--prior", metavar="PRIOR", help="On every weight: uniform or 'beta(2,5)'.")]
Missing = Annotated[str, typer.Option(metavar="error|drop", help="What to do with a row that has a missing value.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print an array of records instead of a table.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result, as .png, .pdf or .svg.")]


def _names(options: list[str] | None) -> list[str]:
    """Columns given by repeating an option or with commas. Backquotes keep a comma inside a name."""
    import csv

    return [name for row in csv.reader(options or [], quotechar="`", skipinitialspace=True) for name in row]


@app.command()
def compare(
    data: DataFile,
    formulas: Annotated[list[str], typer.Argument(metavar="FORMULA...", help="Models such as 'y ~ 1 + A - B'.")],
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Treat each group as a data set.")] = None,
    prior: Prior = "uniform",
    combine: Annotated[str, typer.Option(metavar="noisy-logical|linear", help="How causes combine.")] = "noisy-logical",
    count: Annotated[str | None, typer.Option(metavar="COLUMN", help="How many times each row occurred.")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Leave these out of the dot.")] = None,
    missing: Missing = "error",
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give each model's evidence, its support over the first, and its probability.

    \b
    nlj compare trials.csv 'y ~ 1' 'y ~ 1 + A' 'y ~ 1 + A - B'
    nlj compare counts.csv 'sick/n ~ site' 'sick/n ~ site +- drug' --by year
    """
    from nlj.data.files import File

    result = nlj.compare(
        formulas,
        File(data, sheet),
        by=_names(by),
        prior=prior,
        combine=combine,
        count=count,
        drop=_names(drop),
        missing=missing,
    )
    show(result, as_json)
    if plot:
        from nlj.plots import results, save

        save(results.comparison(result, len(formulas)), plot)


@app.command()
def support(
    data: DataFile,
    direction: Annotated[
        str | None,
        typer.Option(metavar="WHICH", help="generative (the default), preventive, either, or a column of these."),
    ] = None,
    prior: Prior = "uniform",
    cells: Annotated[
        str | None, typer.Option(metavar="COLUMNS", help="Your names for a,b,c,d; or k1/n1,k0/n0 for events/trials.")
    ] = None,
    missing: Missing = "error",
    sheet: Sheet = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Give delta P, causal power, support and strength for each 2x2 table.

    A row is one table: a, b (effect present and absent with the cause) and c, d (the same without it); or
    events_present, trials_present, events_absent, trials_absent.
    """
    from nlj.data.files import File

    names = None if cells is None else _names([cells])
    result = nlj.support(File(data, sheet), direction=direction, prior=prior, cells=names, missing=missing)
    show(result, as_json)
    if plot:
        from nlj.plots import results, save

        save(results.support(result), plot)


@app.command()
def reproduce(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the figures go.")] = Path("figures"),
    as_json: Annotated[bool, typer.Option("--json", help="Print the claims as an array of records.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw one figure of everything instead.")] = None,
) -> None:
    """Reproduce Yuille & Lu's (2007) two experiments, and test the paper's claims."""
    from nlj.plots import experiments, save

    result = nlj.reproduce()
    if not as_json:
        for title, table in result.tables.items():
            print(title, end="\n\n")
            show(table)
            print()
        print("The claims", end="\n\n")
    show(result.claims, as_json)
    if plot:
        save(experiments.figure(result.experiments), plot)
        return
    for outcome in result.experiments:
        save(experiments.figure([outcome]), out / f"{outcome.experiment.key}.png")
