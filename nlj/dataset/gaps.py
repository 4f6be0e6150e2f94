"""What a gap in a column means. It is refused, its row is dropped, it is a value, or it is unknown and summed over.

| the variable | `error` | `drop` | `level` | `keep` |
|---|---|---|---|---|
| is asked about gaps, as in `age[NA]` | value | value | value | value |
| has a formula | refused | dropped | refused | unknown |
| has only thresholds, or is read by learned rules | value | dropped | value | unknown |
| is any other cause | refused | dropped | value | unknown |
"""

import logging
from collections.abc import Iterable, Sequence

from nlj.io.table import Table
from nlj.model.conditions import GAP, Condition, Gap, Threshold, as_condition
from nlj.model.syntax import quote
from nlj.model.variables import Indicator
from nlj.util.errors import InputError
from nlj.util.messages import listing

logger = logging.getLogger(__name__)

ERROR, DROP, LEVEL, KEEP = "error", "drop", "level", "keep"


def check_missing(missing: str | None) -> None:
    if missing not in (ERROR, DROP, LEVEL, KEEP, None):
        raise InputError(f"missing must be {ERROR}, {DROP}, {KEEP} or {LEVEL}, not {missing!r}")


def apply_gaps(
    table: Table, labels: Sequence[str], effects: Sequence[Indicator], causes: Sequence[Indicator], missing: str | None
) -> tuple[Table, set[str]]:
    """The rows that a job can use, and the names of the table's columns in which a gap is then a value.

    Args:
        labels: columns that must be complete, such as those of groups and counts.
        effects: the indicators that are read of the variables that have a formula.
        causes: those of the other variables.
        missing: the user's choice. None is `error`, for a job that offers no choice.
    """
    check_missing(missing)
    of_effects, of_causes = _by_column(table, effects), _by_column(table, causes)
    values = {name for name, own in (of_effects | of_causes).items() if any(isinstance(x.level, Gap) for x in own)}
    if missing not in (DROP, KEEP):
        values |= {name for name, own in of_causes.items() if missing == LEVEL or all(map(_can_meet_a_gap, own))}
    needed = [] if missing == KEEP else [name for name in (*of_effects, *of_causes) if name not in values]

    # In a table of one column, a blank line is a gap.
    if not (needed or labels) and not (len(table.names) == 1 and values):
        table = table.without_blank_lines()
    remedy = ", or sum over gaps with --missing keep" if len(of_effects) > 1 else ""
    table = table.complete(dict.fromkeys([*needed, *labels]), ERROR if missing in (LEVEL, KEEP) else missing, remedy)
    return table, {name for name in values if table[name].has_gaps}


def _by_column(table: Table, indicators: Iterable[Indicator]) -> dict[str, list[Indicator]]:
    """The indicators, under their columns' own names. A condition that cells spell out is one of their levels."""
    found: dict[str, list[Indicator]] = {}
    for indicator in indicators:
        column = table[indicator.column]
        if isinstance(indicator.level, Condition):
            indicator = indicator._replace(level=column.find_condition(indicator.level))
        found.setdefault(column.name, []).append(indicator)
    return found


def _can_meet_a_gap(cause: Indicator) -> bool:
    return cause.lenient or isinstance(cause.level, Threshold)


def note_gaps(table: Table, causes: Sequence[Indicator], values: set[str]) -> None:
    """Say where gaps stay in the data although no term asks for them, and where an NA may be a word."""
    if not values:
        return
    with_values = [(table[cause.column], cause.level) for cause in causes if table[cause.column].name in values]
    asked = {column.name: column for column, level in with_values if isinstance(level, Gap)}
    cut = {column.name: column for column, level in with_values if isinstance(level, Threshold)}
    gaps = {name: column.is_missing.sum() for name, column in cut.items() if name not in asked}
    if counts := [f"{count:,} in {name!r}" for name, count in gaps.items() if count]:
        logger.warning("Gaps meet no threshold: %s. To leave such rows out, use --missing drop.", listing(counts))

    for column in (column for column in asked.values() if column.is_word.any()):
        has_word = column.rows_spelt(lambda text: as_condition(text.strip()) == GAP).any()
        if has_word and (column.is_missing & column.is_empty).any():
            name = quote(column.name)
            logger.warning("%s[NA] is every gap, empty cells included. For the word alone write %s[`NA`].", name, name)
