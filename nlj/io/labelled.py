"""A file of Stata's or SPSS's → its table, with its value labels and its case weights."""

import io
import re
import struct
from typing import Any

import pandas as pd

from nlj.io.notation import Notation
from nlj.util.errors import InputError, require_extra
from nlj.util.values import as_doubles, clean, fold

READERS = {".dta": "read_dta", ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por"}

# The offsets in the header of an SPSS system file, and the size of the fixed part of a variable's record
_LAYOUT_CODE, _WEIGHT_INDEX, _FIRST_VARIABLE, _VARIABLE_BYTES = 64, 76, 176, 32
_PORTABLE_WEIGHT = re.compile(rb"4[0-9A-T]+/(?:5[0-9A-T]+/)?6([0-9A-T]+)/")
"""After the number of variables and the precision, the length of the weight's name, in base 30."""
_PORTABLE_HEADER_BYTES = 2000


def read_labelled(content: bytes, suffix: str) -> tuple[pd.DataFrame, Notation]:
    """Values that the file declares missing come as NaN."""
    require_extra("pyreadstat", "readstat")
    import pyreadstat

    try:
        frame, about = getattr(pyreadstat, READERS[suffix])(io.BytesIO(content))
        weights = None if suffix == ".dta" else (_portable_weights if suffix == ".por" else _weights)(content, about)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, IndexError, struct.error) as error:
        raise InputError(f"this is not a Stata or SPSS file that can be read: {error}") from None
    for name, kind in about.readstat_variable_types.items():
        if kind == "float" and frame[name].dtype == float:  # Stata's usual type, which pyreadstat widens bit by bit
            frame[name] = as_doubles(frame[name].to_numpy("float32"))
    labels = {clean(name): own for name, own in about.variable_value_labels.items()}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), Notation(value_labels=labels, case_weights=weights)


def _weights(content: bytes, about: Any) -> str | None:
    """The column of WEIGHT BY, which pyreadstat does not report.

    The header numbers it among the dictionary's records, of which a long text has many. A column of numbers has one.
    """
    order = "<" if content[_LAYOUT_CODE] else ">"
    (records,) = struct.unpack_from(f"{order}i", content, _WEIGHT_INDEX)
    numeric, offset = 0, _FIRST_VARIABLE
    for _ in range(records):
        _, width, has_label, missing_values = struct.unpack_from(f"{order}4i", content, offset)
        numeric += width == 0
        offset += _VARIABLE_BYTES
        if has_label:
            (length,) = struct.unpack_from(f"{order}I", content, offset)
            offset += 4 + length + -length % 4
        offset += 8 * abs(missing_values)
    names = [name for name in about.column_names if about.readstat_variable_types[name] != "string"]
    return names[numeric - 1] if numeric else None


def _portable_weights(content: bytes, about: Any) -> str | None:
    header = re.sub(rb"[\r\n]", b"", content[:_PORTABLE_HEADER_BYTES])
    if not (found := _PORTABLE_WEIGHT.search(header)):
        return None
    name = header[found.end() : found.end() + int(found[1], 30)].decode("latin-1")
    return next((column for column in about.column_names if fold(column) == fold(name)), None)
