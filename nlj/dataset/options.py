"""The options by which a job takes its rows from a table."""

from dataclasses import dataclass

from nlj.io.table import Marks, Names


@dataclass(frozen=True)
class DataOptions:
    """The fields are the public functions' arguments of these names."""

    by: Names = None
    count: str | None = None
    drop: Names = None
    missing: str | None = "error"
    """None is `error`, for a job that offers no choice."""
    na: Marks = None
    hidden: Names = None
    do: str | None = None
