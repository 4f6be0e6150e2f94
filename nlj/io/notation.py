"""What decides a cell's meaning beside the cell itself: the file's separator, the marks of a gap, and value labels."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import compress

import pandas as pd

from nlj.util.units import have_one_unit
from nlj.util.values import Value, as_truth, as_truths, find_missing, fold, level_key, parse_value

FREE = "free"
"""Among the 0s and 1s that a variable was set to, this says that it was not set."""
_INTERVENTION = re.compile(r"do(?:[-_. ](.+)| ?\((.+)\))", re.IGNORECASE)


def intervened_on(column: str) -> str | None:
    """A, for a column called `do_A`; or `do A`, `do.A` or `do(A)`, as R and people write it."""
    found = _INTERVENTION.fullmatch(column)
    return found and (found[1] or found[2])


@dataclass(frozen=True)
class Notation:
    """Columns are found by `fold`, and values by `level_key`."""

    na: Collection[str] | None = None
    """The marks of a gap, if not the usual ones."""
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Those that the job names in each column."""
    value_labels: Mapping[str, Mapping[Value, str]] = field(default_factory=dict)
    """What a Stata or SPSS file calls each column's codes, by the column's exact name."""
    case_weights: str | None = None
    """The column by which an SPSS file weights its rows."""
    bare_separators: Collection[int] = ()
    """The rows of a text that have separators and nothing else, as a case of which nothing is known is written."""
    untyped: bool = False
    """Whether numbers come as text."""
    separator: str | None = None
    """What lies between the cells of a text file."""
    guessed_encoding: bool = False
    """Whether letters outside ASCII may have been read as others."""
    from_file: bool = False
    has_settings: bool = True
    """Whether a column such as `do_A` records interventions. Among a classifier's features it is one more."""

    @property
    def grouping_mark(self) -> str:
        """The one that may separate thousands. Semicolons are used where the comma is the decimal mark."""
        return "." if self.separator == ";" else ","

    def find_missing(self, column: str, values: list[Value]) -> list[bool]:
        named = self.levels.get(fold(column), ())
        gaps = find_missing(values, self.na, named)
        if not (self.has_settings and intervened_on(str(column))) or FREE in named:
            return gaps
        with_free = [gap or fold(value) == FREE for value, gap in zip(values, gaps, strict=True)]
        settings = [value for value, gap in zip(values, with_free, strict=True) if not gap]
        may_be_a_level = None in map(as_truth, settings) if settings else bool(named)
        return gaps if may_be_a_level else with_free

    def labelled(self, column: str, codes: pd.Series) -> pd.Series:
        """A Stata or SPSS column as its labels, unless the job names its codes or they serve better."""
        if not (labels := self.value_labels.get(column)):
            return codes
        label_values = [parse_value(label) for label in labels.values()]
        gaps = list(compress(labels, self.find_missing(column, label_values)))
        codes = codes.mask(codes.isin(gaps))
        found = codes.dropna().unique().tolist()
        is_gap = find_missing(list(map(parse_value, found)), self.na)
        present = [code for code, gap in zip(found, is_gap, strict=True) if not gap]

        named = self.levels.get(fold(column), ())
        names_label = any(fold(value) in named for value in label_values)
        names_code = any(level_key(code) in named for code in labels)
        if names_label or (not names_code and _labels_serve(labels, present)):
            return codes.map({code: labels.get(code, code) for code in present})
        return codes

    def measured(self, column: str, codes: pd.Series) -> pd.Series:
        """What a Stata or SPSS column measures: its codes, unless their labels are numbers in one unit."""
        labels = self.value_labels.get(column, {})
        found = codes.dropna().unique().tolist() if labels else []
        return codes.map(labels) if have_one_unit(str(labels.get(code, "")).strip() for code in found) else codes


USUAL = Notation()


def _labels_serve(labels: Mapping[Value, str], codes: list[Value]) -> bool:
    """Whether each code has a label of its own, and they do not turn a 0/1 column into levels."""
    if not labels.keys() >= set(codes):
        return False
    own = [labels[code] for code in codes]
    if len(set(map(fold, own))) < len(codes):
        return False
    is_indicator = 0 in labels and set(codes) <= {0, 1}
    return not is_indicator or None not in as_truths(own)
