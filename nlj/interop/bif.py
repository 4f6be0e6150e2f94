"""BIF text ↔ nodes, through pgmpy: pyAgrum reads BIF in single precision, and only if its names are plain."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from nlj.errors import InputError
from nlj.interop.libraries import as_pgmpy, pgmpy_errors
from nlj.interop.nodes import Node, States, check_declarations, check_rows, checked_node, shape_of
from nlj.messages import excerpt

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
    network \b [^{}]* \{ [^{}]* \}
    | variable \s (?P<name> [^{}]+ ) \{ \s* type [^{}]* \{ (?P<states> [^{}]* ) \} [\s;]* \}
    | probability \s* \( (?P<family> [^{}]+ ) \) \s* \{ (?P<entries> [^{}]* ) \}
    | (?P<stray> [^\s;] [^\n]{0,60} )
    """,
    re.VERBOSE,
)
_ENTRY = re.compile(r"(?:(?P<keyword>table|default)\s|\((?P<labels>[^()]*)\))(?P<numbers>[-+\d\s.,eE]*)")

# What pyAgrum's grammar takes for a word. It also takes % inside one, which leaves room for an escape.
_WORD = re.compile(r"(?:[A-Za-z_]|\d+[A-DF-Za-df-z_])[\w.?-]*", re.ASCII)
_INTEGER = re.compile(r"-?\d+", re.ASCII)
_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "table", "default"}
_ESCAPE = "_%"

_Entries = dict[str, list[float]]
"""A table's numbers, by what precedes them."""


class _Table(NamedTuple):
    family: list[str]
    """The node, then its parents."""
    entries: str


def read(text: str) -> list[Node]:
    """pgmpy's reader finds blocks by line breaks and keywords inside names, and merges names that differ in case.

    So it is given each block on lines of its own, with numbers for names.
    """
    from pgmpy.readwrite import BIFReader

    variables, tables = _blocks(text)
    parents_of = {name: parents for (name, *parents), _ in tables}
    entries = {}
    for (name, *parents), statements in tables:
        own_parents = {parent: variables[parent] for parent in parents}
        check_rows(name, shape_of(own_parents))
        entries[name] = _entries(name, len(variables[name]), own_parents, statements)
    defaults = {name: own.pop("default") for name, own in entries.items() if "default" in own}
    aliases = {name: f"v{number}" for number, name in enumerate(variables)}
    with pgmpy_errors():
        found = BIFReader(string="".join(_plain_blocks(variables, parents_of, entries, aliases))).variable_cpds

    named = {name: tuple(map(_unescaped, states)) for name, states in variables.items()}
    nodes = []
    for name in variables:
        rows = found[aliases[name]].T
        if name in defaults:
            rows[~rows.any(1)] = defaults[name]
        own_parents = {_unescaped(parent): named[parent] for parent in parents_of[name]}
        nodes.append(checked_node(_unescaped(name), named[name], own_parents, rows))
    return nodes


def _plain_blocks(
    variables: dict[str, States], parents: dict[str, list[str]], entries: dict[str, _Entries], aliases: dict[str, str]
) -> Iterator[str]:
    for name, states in variables.items():
        yield f"variable {aliases[name]} {{\ntype discrete [{len(states)}] {{{', '.join(states)}}};\n}}\n"
    for name, own in entries.items():
        family = " ".join(aliases[member] for member in (name, *parents[name]))
        rows = "".join(f"{start} {' '.join(map(repr, numbers))};\n" for start, numbers in own.items())
        yield f"probability ( {family} ) {{\n{rows}}}\n"


def _blocks(text: str) -> tuple[dict[str, States], list[_Table]]:
    """Each variable's states, and the tables."""
    text = _IGNORED.sub(lambda match: match["quoted"] or " ", text).replace('"', " ")
    names, variables, tables = [], {}, []
    for block in _BLOCK.finditer(text):
        if block["stray"]:
            raise InputError(f"{block['stray']!r} does not start a well-formed network, variable or probability block")
        if block["name"]:
            names.append(block["name"].strip())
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
    words = text.split(",") if "," in text or text.strip() in known else text.split()
    return [word.strip() for word in words if word.strip()]


def _entries(name: str, size: int, parents: dict[str, States], text: str) -> _Entries:
    """The numbers after `table`, `default` and each row's states. pgmpy would let the last of two rows win."""
    entries: _Entries = {}
    for statement in filter(None, map(str.strip, text.split(";"))):
        if not (entry := _ENTRY.fullmatch(statement)):
            raise InputError(f"node {name}: {excerpt(statement)} is not a row of probabilities")
        start = entry["keyword"] or _row_start(name, parents, entry["labels"])
        numbers = np.array(entry["numbers"].replace(",", " ").split(), float).tolist()
        wanted = size * math.prod(shape_of(parents)) if start == "table" else size
        if len(numbers) != wanted:
            raise InputError(f"node {name}: {start} has {len(numbers):,} numbers, and needs {wanted:,}")
        if not any(numbers):
            raise InputError(f"node {name}: the probabilities of {start} do not sum to 1")
        if entries.setdefault(start, numbers) != numbers:
            raise InputError(f"node {name} has two different rows for {start}")
    if "table" in entries and len(entries) > 1:
        raise InputError(f"node {name} has both a whole table and rows")
    return entries


def _row_start(name: str, parents: dict[str, States], text: str) -> str:
    labels = _words(text, next(iter(parents.values()), ()))
    if len(labels) != len(parents):
        raise InputError(f"node {name}: the row ({text.strip()}) needs a state for each of {len(parents)} parents")
    for label, (parent, states) in zip(labels, parents.items(), strict=True):
        if label not in states:
            raise InputError(f"node {name}: a row has the state {label!r}, which {parent} does not have")
    return f"({', '.join(labels)})" if labels else "table"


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
