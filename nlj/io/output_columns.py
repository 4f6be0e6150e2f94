"""A user's columns as a result repeats them: numbers where they hold nothing else, and otherwise their text."""

import numpy as np
import pandas as pd

from nlj.io.columns import Column
from nlj.util.values import PLAIN_NUMBER, clean, clean_all, find_missing, fold, parse_value

_FIRST_CELLS = 100
"""A word among these shows a column to be text."""


def typed(column: Column) -> pd.Series:
    series = column.series
    if not (column.notation.untyped or isinstance(series.dtype, pd.CategoricalDtype)):
        return series
    if _is_plain_text(column) and (found := _typed_at_once(series.astype("str"))) is not None:
        return found
    codes, values = column.parsed
    has_gaps = column.has_gaps
    has_questions = has_gaps and any(fold(text) == "?" for text in column.spellings)
    if has_questions or column.has_unclear_marks or any(isinstance(value, str) for value in values):
        texts = [clean(str(text)) or None for text in column.spellings]
        return pd.Series(np.array([*texts, None], object)[column.spelt.codes])
    if has_gaps:  # a nullable type keeps long identifiers whole
        return pd.Series(pd.array([*values, None]).take(codes))
    return pd.Series(np.array(values)[codes], copy=False)


def _is_plain_text(column: Column) -> bool:
    """Whether every cell is text in which a point is decimal, and the user has named no marks of a gap."""
    if column.series.dtype != object or column.notation.na:
        return False
    if column.notation.grouping_mark == "." and column.has_unclear_marks:
        return False
    return bool(pd.api.types.infer_dtype(column.series, skipna=False) == "string")


def _typed_at_once(texts: pd.Series) -> pd.Series | None:
    """For identifiers and measurements, whose many spellings would be slow to parse one by one."""
    if texts.str.fullmatch(f"(?:{PLAIN_NUMBER})?").all():
        numbers = texts.mask(texts == "").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        gaps = np.isnan(numbers)
        if gaps.all():
            return None
        is_whole = (gaps | (numbers == np.rint(numbers))).all()
        nullable, plain = ("Int64", "int64") if is_whole else ("Float64", "float64")
        return pd.Series(numbers + 0).astype(nullable if gaps.any() else plain)  # adding 0 makes 0 of −0
    # A value that is no gap even among truths is none anywhere.
    first = map(parse_value, texts.head(_FIRST_CELLS))
    if any(isinstance(value, str) and not find_missing([value, 0, 1])[0] for value in first):
        return pd.Series([text or None for text in clean_all(texts.tolist())])
    return None
