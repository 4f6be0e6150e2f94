"""Hugin's NET text → nodes, through pyAgrum: pgmpy trips on comments, on labels and on states with spaces."""

import re
import tempfile
from pathlib import Path

import numpy as np

from nlj.errors import InputError
from nlj.interop.libraries import pyagrum_table
from nlj.interop.nodes import Node, check_declarations, check_rows, checked_node

_TOKEN = re.compile(
    r'(?P<comment>%[^\n]*|//[^\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*"|(?:[<>]=|[^\s(){};=|,"%])+|,', re.DOTALL
)
_UNUSED = re.compile(r"\b(?!(?:states|data)\b)\w+\s*=[^;]*;|\bdiscrete(?=\s+node\b)")
_FAMILY = re.compile(r"\bpotential\s*\(([^()]*)\)")
_VARIABLE = re.compile(r"\bnode\s+(\w+)\s*\{")
_STAND_IN = "nlj_"


def read(text: str) -> list[Node]:
    """pyAgrum keeps only single precision and ASCII, so it is given a serial number for each number and odd word."""
    import pyagrum

    serials = {"nan": 0}  # pyAgrum fills a table that is too short with zeros

    def stand_in(token: re.Match[str]) -> str:
        word = token[0]
        if token["comment"] or word == ",":
            return " " + "\n" * word.count("\n")
        if word.isascii() and word.isidentifier() and not word.startswith(_STAND_IN):
            return word
        serial = serials.setdefault(word.removeprefix('"').removesuffix('"'), len(serials))
        return f" {serial} " if word[0] in "0123456789+-." else f" {_STAND_IN}{serial} "

    text = _TOKEN.sub(stand_in, text)
    text = _UNUSED.sub(lambda unused: "\n" * unused[0].count("\n"), text)
    words = list(serials)

    def restored(word: str) -> str:
        serial = word.removeprefix(_STAND_IN)
        return words[int(serial)] if serial.isdecimal() else word

    families = [list(map(restored, family.replace("|", " ").split())) or [""] for family in _FAMILY.findall(text)]
    check_declarations(list(map(restored, _VARIABLE.findall(text))), families)
    for name, *others in families:
        check_rows(name, [2] * len(others))  # pyAgrum makes a table before it looks for its numbers
    net = pyagrum.BayesNet()
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "network.net")).write_text(text)
        try:
            warnings = net.loadNET(str(file))
        except pyagrum.GumException as error:
            raise InputError(str(error).replace(f"{file}:", "line ").partition("\n")[0]) from None
    if miscounted := re.search(r"(Too many|Not enough) data for cpt of node (\w+)", warnings):
        raise InputError(f"{miscounted[1].lower()} numbers in the table of {restored(miscounted[2])}")

    nodes = []
    for number in sorted(net.nodes()):
        variables, table = pyagrum_table(net.cpt(number))
        parents = {restored(variable.name()): tuple(map(restored, variable.labels())) for variable in variables}
        name, states = parents.popitem()
        numbers = np.array([words[int(serial)] for serial in table.flat], float)
        nodes.append(checked_node(name, states, parents, numbers))
    return nodes
