"""Formula text → syntax tree. A formula is parsed, never evaluated.

formula := name [level] ["/" name] "~" chain
chain   := ["+" | "+-"] both (("+" | "-" | "+-") both)*
both    := operand ("&" operand)*
operand := "!" operand | "(" chain ")" | "atleast(" number ("," chain)+ ")" | ("1" | term ("*" term)*) [weight]
term    := factor (":" factor)*
factor  := name [level] | "C(" name ")" | "."
level   := "[" ["!"] (text | (">" | ">=" | "<" | "<=") number | "NA") "]"
weight  := "{" (number | name) "}"

A network is several formulas, each after a semicolon or on a new line. `#` starts a comment.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple, NoReturn

from nlj.likelihood.gates import Gate
from nlj.model.conditions import Condition, as_condition
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_FORMULA_LENGTH, MAX_NESTING, MAX_NETWORK_LENGTH
from nlj.util.messages import excerpt

_NAME = r"[^\W\d][\w.]*"
_QUOTED = r"`(?:[^`]|``)+`"
NAME_OR_QUOTED = f"{_NAME}|{_QUOTED}"
_is_call = re.compile(r"atleast\s*\(", re.IGNORECASE).match
_is_name = re.compile(_NAME).fullmatch
_is_quoted = re.compile(_QUOTED).fullmatch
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
_PROBLEMS = {
    "`": "this backquote is never closed",
    "[": "this bracket is never closed",
    "{": "this brace is never closed",
    "weight": "a weight follows a whole term, as in A:B{0.8}",
    '"': "put a name in backquotes, as in `blood pressure`",
    "'": "put a name in backquotes, as in `blood pressure`",
}
"""What is wrong where one of these tokens is not expected."""
_HINTS = {
    "name": "; a name with spaces goes in backquotes",
    **dict.fromkeys("<>≤≥", "; a threshold goes in brackets, as in age[>50]"),
}
_SHOWN_BEFORE, _SHOWN_AFTER = 60, 40
"""Characters around a syntax error."""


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


@dataclass(frozen=True)
class AtLeast(Chain):
    """It is on when so many of its links' operands are."""

    least: int


BACKGROUND = Product(((),))
DOT = Factor(None)


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    effect: Factor
    trials: str | None
    chain: Chain
    factors: tuple[Factor, ...]

    @property
    def left(self) -> str:
        """The text before the tilde."""
        return self.text[: _tilde_in(self.text)].strip()

    @property
    def outcome(self) -> list[str]:
        """The effect's column, and that of its trials if it has one."""
        return [name for name in (self.effect.column, self.trials) if name is not None]

    @property
    def causes(self) -> list[str]:
        """The columns named right of the tilde."""
        return list(dict.fromkeys(factor.column for factor in self.factors if factor.column is not None))


def _tilde_in(text: str) -> int | None:
    """The place of the first that is in no name or level."""
    return next((found.start() for found in _TOKEN.finditer(text) if found[0] == "~"), None)


def quote(name: str) -> str:
    """A column's name as a formula spells it."""
    return name if _is_name(name) else _backquote(name)


def quote_level(level: str) -> str:
    if isinstance(level, Condition):
        return level
    is_unclear = "]" in level or level.startswith(("!", "`", "'", '"')) or as_condition(level)
    return _backquote(level) if is_unclear else level


def _backquote(text: str) -> str:
    return "`" + text.replace("`", "``") + "`"


def unquote(text: str) -> str:
    return text[1:-1].replace("``", "`") if _is_quoted(text) else text


def parse(text: str, effect: str | None = None) -> Formula:
    """With a default `effect`, the text may be the right side alone."""
    if not isinstance(text, str):
        raise InputError(f"a formula is text such as 'y ~ 1 + A', not {type(text).__name__}")
    if len(text) > MAX_FORMULA_LENGTH:
        raise TooLargeError(f"the formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}")
    return _parse(text, effect)


def split_formulas(text: str) -> list[str]:
    """A network's formulas, one for each effect. A line with no `~` continues the formula before it."""
    formulas: list[tuple[list[str], list[str]]] = []  # the left sides, and the right side's lines
    is_open = False  # whether the last formula can be continued
    for effects, right, end in _statements(text):
        if effects or (right and not is_open):
            formulas.append(([f"{effect} ~ " for effect in effects] or [""], [right]))
            is_open = True
        elif right:
            formulas[-1][1].append(right)
        if end == ";":
            is_open = False
    if (length := sum(len(lefts) * sum(map(len, lines)) for lefts, lines in formulas)) > MAX_NETWORK_LENGTH:
        raise TooLargeError(
            f"written out, these formulas take {length:,} characters; the limit is {MAX_NETWORK_LENGTH:,}"
        )
    return [left + " ".join(lines).strip() for lefts, lines in formulas for left in lefts]


def _statements(text: str) -> Iterator[tuple[list[str], str, str]]:
    """What lies between new lines, semicolons and comments: any effects, the rest, and the mark that ends it."""
    text += ";\n;"  # the new line ends a comment
    effects: list[str] = []
    commas: list[int] = []
    start = 0
    for found in _LAYOUT.finditer(text):
        if found.lastgroup is None:  # a name or a level, in which nothing is a mark
            continue
        mark = found[0][0]
        if mark == ",":
            commas.append(found.start())
        elif mark != "~":
            yield effects, text[start : found.start()].strip(), mark
            effects, commas, start = [], [], found.end()
        elif not effects:
            effects = [text[left + 1 : right].strip() for left, right in pairwise([start - 1, *commas, found.start()])]
            start = found.end()


@lru_cache(maxsize=256)
def _parse(text: str, effect: str | None) -> Formula:
    return _Parser(text).formula(effect)


class _Parser:
    """Recursive descent, with a method for each rule of the grammar.

    The next token is `word`, at `place`. Its `kind` is a group of `_TOKEN`, or `end`, or else the word itself.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.factors: list[Factor] = []
        self.has_dot = False
        self.is_counting = False
        """Whether this is inside `atleast`."""
        self.tokens = _TOKEN.finditer(text)
        self.word, self.kind, self.place = "", "", 0
        self.advance()

    def formula(self, default_effect: str | None) -> Formula:
        if _tilde_in(self.text) is not None:
            effect = self.with_level(self.name("the effect's column"))
            if effect.column == "cbind" and self.kind == "(":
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
        while not links or self.kind in _GATES:
            place = self.place
            gate = _GATES[self.advance()] if self.kind in _GATES else Gate.OR
            if gate == Gate.EITHER and self.is_counting:
                self.fail("inside atleast, write + or - in place of +-", place)
            operand = self.both(depth)
            if gate == Gate.AND_NOT:
                self.check_minus(place, operand, first=not links, after_dot=after_dot)
            after_dot |= self.has_dot and isinstance(operand, Product) and DOT in operand.factors
            links.append((gate, operand))
        return Chain(tuple(links))

    def check_minus(self, place: int, operand: Product | Chain, first: bool, after_dot: bool) -> None:
        """Refuse the uses of minus that remove a term in R, and here would add a preventer."""
        if isinstance(operand, Product) and operand == BACKGROUND and operand.weight is None:
            self.fail("no intercept is implicit, so there is none to remove: leave out - 1", place)
        if first:
            self.fail("a preventer needs something on its left to prevent, as in 1 - A", place)
        if after_dot:
            self.fail(
                "minus adds a preventer, it does not remove a column. To leave x out of the dot use --drop x "
                "(drop= in Python); for a preventer write (1 + .) - x",
                place,
            )

    def both(self, depth: int) -> Product | Chain:
        first = self.operand(depth)
        links = [(Gate.OR, first)]
        while self.accept("&"):
            links.append((Gate.AND, self.operand(depth)))
        return Chain(tuple(links)) if len(links) > 1 else first

    def operand(self, depth: int) -> Product | Chain:
        if depth > MAX_NESTING:
            self.fail(f"parentheses and ! nest more than {MAX_NESTING} deep")
        if _is_call(self.text, self.place):
            return self.at_least(depth + 1)
        match self.word:
            case "!":
                self.advance()
                return Chain(((Gate.OR_NOT, self.operand(depth + 1)),))
            case "(":
                self.advance()
                chain = self.chain(depth + 1)
                self.expect(")", "+, - or )")
                return chain
            case "0":
                self.fail("no intercept is implicit, so there is none to remove: leave out the 0")
            case "1":
                self.advance()
                return Product(BACKGROUND.terms, self.weight())
        terms = [self.term()]
        while self.accept("*"):
            terms.append(self.term())
        return Product(tuple(terms), self.weight())

    def at_least(self, depth: int) -> AtLeast:
        self.advance()
        self.advance()
        if not re.fullmatch(r"[1-9][0-9]{0,8}", self.word):
            self.fail("atleast starts with a whole number from 1 up, as in atleast(2, A, B, C)")
        least, links = int(self.advance()), []
        was_counting, self.is_counting = self.is_counting, True
        while self.accept(","):
            argument = self.chain(depth)
            is_bare = len(argument.links) == 1 and argument.links[0][0] == Gate.OR
            links.append(argument.links[0] if is_bare else (Gate.OR, argument))
        self.is_counting = was_counting
        self.expect(")" if links else ",", "a comma" + " or )" * bool(links))
        return AtLeast(tuple(links), least)

    def term(self) -> tuple[Factor, ...]:
        factors = [self.factor()]
        while self.accept(":"):
            factors.append(self.factor())
        self.factors += factors
        return tuple(factors)

    def weight(self) -> float | str | None:
        if self.kind != "weight":
            return None
        place = self.place
        text = self.advance()[1:-1].strip()
        if _is_name(text):
            return text
        try:
            weight = float(text)
        except ValueError:
            self.fail(f"a weight is a number such as 0.8, or a name such as w; not {excerpt(text)}", place)
        if not 0 <= weight <= 1:
            self.fail(f"a weight must be from 0 to 1, not {text}", place)
        return weight

    def factor(self) -> Factor:
        if self.kind == ".":
            if self.has_dot:
                self.fail("the dot can stand only once")
            self.has_dot = True
            self.advance()
            return DOT
        may_be_call = self.word == "C"
        name = self.name("a column, 1 or (")
        if may_be_call and self.accept("("):
            name = self.name("a column")
            self.expect(")", ")")
            return self.with_level(name)._replace(categorical=True)
        return self.with_level(name)

    def with_level(self, column: str) -> Factor:
        if self.kind != "level":
            return Factor(column)
        text = self.word[1:-1].strip()
        level = text.removeprefix("!").strip()
        if not level:
            self.fail(f"name a level in the brackets, as in {quote(column)}[2]")
        condition = as_condition(level)
        if len(level) > 2 and level[0] == level[-1] and level[0] in "'\"":
            level = level[1:-1]
        self.advance()
        return Factor(column, condition or unquote(level), negated=text.startswith("!"))

    def name(self, wanted: str) -> str:
        if self.kind == "number":
            if re.fullmatch(r"0\.\d+", self.word):
                self.fail(f"a weight follows its term in braces, as in 1{{{self.word}}} or A{{{self.word}}}")
            self.fail(f"expected {wanted}; a name that starts with a digit goes in backquotes: `{self.word}`")
        return unquote(self.expect("name", wanted))

    def advance(self) -> str:
        """Pass the next token, and return its text."""
        passed = self.word
        if found := next(self.tokens, None):
            self.word, self.place = found[0], found.start()
            self.kind = found.lastgroup or self.word
        else:
            self.word = ""
            self.place = len(self.text.rstrip())
            self.kind = "end"
        return passed

    def accept(self, kind: str) -> bool:
        return self.kind == kind and bool(self.advance())

    def expect(self, kind: str, wanted: str) -> str:
        if self.kind != kind:
            found = "the end" if self.kind == "end" else excerpt(self.word)
            self.fail(_PROBLEMS.get(self.kind, f"expected {wanted}, found {found}{_HINTS.get(self.kind, '')}"))
        return self.advance()

    def fail(self, problem: str, place: int | None = None) -> NoReturn:
        place = self.place if place is None else place
        left = max(0, place - _SHOWN_BEFORE)
        line = re.sub(r"\s", " ", self.text[left : place + _SHOWN_AFTER])
        pointer = " " * (place - left) + "^"
        raise InputError(f"syntax error at character {place + 1} of the formula: {problem}\n  {line}\n  {pointer}")
