"""The options that several commands share."""

import csv
import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from nlj.util.errors import InputError

DataFile = Annotated[
    str, typer.Argument(metavar="DATA", help="A text, Excel, Parquet, Stata or SPSS file, or - for standard input.")
]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook, if several would do.")]
Prior = Annotated[
    list[str] | None,
    typer.Option(
        "--prior",
        metavar="[NAME=]PRIOR",
        help="uniform (the default), 'beta(2,5)', 'logical(0.9)' or sparse-strong. Repeat it by name or term.",
    ),
]
Tolerance = Annotated[
    float | None, typer.Option(metavar="ERROR", help="To aim for: by default 1e-6 on grids, and 0.01 when sampling.")
]
Seed = Annotated[int, typer.Option(min=0, help="Of whatever is random.")]
Level = Annotated[float, typer.Option(help="Of the intervals.")]
Direction = Annotated[
    str | None,
    typer.Option(metavar="WHICH", help="generative (the default), preventive, either, or a column of these."),
]
CellColumns = Annotated[
    str | None,
    typer.Option("--cells", metavar="COLUMNS", help="Your names for a,b,c,d; or k1/n1,k0/n0 for events/trials."),
]
By = Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Treat each group as a data set.")]
Pool = Annotated[str | None, typer.Option(metavar="COLUMN", help="Its groups' weights vary around a population's.")]
Vary = Annotated[
    list[str] | None, typer.Option(metavar="TERMS", help="With --pool, the weights that vary: by default all.")
]
Count = Annotated[str | None, typer.Option(metavar="COLUMN", help="How many times each row occurred.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Leave these out of the dot.")]
Missing = Annotated[str, typer.Option(metavar="error|drop", help="What to do with a row that has a missing value.")]
Gaps = Annotated[
    str,
    typer.Option(
        "--missing",
        metavar="error|drop|keep|level",
        help="Refuse gaps, drop their rows, sum over them, or take them as values.",
    ),
]
Hidden = Annotated[list[str] | None, typer.Option(metavar="VARIABLES", help="Those that have a formula and no column.")]
DoColumn = Annotated[str | None, typer.Option("--do", metavar="COLUMN", help="It lists the variables set in each row.")]
Na = Annotated[
    list[str] | None,
    typer.Option("--na", metavar="MARKS", help="What marks a missing value, in place of NA and its like; '' for none."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print an array of records instead of a table.")]
Save = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the model, for predict, query, table and export.")
]
ModelPrior = Annotated[
    str | None, typer.Option(metavar="P,P...", help="The models' chances beforehand, by default equal.")
]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the result, as .png, .pdf or .svg.")]


def column_names(options: list[str] | None) -> list[str]:
    """Columns given by repeating an option or with commas. Backquotes keep a comma inside a name."""
    return [name for row in csv.reader(options or [], quotechar="`", skipinitialspace=True) for name in row]


def marks(options: list[str] | None) -> list[str] | None:
    """The values of `--na`, or None for the usual marks."""
    return column_names(options) if options else None


def priors(options: list[str] | None) -> str | dict[str, str]:
    """The values of `--prior`. One that names no weight is for all the others."""
    pairs = [option.rpartition("=")[::2] for option in options or ["uniform"]]
    named = {name.strip() or ".": prior for name, prior in pairs}
    if len(named) < len(pairs):
        raise InputError(f"--prior gives a weight two priors: {', '.join(options or [])}")
    return named["."] if list(named) == ["."] else named


def assignments(options: list[str] | None, flag: str) -> dict[str, float]:
    try:
        return {name: float(value) for name, value in (option.rsplit("=", 1) for option in column_names(options))}
    except ValueError:
        raise InputError(f"{flag} takes a name and its probability, as in A=0.3, not {options}") from None


def states(options: list[str] | None, flag: str) -> dict[str, str]:
    """Variables' values, which may be words."""
    values: dict[str, str] = {}
    for option in column_names(options):
        name, equals, value = (part.strip() for part in option.rpartition("="))
        if not (name and equals and value):
            raise InputError(f"{flag} takes names with their values, as in rain=1,wet=0, not {option!r}")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} has two values for {name}")
    return values


def with_device(command: Callable[..., None]) -> Callable[..., None]:
    """The command with one more option, `--device`."""

    @wraps(command)
    def run(device: str | None = None, **options: Any) -> None:
        if device is not None:
            from nlj.util.devices import use

            use(device)
        command(**options)

    kind = Annotated[
        str | None, typer.Option(metavar="cpu|gpu", help="Where JAX computes: by default, a GPU if it has one.")
    ]
    return with_option(run, command, "device", kind)


def with_option(run: Callable[..., None], command: Callable[..., None], name: str, kind: Any) -> Callable[..., None]:
    """`run`, which Typer will take to have the command's options and one more."""
    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [*own, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
