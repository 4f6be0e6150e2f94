"""A workbook → the table on one of its sheets."""

import io
import logging
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd

from nlj.io.contents import TABLE_LIMIT, open_zip
from nlj.io.grids import TOP_ROWS, as_table, find_header
from nlj.util.errors import InputError, require_extra
from nlj.util.values import fold, parse_value

logger = logging.getLogger(__name__)

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_ODS_CONTENT = "content.xml"
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Area = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of its first cell, and of its last."""


class _Sheet(NamedTuple):
    rows: list[list[Any]]
    merged: list[Area]
    is_hidden: bool


def read_workbook(content: bytes, sheet: str | None, wanted: set[str]) -> pd.DataFrame:
    """The table on the named sheet, or else on the one whose header has most of the `wanted` names."""
    if not (sheets := _read_sheets(content, sheet)):
        raise InputError("it is empty")
    headers = {name: find_header(own.rows[:TOP_ROWS], wanted) for name, own in sheets.items()}
    ranks = {name: (header.matches, not sheets[name].is_hidden) for name, header in headers.items()}
    best, *rivals = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if rivals and headers[best].matches:
        raise InputError(f"the sheets {best!r} and {rivals[0]!r} both have these columns: choose one with --sheet")
    rows, merged, is_hidden = sheets[best]
    if is_hidden and sheet is None:
        logger.warning("Reading the hidden sheet %r, since no visible one has these columns.", best)
    texts = [[str(parse_value(cell) if isinstance(cell, float) else cell) for cell in row] for row in rows]
    header = headers[best].row
    for (top, left), (bottom, right) in merged:
        if header < top < len(texts) and left < len(texts[top]):  # a title or a name is not repeated
            for row in texts[top : bottom + 1]:
                row[left : right + 1] = [texts[top][left]] * len(row[left : right + 1])
    return as_table(texts[header], pd.DataFrame(texts, dtype=object).iloc[header + 1 :])


def _read_sheets(content: bytes, sheet: str | None) -> dict[str, _Sheet]:
    """Each sheet that has any rows, or the one that was asked for."""
    require_extra("python_calamine", "excel")
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    merged_in_ods = _merged_in_ods(content)
    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for about in book.sheets_metadata:
            if sheet is None or fold(about.name) == fold(sheet):
                found = book.get_sheet_by_name(about.name, load_merged_cells=merged_in_ods is None)
                merged = found.merged_cell_ranges if merged_in_ods is None else merged_in_ods.get(about.name)
                is_hidden = about.visible != SheetVisibleEnum.Visible
                sheets[about.name] = _Sheet(found.to_python(skip_empty_area=False), merged or [], is_hidden)
    except CalamineError as error:
        raise InputError(f"this is not a workbook that can be read: {error}") from None
    if not sheets:
        raise InputError(f"there is no sheet {sheet!r}: the sheets are {', '.join(map(repr, book.sheet_names))}")
    return {name: own for name, own in sheets.items() if own.rows}


def _merged_in_ods(content: bytes) -> dict[str, list[Area]] | None:
    """Each sheet's merged cells, which Calamine does not give for OpenDocument. None for any other format."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    with open_zip(content, TABLE_LIMIT) as archive:
        if _ODS_CONTENT not in archive.namelist():
            return None
        xml = archive.read(_ODS_CONTENT)
    if b"-spanned" not in xml:
        return {}
    try:
        tables = ElementTree.fromstring(xml).iter(f"{_ODS}table")
    except ElementTree.ParseError as error:
        raise InputError(f"this is not a workbook that can be read: {error}") from None
    return {table.get(f"{_ODS}name", ""): list(_spans(table)) for table in tables}


def _spans(table: ElementTree.Element) -> Iterator[Area]:
    def number(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    top = 0
    for row in table.iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            height, width = number(cell, "rows-spanned"), number(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += number(cell, "columns-repeated")
        top += number(row, "rows-repeated")
