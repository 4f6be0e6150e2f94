"""A frame of any library → one of pandas, whose columns have the plain types that the reader knows."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nlj.util.errors import InputError
from nlj.util.values import as_doubles


def as_frame(data: Any) -> pd.DataFrame:
    try:
        frame = _converted(data)
    except ValueError as error:
        raise InputError(f"the data do not make a table: {error}") from None
    # pandas cannot select the rows of big-endian numbers, which FITS and HDF5 files give.
    for place, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, np.dtype) and not dtype.isnative:
            frame = frame.copy(deep=False)
            frame.isetitem(place, frame.iloc[:, place].to_numpy().astype(dtype.newbyteorder()))
    return frame


def _converted(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "get_columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    if hasattr(data, "__arrow_c_stream__"):
        return from_arrow(data)
    if isinstance(data, Mapping) and data and all(map(pd.api.types.is_scalar, data.values())):  # one row
        return pd.DataFrame([data])
    if isinstance(data, Mapping | list | np.ndarray):
        return pd.DataFrame(data)
    raise InputError(f"data must be a path or a data frame, not {type(data).__name__}")


def from_arrow(source: Any) -> pd.DataFrame:
    import pyarrow

    # Beside a null, integers would otherwise become floats, which round long identifiers.
    return pyarrow.table(source).to_pandas(integer_object_nulls=True)


def _from_polars(column: Any) -> Any:
    """Beside a null, NumPy would make floats of integers, and round long identifiers."""
    return pd.array(column.to_list()) if column.dtype.is_integer() and column.null_count() else column.to_numpy()


def plain(series: pd.Series) -> pd.Series:
    """The same cells, with a number in any wrapping as the number that it prints as."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _without_decimals(series) if dtype.kind == "O" else series
    if isinstance(dtype, pd.SparseDtype):
        return plain(series.sparse.to_dense().astype(dtype.subtype))
    if isinstance(dtype, pd.CategoricalDtype):
        values = dtype.categories
        is_narrow = _is_narrow_float(values.dtype)
        return (
            series.cat.rename_categories(as_doubles(values.to_numpy(f"f{values.dtype.itemsize}")))
            if is_narrow
            else series
        )
    if _is_narrow_float(dtype):
        numbers = series.to_numpy(f"f{dtype.itemsize}", na_value=np.nan)
        return pd.Series(as_doubles(numbers), series.index, name=series.name)
    if isinstance(dtype, pd.ArrowDtype) and (dtype.type is Decimal or hasattr(dtype.pyarrow_dtype, "index_type")):
        return plain(series.array.__arrow_array__().to_pandas().set_axis(series.index))
    return series


def _is_narrow_float(dtype: Any) -> bool:
    return dtype.kind == "f" and dtype.itemsize < np.dtype(float).itemsize


def _without_decimals(series: pd.Series) -> pd.Series:
    """A database's 6.000 is six, where that text could be six thousand."""
    cells = series.to_numpy()
    first = next((cell for cell in cells if cell is not None and cell is not np.nan), None)
    if not isinstance(first, Decimal):
        return series
    return pd.Series(list(map(_number, cells)), series.index, object, series.name)


def _number(cell: Any) -> Any:
    if not isinstance(cell, Decimal):
        return cell
    return int(cell) if cell.is_finite() and cell == cell.to_integral_value() else float(cell)
