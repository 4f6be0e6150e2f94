"""Hugin's NET text → nodes, through pyAgrum: pgmpy trips on comments, on labels and on states with spaces."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nlj.formats.bayes_nets.libraries import pyagrum_table
from nlj.formats.bayes_nets.nodes import Node, check_declarations, check_tables, checked_node
from nlj.util.errors import InputError, require_extra

_TOKEN = re.compile(
    r'(?P<comment>%[^\n]*|//[^\n]*|/\*.*?\*/)|"(?:[^"\\]|\\.)*"|(?:[<>]=|[^\s(){};=|,"%])+|,', re.DOTALL
)
_UNUSED = re.compile(r"\b(?!(?:states|data)\b)\w+\s*=[^;]*;|\bdiscrete(?=\s+node\b)")
_FAMILY = re.compile(r"\bpotential\s*\(([^()]*)\)")
_VARIABLE = re.compile(r"\bnode\s+(\w+)\s*\{(?:\s*states\s*=\s*\(([^()]*)\))?")
_PYAGRUM_ERROR = re.compile(r":(\d+): *\d+ : error : (.*)")
_STAND_IN = "nlj_"


class _StandIns:
    """pyAgrum keeps only single precision and ASCII, so it is given a serial number for each number and odd word."""

    def __init__(self, text: str) -> None:
        self._serials = {"nan": 0}  # pyAgrum fills a table that is too short with zeros
        self.text = _TOKEN.sub(self._stand_in, text.replace("\u00a0", " "))
        """The text keeps every line where it was, for pyAgrum's messages."""
        self._words = list(self._serials)

    def _stand_in(self, token: re.Match[str]) -> str:
        word = token[0]
        if token["comment"] or word == ",":
            return _blanked(token)
        if word.isascii() and word.isidentifier() and not word.startswith(_STAND_IN):
            return word
        serial = self._serials.setdefault(word.removeprefix('"').removesuffix('"'), len(self._serials))
        return f" {serial} " if word[0] in "0123456789+-." else f" {_STAND_IN}{serial} "

    def word(self, stand_in: str) -> str:
        serial = stand_in.removeprefix(_STAND_IN)
        return self._words[int(serial)] if serial.isdecimal() else stand_in

    def words(self, stand_ins: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.word, stand_ins))

    def numbers(self, serials: np.ndarray) -> np.ndarray:
        return np.array([self._words[int(serial)] for serial in serials.flat], float)


def _blanked(found: re.Match[str]) -> str:
    return " " + "\n" * found[0].count("\n")


def read(text: str) -> list[Node]:
    original = _StandIns(text)
    text = _UNUSED.sub(_blanked, original.text)
    families = [original.words(family.replace("|", " ").split()) or ("",) for family in _FAMILY.findall(text)]
    variables = [(original.word(name), len(states.split())) for name, states in _VARIABLE.findall(text)]
    check_declarations([name for name, _ in variables], families)
    check_tables(dict(variables), families)  # pyAgrum makes a table before it looks for its numbers
    net, warnings = _loaded(text)
    if miscounted := re.search(r"(Too many|Not enough) data for cpt of node (\w+)", warnings):
        raise InputError(f"{miscounted[1].lower()} numbers in the table of {original.word(miscounted[2])}")

    nodes = []
    for number in sorted(net.nodes()):
        axes, table = pyagrum_table(net.cpt(number))
        parents = {original.word(variable.name()): original.words(variable.labels()) for variable in axes}
        name, states = parents.popitem()
        nodes.append(checked_node(name, states, parents, original.numbers(table)))
    return nodes


def _loaded(text: str) -> tuple[Any, str]:
    """pyAgrum's network, and its warnings. It reads only files."""
    require_extra("pyagrum", "networks")
    import pyagrum

    net = pyagrum.BayesNet()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "network.net")
        file.write_text(text, "utf-8")
        try:
            return net, net.loadNET(str(file))
        except pyagrum.GumException as error:
            found = _PYAGRUM_ERROR.search(str(error))
            raise InputError(f"line {found[1]}: {found[2]}" if found else str(error).partition("\n")[0]) from None
