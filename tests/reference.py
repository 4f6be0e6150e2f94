"""Evidence by another road: list the hidden states, multiply out the likelihood, integrate in rationals.

A model is a list of (sign, operand), and an operand is a model or a tuple of causes (empty for the background). The
signs are `+`, `-`, `+-`, `&` and, for a model of one operand, `!`. A cause `A[0]` is the absence of `A`.
"""

import math
import re
from collections import defaultdict
from fractions import Fraction
from itertools import product


def text(model, ties=()):
    """`ties` maps features to a fixed weight, or to a weight's name."""

    def operand(item):
        if isinstance(item, list):
            return f"({text(item, ties)})"
        return (":".join(item) or "1") + (f"{{{ties[item]}}}" if item in ties else "")

    chain = " ".join(f"{sign} {operand(item)}" for sign, item in model).removeprefix("+ ")
    return re.sub(r"- 1(?!\{)", "- (1)", chain)


def features(model):
    found = (features(item) if isinstance(item, list) else [item] for _, item in model)
    return list(dict.fromkeys(feature for group in found for feature in group))


def polarities(model):
    """Every way to settle the unknown signs."""
    choices = [
        [(s, settled) for s in sign for settled in (polarities(item) if isinstance(item, list) else [item])]
        for sign, item in model
    ]
    return [list(choice) for choice in product(*choices)]


def truth(model, fired):
    value = False
    for sign, item in model:
        operand = truth(item, fired) if isinstance(item, list) else fired[item]
        value = {"+": value or operand, "-": value and not operand, "&": value and operand, "!": not operand}[sign]
    return value


def is_on(feature, row):
    return all(not row[cause[:-3]] if cause.endswith("[0]") else row[cause] for cause in feature)


def probability(model, weights, row, effect=True):
    """P(effect | row), summed over the hidden states."""
    names = features(model)
    on = [(name, weight) for name, weight in zip(names, weights, strict=True) if is_on(name, row)]
    return sum(
        math.prod(weight if fired else 1 - weight for (_, weight), fired in zip(on, states, strict=True))
        for states in product((False, True), repeat=len(on))
        if truth(model, defaultdict(bool, zip((name for name, _ in on), states, strict=True))) == effect
    )


def _times(left, right):
    result = defaultdict(int)
    for (a, x), (b, y) in product(left.items(), right.items()):
        result[tuple(i + j for i, j in zip(a, b, strict=True))] += x * y
    return result


def _outcome(model, names, row, effect):
    """P(effect | row) as {powers of the weights: coefficient}."""
    on = [name for name in names if is_on(name, row)]
    one = (0,) * len(names)
    total = defaultdict(int)
    for states in product((False, True), repeat=len(on)):
        if truth(model, defaultdict(bool, zip(on, states, strict=True))) == effect:
            term = {one: 1}
            for name, fired in zip(on, states, strict=True):
                weight = tuple(int(other == name) for other in names)
                term = _times(term, {weight: 1} if fired else {one: 1, weight: -1})
            for powers, coefficient in term.items():
                total[powers] += coefficient
    return {powers: coefficient for powers, coefficient in total.items() if coefficient}


def _tied(polynomial, names, ties):
    """With fixed weights put in, and the powers of a shared one gathered on the first feature that has it."""
    owners, result = [ties.get(name, name) for name in names], defaultdict(int)
    for powers, coefficient in polynomial.items():
        gathered = [0] * len(names)
        for owner, power in zip(owners, powers, strict=True):
            if isinstance(owner, float):
                coefficient *= Fraction(str(owner)) ** power
            else:
                gathered[owners.index(owner)] += power
        result[tuple(gathered)] += coefficient
    return result


def log_evidence(model, rows, a=1, b=1, ties=None):
    """`rows` are mappings with the causes, `k` and `n`; the prior is Beta(a, b)."""
    names, a, b = features(model), Fraction(a), Fraction(b)
    moments = [Fraction(1)]
    for power in range(len(names) * sum(row["n"] for row in rows)):
        moments.append(moments[-1] * (a + power) / (a + b + power))
    evidences = []
    for settled in polarities(model):
        likelihood = {(0,) * len(names): 1}
        for row in rows:
            for effect, count in ((True, row["k"]), (False, row["n"] - row["k"])):
                factor = _tied(_outcome(settled, names, row, effect), names, ties or {})
                for _ in range(count):
                    likelihood = _times(likelihood, factor)
        evidences.append(sum(c * math.prod(moments[p] for p in powers) for powers, c in likelihood.items()))
    return log(Fraction(sum(evidences)) / len(evidences))


def log(fraction):
    return math.log(fraction.numerator) - math.log(fraction.denominator) if fraction else -math.inf


def beta(a, b):
    return Fraction(math.factorial(a - 1) * math.factorial(b - 1), math.factorial(a + b - 1))


def generative_table(k1, n1, k0, n0, moment=0):
    """∫∫ w₁^moment · P(table | `1 + cause`), by how many of the k1 effects the background explains."""
    return sum(
        math.comb(k1, j) * beta(k0 + j + 1, n0 - k0 + n1 - j + 1) * beta(k1 - j + 1 + moment, n1 - k1 + 1)
        for j in range(k1 + 1)
    )


def preventive_table(k1, n1, k0, n0, moment=0):
    """Prevention is generation of the effect's absence."""
    return generative_table(n1 - k1, n1, n0 - k0, n0, moment)


def random_model(rng, pool, depth=0):
    """A chain that uses up some features of `pool`."""
    model = []
    while pool and (len(model) < 2 or rng.random() < 0.7):
        sign = str(rng.choice(["+", "-", "+-"], p=[0.55, 0.3, 0.15])) if model else "+"
        nested = depth < 2 and len(pool) > 1 and rng.random() < 0.25
        item = random_model(rng, pool, depth + 1) if nested else pool.pop()
        model.append(("+" if item == () else sign, item))
    return model


def random_logic(rng, pool, depth=0):
    """Any gates, over features that may recur."""

    def operand():
        return random_logic(rng, pool, depth + 1) if depth < 2 and rng.random() < 0.4 else pool[rng.integers(len(pool))]

    kind = rng.random()
    if kind < 0.2:
        return [("!", operand())]
    signs = ["&"] * rng.integers(1, 3) if kind < 0.45 else rng.choice(["+", "-"], rng.integers(1, 4)).tolist()
    return [(sign, operand()) for sign in ["+", *signs]]
