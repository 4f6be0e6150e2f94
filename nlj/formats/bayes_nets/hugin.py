"""Hugin's NET text → nodes. Neither library reads all of it.

pyAgrum keeps single precision and ASCII, and takes no class. pgmpy trips on comments, labels and states with spaces.
"""

import math
import re
from itertools import pairwise
from typing import NamedTuple, NoReturn

import numpy as np

from nlj.formats.bayes_nets.nodes import Node, States, check_declarations, check_tables, checked_node
from nlj.util.errors import InputError
from nlj.util.messages import excerpt

_TOKEN = re.compile(
    r"""(?P<comment> %[^\n]* | //[^\n]* | /\*.*?\*/ )
    | "(?: [^"\\] | \\. )*"
    | [\[(] [-+.\w]+ [,;] [-+.\w]+ [\[\]]   # an interval, as pyAgrum and bnlearn write it without quotes
    | \[ [-+.\w]+ [,;] [-+.\w]+ \)
    | (?: [<>]= | [^\s(){};=|,"%] )+
    | [(){};=|]""",
    re.DOTALL | re.VERBOSE,
)
_NODE_WORDS = {"discrete", "node"}
_NOT_READ = {
    "continuous": "a continuous node",
    "decision": "a decision node",
    "utility": "a utility node",
    "function": "a function node",
    "instance": "an instance of another class",
    "temporal": "a temporal clone",
}

Attributes = dict[str, list[str]]
"""Each attribute's words, with its lists flattened."""


class _Contents(NamedTuple):
    nodes: list[tuple[str, Attributes]]
    potentials: list[tuple[list[str], Attributes]]
    """Each one's node, then its parents."""


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = (token for token in _TOKEN.finditer(text) if not token["comment"])
        self._position = 0

    def contents(self) -> _Contents:
        found = _Contents([], [])
        classes = 0
        while word := self._next():
            if word in _NODE_WORDS:
                self._node(word, found)
            elif word == "potential":
                self._expect("(")
                family = [name for name in self._list() if name != "|"] or [""]
                self._expect("{")
                found.potentials.append((family, self._attributes()))
            elif word == "net":
                self._expect("{")
                self._attributes()
            elif word == "class" and not classes:
                classes += 1
                self._next()
                self._expect("{")
            elif word in _NOT_READ or word == "class":
                self._refuse(
                    f"nlj reads one network of discrete chance nodes, not {_NOT_READ.get(word, 'two classes')}"
                )
            elif word != "}" or not classes:  # an attribute of the class
                self._value(word)
        return found

    def _node(self, word: str, found: _Contents) -> None:
        if word != "node" and (word := self._next()) != "node":
            self._refuse(f"nlj reads discrete chance nodes, not {_NOT_READ.get(word, excerpt(word))}")
        name = _unquoted(self._next())
        self._expect("{")
        found.nodes.append((name, self._attributes()))

    def _attributes(self) -> Attributes:
        """The attributes up to the end of a block."""
        found = {}
        while (name := self._next()) != "}":
            found[name] = self._value(name)
        return found

    def _value(self, name: str) -> list[str]:
        if self._next() != "=":
            self._refuse(f"{excerpt(name)} starts no node, potential or attribute" if name else "it ends too soon")
        words = []
        while (word := self._next()) != ";":
            if word in ("", "{", "}", ")"):
                self._refuse(f"{name} does not end with a semicolon")
            words += self._list() if word == "(" else [_unquoted(word)]
        return words

    def _list(self) -> list[str]:
        """The words up to the parenthesis that closes the one just read."""
        words, depth = [], 1
        while depth:
            if (word := self._next()) in ("", ";", "{", "}"):
                self._refuse("a parenthesis is not closed")
            if word in ("(", ")"):
                depth += 1 if word == "(" else -1
            else:
                words.append(_unquoted(word))
        return words

    def _next(self) -> str:
        """The next token, or nothing at the end."""
        if (token := next(self._tokens, None)) is None:
            return ""
        self._position = token.start()
        return token[0]

    def _expect(self, mark: str) -> None:
        if (word := self._next()) != mark:
            self._refuse(f"{excerpt(word)} stands where {mark} should" if word else "it ends too soon")

    def _refuse(self, problem: str) -> NoReturn:
        line = 1 + self._text.count("\n", 0, self._position)
        raise InputError(f"line {line}: {problem}")


def _unquoted(word: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", word[1:-1]) if word.startswith('"') else word


def read(text: str) -> list[Node]:
    nodes, potentials = _Parser(text).contents()
    families = [family for family, _ in potentials]
    check_declarations([name for name, _ in nodes], families)
    states = {name: _states(name, attributes) for name, attributes in nodes}
    check_tables({name: len(own) for name, own in states.items()}, families)
    found = {}
    for (name, *parents), attributes in potentials:
        if "data" not in attributes:
            raise InputError(f"the table of {name} is not written out: have Hugin generate it, and save the file again")
        numbers = _as_chances(np.array(attributes["data"], float), len(states[name]))
        found[name] = checked_node(name, states[name], {parent: states[parent] for parent in parents}, numbers)
    return [found[name] for name in states]


def _states(name: str, attributes: Attributes) -> States:
    """A numbered or interval node may have values in place of names."""
    names, values = attributes.get("states", []), attributes.get("state_values", [])
    if not all(names) or not names:
        is_interval = attributes.get("subtype") == ["interval"]
        names = [f"[{low},{high})" for low, high in pairwise(values)] if is_interval else values
    if not names:
        raise InputError(f"node {name} does not name its states")
    return tuple(names)


def _as_chances(numbers: np.ndarray, states: int) -> np.ndarray:
    """Hugin scales each row to sum to 1, so a table may hold counts. Fractions that miss 1 are a slip, and stay."""
    are_counts = (numbers > 1).any() or (numbers == np.rint(numbers)).all()
    if not are_counts or numbers.size % states or not math.isfinite(numbers.sum()):
        return numbers
    rows = numbers.reshape(-1, states)
    totals = rows.sum(1, keepdims=True)
    return rows / np.where(totals > 0, totals, 1)
