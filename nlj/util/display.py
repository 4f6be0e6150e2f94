"""How results look to a person: in a notebook, and as text."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_SCORES = ["log_likelihood", "aic", "bic"]
_WITHIN_A_FIT = {"effect", "cause"}
_MAX_CHARACTERS = 10_000


def without_repeats(records: pd.DataFrame) -> list[pd.DataFrame]:
    """A fit's records as two tables: its weights, and its scores once for each group. Other records stay one table."""
    names = records.columns.tolist()
    if not {"term", *_SCORES} <= set(names):
        return [records]
    labels = names[: names.index("term")]
    groups = [name for name in labels if name not in _WITHIN_A_FIT]
    scores = records[[*groups, *_SCORES]].drop_duplicates()
    varies_in_a_group = scores.duplicated(groups).any() if groups else len(scores) > 1
    if varies_in_a_group:  # then `effect` or `cause` is a user's own column
        scores = records[[*labels, *_SCORES]].drop_duplicates()
    return [records.drop(columns=_SCORES), scores.reset_index(drop=True)]


def as_text(title: str, *frames: pd.DataFrame) -> str:
    return "\n\n".join([title, *(str(table) for frame in frames for table in without_repeats(frame))])


def as_html(title: str, *frames: pd.DataFrame) -> str:
    """HTML for `_repr_html_`. Users' text is escaped, and kept from MathJax, which would read a `$` as its own."""
    import pandas as pd

    limits = {"max_rows": pd.get_option("display.max_rows"), "max_cols": pd.get_option("display.max_columns") or None}
    tables = [
        table.to_html(index=not isinstance(table.index, pd.RangeIndex), na_rep="", border=0, **limits)
        for frame in frames
        for table in without_repeats(frame)
    ]
    shown = title if len(title) <= _MAX_CHARACTERS else title[:_MAX_CHARACTERS] + " …"
    heading = f'<pre style="white-space: pre-wrap">{escape(shown)}</pre>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{"".join(tables)}</div>'


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a cell cannot drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
