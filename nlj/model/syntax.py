"""Formula text → syntax tree. A formula is parsed, never evaluated.

formula := name [level] ["/" name] "~" chain
chain   := ["+" | "+-"] both (("+" | "-" | "+-") both)*
both    := operand ("&" operand)*
operand := "!" operand | "(" chain ")" | ("1" | term ("*" term)*) [weight]
term    := factor (":" factor)*
factor  := name [level] | "C(" name ")" | "."
level   := "[" ["!"] (text | (">" | ">=" | "<" | "<=") number | "NA") "]"
weight  := "{" (number | name) "}"

A network is several formulas, each after a semicolon or on a new line. `#` starts a comment.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, NoReturn, TypeVar

from nlj.errors import InputError, TooLargeError
from nlj.kernels.gates import Gate
from nlj.model.conditions import Condition, as_condition

MAX_LENGTH = 1_000_000
MAX_NESTING = 64
_MOST_REPEATED = 2**28
"""Characters, once each effect of `B, C ~ …` has its own copy of the right side."""

_NAME = r"[^\W\d][\w.]*"
_QUOTED = r"`(?:[^`]|``)+`"
_TOKEN = re.compile(
    rf"""(?P<name>{_NAME}|{_QUOTED})
       | (?P<level>\[\s*+(?:!?\s*+{_QUOTED}\s*+|[^\]]*+)\])
       | (?P<weight>\{{[^}}]*+\}})
       | (?P<number>\d[\w.]*)
       | \+-|\S""",
    re.VERBOSE,
)
_LEVEL = rf"\[\s*+(?:!?\s*+{_QUOTED}\s*+|[^\]\n]*+)\]"
_LAYOUT = re.compile(rf"{_QUOTED}|{_LEVEL}|(?P<comment>#[^\r\n]*)|(?P<mark>[;,~\r\n])")
_GATES = {"+": Gate.OR, "-": Gate.AND_NOT, "−": Gate.AND_NOT, "+-": Gate.EITHER, "±": Gate.EITHER}
_HINTS = {
    "`": "this backquote is never closed",
    "[": "this bracket is never closed",
    "{": "this brace is never closed",
    "weight": "a weight follows a whole term, as in A:B{0.8}",
    '"': "put a name in backquotes, as in `blood pressure`",
    "'": "put a name in backquotes, as in `blood pressure`",
}
T = TypeVar("T")


class Factor(NamedTuple):
    """A column as the formula names it; `column` is None for the dot."""

    column: str | None
    level: str | None = None
    negated: bool = False
    categorical: bool = False


@dataclass(frozen=True)
class Product:
    """Terms joined by `*`, each a conjunction of factors. The background is the one empty conjunction."""

    terms: tuple[tuple[Factor, ...], ...]
    weight: float | str | None = field(default=None, compare=False)
    """A fixed one, or the name of a shared one."""

    @property
    def factors(self) -> list[Factor]:
        return [factor for term in self.terms for factor in term]


@dataclass(frozen=True)
class Chain:
    links: tuple[tuple[Gate, "Product | Chain"], ...]

    def products(self) -> Iterator[Product]:
        for _, operand in self.links:
            yield from operand.products() if isinstance(operand, Chain) else [operand]


BACKGROUND = Product(((),))
DOT = Factor(None)


@dataclass(frozen=True)
class Formula:
    text: str
    effect: Factor
    trials: str | None
    chain: Chain
    factors: tuple[Factor, ...]

    @property
    def left(self) -> str:
        """The text before the tilde."""
        return self.text[: next(found.start() for found in _TOKEN.finditer(self.text) if found[0] == "~")].strip()

    @property
    def causes(self) -> list[str]:
        """The columns named right of the tilde."""
        return list(dict.fromkeys(factor.column for factor in self.factors if factor.column is not None))


def quote(name: str) -> str:
    """A column's name as a formula spells it."""
    return name if re.fullmatch(_NAME, name) else _backquote(name)


def quote_level(level: str) -> str:
    if isinstance(level, Condition):
        return level
    is_unclear = "]" in level or level.startswith(("!", "`", "'", '"')) or as_condition(level)
    return _backquote(level) if is_unclear else level


def _backquote(text: str) -> str:
    return "`" + text.replace("`", "``") + "`"


def _unquote(text: str) -> str:
    return text[1:-1].replace("``", "`") if re.fullmatch(_QUOTED, text) else text


def parse(text: str, effect: str | None = None) -> Formula:
    """With a default `effect`, the text may be the right side alone."""
    if not isinstance(text, str):
        raise InputError(f"a formula is text such as 'y ~ 1 + A', not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise TooLargeError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    return _parse(text, effect)


def split_formulas(text: str) -> list[str]:
    """A network's formulas, one for each effect. A line with no `~` continues the formula before it."""
    formulas: list[tuple[list[str], list[str]]] = []  # the effects, and the right side's lines
    pieces, marks, start, after_semicolon = list[str](), "", 0, True
    for found in _LAYOUT.finditer(text + ";\n;"):
        if found.lastgroup is None:
            continue
        pieces.append(text[start : found.start()])
        start, mark = found.end(), found[0][0]
        marks += mark
        if mark in ",~":
            continue
        tilde = marks.find("~")
        right = "".join(piece + after for piece, after in zip(pieces[tilde + 1 :], marks[tilde + 1 :], strict=True))[
            :-1
        ]
        if tilde >= 0 or (after_semicolon and right.strip()):
            formulas.append(([f"{effect.strip()} ~ " for effect in pieces[: tilde + 1]] or [""], [right.strip()]))
        elif right.strip():
            formulas[-1][1].append(right.strip())
        after_semicolon = mark == ";" or (after_semicolon and tilde < 0 and not right.strip())
        pieces, marks = [], ""
    if (length := sum(len(effects) * sum(map(len, lines)) for effects, lines in formulas)) > _MOST_REPEATED:
        raise TooLargeError(f"written out, these formulas take {length:,} characters; the limit is {_MOST_REPEATED:,}")
    return [left + " ".join(lines).strip() for effects, lines in formulas for left in effects]


@lru_cache(maxsize=256)
def _parse(text: str, effect: str | None) -> Formula:
    return _Parser(text).formula(effect)


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = (_Token(found.lastgroup or found[0], found[0], found.start()) for found in _TOKEN.finditer(text))
        self.end = _Token("end", "", len(text.rstrip()))
        self.next = next(self.tokens, self.end)
        self.factors: list[Factor] = []

    def formula(self, default_effect: str | None) -> Formula:
        if any(found[0] == "~" for found in _TOKEN.finditer(self.text)):
            effect = self.with_level(self.name("the effect's column"))
            if effect.column == "cbind" and self.next.kind == "(":
                self.fail("counts are written events/trials, as in k/n ~ 1 + A, with a column for each")
            trials = self.name("the column of trials") if effect.level is None and self.accept("/") else None
            self.expect("~", "~")
        elif default_effect is not None:
            effect, trials = Factor(default_effect), None
        else:
            self.fail("a formula starts with its effect, as in y ~ 1 + A or events/trials ~ 1 + A")
        chain = self.chain(depth=0)
        self.expect("end", "+, - or the end")
        return Formula(self.text, effect, trials, chain, tuple(self.factors))

    def chain(self, depth: int) -> Chain:
        links: list[tuple[Gate, Product | Chain]] = []
        after_dot = False
        while not links or self.next.kind in _GATES:
            sign = self.next
            gate = _GATES[self.advance().kind] if sign.kind in _GATES else Gate.OR
            operand = self.both(depth)
            if gate == Gate.AND_NOT:
                self.check_minus(sign, operand, first=not links, after_dot=after_dot)
            after_dot |= isinstance(operand, Product) and DOT in operand.factors
            links.append((gate, operand))
        return Chain(tuple(links))

    def check_minus(self, sign: _Token, operand: Product | Chain, first: bool, after_dot: bool) -> None:
        """Refuse the uses of minus that remove a term in R, and here would add a preventer."""
        if isinstance(operand, Product) and operand == BACKGROUND and operand.weight is None:
            self.fail("no intercept is implicit, so there is none to remove: leave out - 1", sign)
        if first:
            self.fail("a preventer needs something on its left to prevent, as in 1 - A", sign)
        if after_dot:
            self.fail(
                "minus adds a preventer, it does not remove a column. To leave x out of the dot use --drop x "
                "(drop= in Python); for a preventer write (1 + .) - x",
                sign,
            )

    def both(self, depth: int) -> Product | Chain:
        first, *others = self.separated("&", lambda: self.operand(depth))
        return Chain(((Gate.OR, first), *((Gate.AND, other) for other in others))) if others else first

    def operand(self, depth: int) -> Product | Chain:
        if depth > MAX_NESTING:
            self.fail(f"parentheses and ! nest more than {MAX_NESTING} deep")
        if self.accept("!"):
            return Chain(((Gate.OR_NOT, self.operand(depth + 1)),))
        if self.accept("("):
            chain = self.chain(depth + 1)
            self.expect(")", "+, - or )")
            return chain
        if self.next.text == "0":
            self.fail("no intercept is implicit, so there is none to remove: leave out the 0")
        if self.next.text == "1":
            self.advance()
            return replace(BACKGROUND, weight=self.weight())
        return Product(self.separated("*", lambda: self.separated(":", self.factor)), self.weight())

    def weight(self) -> float | str | None:
        if self.next.kind != "weight":
            return None
        token = self.advance()
        text = token.text[1:-1].strip()
        if re.fullmatch(_NAME, text):
            return text
        try:
            weight = float(text)
        except ValueError:
            self.fail(f"a weight is a number such as 0.8, or a name such as w; not {text[:40]!r}", token)
        if not 0 <= weight <= 1:
            self.fail(f"a weight must be from 0 to 1, not {text}", token)
        return weight

    def factor(self) -> Factor:
        token = self.next
        if self.accept("."):
            if DOT in self.factors:
                self.fail("the dot can stand only once", token)
            factor = DOT
        else:
            name = self.name("a column, 1 or (")
            if token.text == "C" and self.accept("("):
                name = self.name("a column")
                self.expect(")", ")")
                factor = self.with_level(name)._replace(categorical=True)
            else:
                factor = self.with_level(name)
        self.factors.append(factor)
        return factor

    def with_level(self, column: str) -> Factor:
        if self.next.kind != "level":
            return Factor(column)
        text = self.next.text[1:-1].strip()
        level = text.removeprefix("!").strip()
        if not level:
            self.fail(f"name a level in the brackets, as in {quote(column)}[2]")
        condition = as_condition(level)
        if len(level) > 2 and level[0] == level[-1] and level[0] in "'\"":
            level = level[1:-1]
        self.advance()
        return Factor(column, condition or _unquote(level), negated=text.startswith("!"))

    def name(self, wanted: str) -> str:
        if re.fullmatch(r"0\.\d+", self.next.text):
            self.fail(f"a weight follows its term in braces, as in 1{{{self.next.text}}} or A{{{self.next.text}}}")
        if self.next.kind == "number":
            self.fail(f"expected {wanted}; a name that starts with a digit goes in backquotes: `{self.next.text}`")
        return _unquote(self.expect("name", wanted).text)

    def separated(self, separator: str, item: Callable[[], T]) -> tuple[T, ...]:
        items = [item()]
        while self.accept(separator):
            items.append(item())
        return tuple(items)

    def advance(self) -> _Token:
        token, self.next = self.next, next(self.tokens, self.end)
        return token

    def accept(self, kind: str) -> bool:
        return self.next.kind == kind and bool(self.advance())

    def expect(self, kind: str, wanted: str) -> _Token:
        if self.next.kind != kind:
            found = "the end" if self.next is self.end else repr(self.next.text[:40])
            hint = "; a name with spaces goes in backquotes" if self.next.kind == "name" else ""
            hint += "; a threshold goes in brackets, as in age[>50]" * (self.next.kind in ("<", ">", "≤", "≥"))
            self.fail(_HINTS.get(self.next.kind, f"expected {wanted}, found {found}{hint}"))
        return self.advance()

    def fail(self, problem: str, token: _Token | None = None) -> NoReturn:
        place = (token or self.next).start
        left = max(0, place - 60)
        excerpt = re.sub(r"\s", " ", self.text[left : place + 40])
        raise InputError(
            f"syntax error at character {place + 1} of the formula: {problem}\n  {excerpt}\n  {' ' * (place - left)}^"
        )
