"""A Bayes net's file ↔ nodes. A format goes through pgmpy or pyAgrum where one reads it rightly."""

import gzip
import io
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

from nlj.formats.bayes_nets import bif, hugin, uai, xdsl
from nlj.formats.bayes_nets.libraries import pgmpy_errors
from nlj.formats.bayes_nets.nodes import Node, NoisyMaxNode, check_declarations, checked_node
from nlj.io.contents import READ_ERRORS, SizeLimit, as_text, read_content
from nlj.model.graph import parents_first
from nlj.util.errors import InputError, TooLargeError, input_error, require_extra
from nlj.util.limits import MAX_BAYES_NET_BYTES
from nlj.util.output_files import replacing

_LIMIT = SizeLimit(MAX_BAYES_NET_BYTES, f"it is past the limit for a network, {MAX_BAYES_NET_BYTES >> 20} MiB")
_FORMATS = {
    **dict.fromkeys((".bifxml", ".xmlbif", ".xml"), "XMLBIF"),
    **{f".{name.lower()}": name for name in ("BIF", "NET", "UAI", "XDSL")},
    **{f".{name.lower()}": name for name in ("DSL", "DNE", "XBN", "O3PRM", "JGUM", "BGUM")},  # are refused
}


def format_of(path: str | os.PathLike[str]) -> str | None:
    """The name of the Bayes-net format that a file's suffix stands for, if any."""
    return _FORMATS.get(Path(os.fspath(path).lower().removesuffix(".gz")).suffix)


def read_nodes(path: str | os.PathLike[str]) -> Sequence[Node | NoisyMaxNode]:
    """The nodes of a file, in its order. One whose suffix names no format is taken for BIF."""
    kind = format_of(path) or "BIF"
    try:
        if kind not in _READERS:
            raise InputError(f"pgmpy and pyAgrum cannot be relied on for it. Save it as {', '.join(_READERS)}")
        content, _ = read_content(Path(path), _LIMIT)
        nodes = _READERS[kind](content)
        parents_first({node.name: node.parents for node in nodes})  # refuses a cycle
    except READ_ERRORS as error:
        raise input_error(f"cannot read {path} as {kind}", error) from None
    return nodes


def write_nodes(nodes: Sequence[Node], path: str | os.PathLike[str]) -> None:
    """Write BIF, compressed if the name ends in `.gz`."""
    require_extra("pgmpy", "networks")
    if (kind := format_of(path)) not in ("BIF", None):
        raise InputError(f"networks are written as BIF, and {path} is the name of a file in {kind}: end it with .bif")
    content = bif.write(nodes).encode()
    if len(content) > MAX_BAYES_NET_BYTES:
        raise TooLargeError(
            f"this network takes {len(content) >> 20} MiB, and the limit is {MAX_BAYES_NET_BYTES >> 20}"
        )
    if Path(path).suffix.lower() == ".gz":
        content = gzip.compress(content, mtime=0)
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _read_xml(content: bytes) -> Sequence[Node | NoisyMaxNode]:
    """XMLBIF or XDSL, as its first tag says. Both are saved as .xml."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError) as error:
        raise InputError(f"it is not well-formed XML: {error}") from None
    if root.tag == "smile":
        return xdsl.read(root)
    if root.find("NETWORK") is None:
        raise InputError(f"this XML is no Bayes net: it starts with <{root.tag:.60}>, and has no <NETWORK> in that")
    for variable in root.iter("VARIABLE"):
        if (kind := variable.get("TYPE", "nature")).lower() in ("decision", "utility"):
            raise InputError(f"{variable.findtext('NAME')} is a {kind} node, and nlj reads no influence diagrams")
    return _read_xmlbif(content)


def _read_xmlbif(content: bytes) -> list[Node]:
    """The nodes, as pgmpy reads them: pyAgrum prefers a property of its own to the states that are listed."""
    require_extra("pgmpy", "networks")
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


_READERS: dict[str, Callable[[bytes], Sequence[Node | NoisyMaxNode]]] = {
    "BIF": lambda content: bif.read(as_text(content).read()),
    "XMLBIF": _read_xml,
    "XDSL": _read_xml,
    "NET": lambda content: hugin.read(as_text(content).read()),
    "UAI": lambda content: uai.read(as_text(content).read()),
}
