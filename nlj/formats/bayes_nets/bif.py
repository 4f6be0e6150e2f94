"""BIF text ↔ nodes. pgmpy writes it, but neither library reads it rightly.

pyAgrum keeps single precision, and only plain names. pgmpy finds blocks by line breaks and by keywords inside names,
merges names that differ in case, and lets the last of two rows win.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from nlj.formats.bayes_nets.libraries import as_pgmpy
from nlj.formats.bayes_nets.nodes import Node, States, check_declarations, check_tables, checked_node, shape_of
from nlj.util.errors import InputError
from nlj.util.messages import excerpt

_IGNORED = re.compile(
    r"""
    (?P<quoted> "[^"\n]*" )
    | /\*.*?\*/
    | //[^\n]*
    | (?<![^\s{;]) property [ \t]+ (?![\s,|{})]) (?: "[^"]*" | [^;"] )*+ ;
    """,
    re.DOTALL | re.VERBOSE,
)
_BLOCK = re.compile(
    r"""
    \b network \b [^{}\n]{0,1000} \s* \{ [^{}]* \}
    | \b variable \s+ (?P<name> [^{}\n]{1,1000} ) \s* \{ \s* type [^{}]* \{ (?P<states> [^{}]* ) \} [\s;]* \}
    | \b probability \s* \( (?P<family> [^{}()]+ (?: \( [^{}()]* \) [^{}()]* )* ) \) \s* \{ (?P<entries> [^{}]* ) \}
    | (?P<stray> [{}] )
    """,
    re.VERBOSE,
)
"""Other text between blocks is passed over, as in the format's first reader."""
_ENTRY = re.compile(r"(?:(?P<keyword>table|default)\s|\((?P<labels>.*)\))(?P<numbers>[-+\d\s.,eE]*)", re.DOTALL)
_INTERVAL = re.compile(r"[\[(]\s*[-+.\w]+\s*,\s*[-+.\w]+\s*[\])]")
"""R's `cut` makes states such as (0,40], and bnlearn writes them without quotes."""
_MARKS = " ,;|(){}"
_STAND_INS = "".join(chr(0xF0000 + place) for place in range(len(_MARKS)))
"""Within quotes or an interval the marks are no syntax, so characters for private use stand in for them."""
_HIDE, _RESTORE = str.maketrans(_MARKS, _STAND_INS), str.maketrans(_STAND_INS, _MARKS)

# What pyAgrum's grammar takes for a word. It also takes % inside one, which leaves room for an escape.
_WORD = re.compile(r"(?:[A-Za-z_]|\d+[A-DF-Za-df-z_])[\w.?-]*", re.ASCII)
_INTEGER = re.compile(r"-?\d+", re.ASCII)
_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "table", "default"}
_ESCAPE = "_%"


class _Table(NamedTuple):
    family: list[str]
    """The node, then its parents."""
    entries: str


def read(text: str) -> list[Node]:
    variables, tables = _blocks(text)
    check_tables({name: len(states) for name, states in variables.items()}, [table.family for table in tables])
    named = {name: tuple(map(_unescaped, states)) for name, states in variables.items()}
    nodes = {}
    for (name, *parents), entries in tables:
        table = _table(name, len(variables[name]), {parent: variables[parent] for parent in parents}, entries)
        own_parents = {_unescaped(parent): named[parent] for parent in parents}
        nodes[name] = checked_node(_unescaped(name), named[name], own_parents, table)
    return [nodes[name] for name in variables]


def _blocks(text: str) -> tuple[dict[str, States], list[_Table]]:
    """Each variable's states, and the tables."""
    text = _IGNORED.sub(lambda match: (match["quoted"] or '"').translate(_HIDE), text).replace('"', " ")
    names, variables, tables = [], {}, []
    for block in _BLOCK.finditer(text):
        if block["stray"]:
            start = text[: block.end()].rpartition("}" if block["stray"] == "{" else "\n")[2].strip()
            shown = start[-60:].translate(_RESTORE)
            raise InputError(f"{shown!r} does not start a well-formed network, variable or probability block")
        if block["name"]:
            names.append(block["name"].strip().translate(_RESTORE))
            variables[names[-1]] = tuple(_words(block["states"]))
        if block["family"]:
            tables.append((block["family"], block["entries"]))
    # A table may spell a name in another case than its declaration.
    spellings = {name.lower(): name for name in names} | {name: name for name in names}
    found = []
    for header, entries in tables:
        name, _, parents = header.partition("|")
        family = [*_words(name, spellings), *_words(parents, spellings)] or [header]
        found.append(_Table([spellings.get(word) or spellings.get(word.lower(), word) for word in family], entries))
    check_declarations(names, [table.family for table in found])
    return variables, found


def _words(text: str, known: Collection[str] = ()) -> list[str]:
    """A list is split at its commas, and if it has none at its spaces; unless it is one word that is known."""
    text = _INTERVAL.sub(lambda interval: interval[0].translate(_HIDE), text)
    words = text.split(",") if "," in text or text.strip() in known else text.split()
    return [word.strip().translate(_RESTORE) for word in words if word.strip()]


def _table(name: str, size: int, parents: dict[str, States], text: str) -> np.ndarray:
    """`[parent 1, …, parent n, state]`, with zeros in a row that is not given."""
    shape = shape_of(parents)
    entries = _entries(name, size, parents, text)
    if "table" in entries:
        if len(entries) > 1:
            raise InputError(f"node {name} has both a whole table and rows")
        return np.moveaxis(np.reshape(entries["table"], (size, *shape)), 0, -1)  # its own state changes slowest
    table = np.full((*shape, size), entries.pop("default", 0.0))
    for row, numbers in entries.items():
        table[row] = numbers
    return table


def _entries(name: str, size: int, parents: dict[str, States], text: str) -> dict[Any, list[float]]:
    """The numbers after `table`, after `default`, and by its place those of each row."""
    entries: dict[Any, list[float]] = {}
    for statement in filter(None, map(str.strip, text.split(";"))):
        if not (entry := _ENTRY.fullmatch(statement)):
            raise InputError(f"node {name}: {excerpt(statement)} is not a row of probabilities")
        start = entry["keyword"] or f"({entry['labels'].strip()})"
        key = entry["keyword"] or _row(name, parents, entry["labels"]) or "table"
        numbers = list(map(float, entry["numbers"].replace(",", " ").split()))
        wanted = size * math.prod(shape_of(parents)) if key == "table" else size
        if len(numbers) != wanted:
            raise InputError(f"node {name}: {start} has {len(numbers):,} numbers, and needs {wanted:,}")
        if entries.setdefault(key, numbers) != numbers:
            raise InputError(f"node {name} has two different rows for {start}")
    return entries


def _row(name: str, parents: dict[str, States], text: str) -> tuple[int, ...]:
    """The place of the row that has these states of the parents."""
    labels = _words(text, next(iter(parents.values()), ()))
    if len(labels) != len(parents):
        raise InputError(f"node {name}: the row ({text.strip()}) needs a state for each of {len(parents)} parents")
    place = []
    for label, (parent, states) in zip(labels, parents.items(), strict=True):
        if label not in states:
            raise InputError(f"node {name}: a row has the state {label!r}, which {parent} does not have")
        place.append(states.index(label))
    return tuple(place)


def write(nodes: Sequence[Node]) -> str:
    """Text that pgmpy and pyAgrum both read. A name that either could not is escaped, and `read` restores it."""
    from pgmpy.readwrite import BIFWriter

    uses = Counter(node.name.lower() for node in nodes)
    # pgmpy takes names that differ in case alone for one.
    names = {node.name: _escaped(node.name, capitals=uses[node.name.lower()] > 1) for node in nodes}
    states = {node.name: tuple(s if _INTEGER.fullmatch(s) else _escaped(s) for s in node.states) for node in nodes}
    renamed = [
        Node(names[name], states[name], {names[parent]: states[parent] for parent in parents}, table)
        for name, _, parents, table in nodes
    ]
    return str(BIFWriter(as_pgmpy(renamed)))


def _escaped(word: str, capitals: bool = False) -> str:
    """`blood pressure` becomes `_%blood%20pressure`. With `capitals`, those are escaped too."""
    if _WORD.fullmatch(word) and word not in _KEYWORDS and (word == word.lower() or not capitals):
        return word
    unsafe = rb"[^a-z0-9_.-]" if capitals else rb"[^A-Za-z0-9_.-]"
    return _ESCAPE + re.sub(unsafe, lambda byte: b"%%%02X" % byte[0][0], word.encode()).decode()


def _unescaped(word: str) -> str:
    return unquote(word.removeprefix(_ESCAPE)) if word.startswith(_ESCAPE) else word
