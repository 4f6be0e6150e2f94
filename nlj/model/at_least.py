"""`atleast(k, …)`, written out in AND and OR. A hidden state that is named again is the same one, so this is exact."""

from collections.abc import Callable
from itertools import islice

from nlj.likelihood.gates import Gate
from nlj.model.syntax import AtLeast, Chain, Product
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_FORMULA_TERMS, MAX_REPEATED_TERMS

Operand = Product | Chain


def written_out(chain: Chain, each_feature: Callable[[Product], list[Product]]) -> Chain:
    """The chain with no `AtLeast` in it. `each_feature` splits a term into one for each of its features."""
    links = [(gate, written_out(own, each_feature) if isinstance(own, Chain) else own) for gate, own in chain.links]
    if not isinstance(chain, AtLeast):
        return Chain(tuple(links))
    arguments = [each for _, own in links for each in (each_feature(own) if isinstance(own, Product) else [own])]
    if chain.least > len(arguments):
        raise InputError(f"atleast({chain.least}, …) has only {len(arguments)} arguments, so it is never on")
    if 1 < chain.least < len(arguments) and len(arguments) > MAX_REPEATED_TERMS:
        raise TooLargeError(f"atleast has {len(arguments):,} arguments; the limit is {MAX_REPEATED_TERMS}")
    whole = _at_least(chain.least, arguments)
    whole = whole if isinstance(whole, Chain) else Chain(((Gate.OR, whole),))
    if next(islice(whole.products(), MAX_FORMULA_TERMS, None), None):
        raise TooLargeError(f"atleast expands to more than {MAX_FORMULA_TERMS:,} terms, which is the limit")
    return whole


def _at_least(least: int, arguments: list[Operand]) -> Operand:
    """Some are in the first half, and the rest in the second. Each is first named in the order that it was given."""
    if least in (1, len(arguments)):
        return _joined(Gate.OR if least == 1 else Gate.AND, arguments)
    halves = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
    splits = [(some, least - some) for some in range(min(least, len(halves[0])), -1, -1)]
    ways = [
        _joined(Gate.AND, [_at_least(some, half) for some, half in zip(split, halves, strict=True) if some])
        for split in splits
        if split[1] <= len(halves[1])
    ]
    return _joined(Gate.OR, ways)


def _joined(gate: Gate, operands: list[Operand]) -> Operand:
    first, *rest = operands
    return Chain(((Gate.OR, first), *((gate, operand) for operand in rest))) if rest else first
