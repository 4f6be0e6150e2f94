"""A Bayes net's file ↔ nodes. Each format goes through the library that reads it rightly, in double precision."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from nlj.errors import InputError, TooLargeError, require_extra
from nlj.interop import bif, hugin, uai
from nlj.interop.libraries import pgmpy_errors
from nlj.interop.nodes import Node, check_declarations, checked_node
from nlj.model.graph import parents_first
from nlj.output_files import replacing

MAX_BYTES = 2**26
_FORMATS = {".bif": "BIF", ".bifxml": "XMLBIF", ".xmlbif": "XMLBIF", ".xml": "XMLBIF", ".net": "NET", ".uai": "UAI"}
_FORMATS |= {".xdsl": "XDSL", ".dsl": "DSL", ".dne": "DNE", ".xbn": "XBN", ".o3prm": "O3PRM"}
_FORMATS |= {".jgum": "JGUM", ".bgum": "BGUM"}


def format_of(path: str | os.PathLike[str]) -> str | None:
    """The name of the Bayes-net format that a file's suffix stands for, if any."""
    return _FORMATS.get(Path(os.fspath(path).lower().removesuffix(".gz")).suffix)


def read_nodes(path: str | os.PathLike[str]) -> list[Node]:
    """The nodes of a file, in its order. One whose suffix names no format is taken for BIF."""
    require_extra("pgmpy", "networks")
    require_extra("pyagrum", "networks")
    kind = format_of(path) or "BIF"
    try:
        if kind not in _READERS:
            # In XDSL, for one, the two take a table's parents in opposite orders, and both drop noisy-MAX nodes.
            raise InputError(f"pgmpy and pyAgrum cannot be relied on for it. Save it as {', '.join(_READERS)}")
        nodes = _READERS[kind](_content(Path(path).expanduser()))
        parents_first({node.name: node.parents for node in nodes})
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raised = type(error) if isinstance(error, InputError) else InputError
        raise raised(f"cannot read {path} as {kind}: {getattr(error, 'strerror', None) or error}") from None
    return nodes


def write_nodes(nodes: Sequence[Node], path: str | os.PathLike[str]) -> None:
    """Write BIF, compressed if the name ends in `.gz`."""
    require_extra("pgmpy", "networks")
    if (kind := format_of(path)) not in ("BIF", None):
        raise InputError(f"networks are written as BIF, and {path} is the name of a file in {kind}: end it with .bif")
    content = bif.write(nodes).encode()
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"this network takes {len(content) >> 20} MiB, and the limit is {MAX_BYTES >> 20}")
    with replacing(path) as temporary:
        temporary.write_bytes(gzip.compress(content, mtime=0) if _is_compressed(Path(path)) else content)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _content(path: Path) -> bytes:
    with gzip.open(path) if _is_compressed(path) else path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"it is past the limit for a network, {MAX_BYTES >> 20} MiB")
    return content


def _text(content: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()


def _read_xmlbif(content: bytes) -> list[Node]:
    """With pgmpy: pyAgrum prefers a property of its own to the states that are listed."""
    from pgmpy.readwrite import XMLBIFReader

    with pgmpy_errors():
        reader = XMLBIFReader(io.BytesIO(content))
        states = {name: tuple(map(str.strip, own)) for name, own in reader.variable_states.items()}
    if None in states:
        raise InputError("a variable has no name")
    # pgmpy lets the last of two tables win, so they are counted here.
    families = [
        [tag.text or "" for tag in (definition.find("FOR"), *definition.findall("GIVEN"))]
        for definition in reader.network.findall("DEFINITION")
        for _ in definition.findall("TABLE")
    ]
    check_declarations(reader.variables, families)
    parents = {name: {parent: states[parent] for parent in others} for name, *others in families}
    return [checked_node(name, states[name], parents[name], reader.variable_CPD[name].T) for name in states]


_READERS: dict[str, Callable[[bytes], list[Node]]] = {
    "BIF": lambda content: bif.read(_text(content)),
    "XMLBIF": _read_xmlbif,
    "NET": lambda content: hugin.read(_text(content)),
    "UAI": lambda content: uai.read(_text(content)),
}
