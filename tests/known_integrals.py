"""Random problems past a quick exact grid, whose evidence is known. Each is (formula, data, options, value)."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import polygamma

import nlj


def _log_factorials(most):
    return np.r_[0, np.log(np.arange(1, most + 1, dtype=np.longdouble)).cumsum()]


def ordered_rates(k0, m0, k1, m1, noisy_or):
    """∫∫ over p0 < p1, where the inner integral is a binomial tail. A noisy-OR's prior has the factor 1/(1 − p0)."""
    log, n1, j = _log_factorials(k0 + m0 + k1 + m1 + 3), k1 + m1, np.arange(k1 + 1)
    misses = m0 + n1 + 1 - j - noisy_or
    terms = log[k1] + log[m1] - log[j] - log[n1 + 1 - j] + log[k0 + j] + log[misses] - log[k0 + j + misses + 1]
    return float(terms.max() + np.log(np.exp(terms - terms.max()).sum()))


def large_table(rng, linear=False):
    """Arms of very different sizes, rates against 0 or 1, and effects of the wrong sign among them."""
    trials = (10 ** np.array([rng.uniform(1, 6), rng.uniform(4.4, 6)])).astype(int)[:: rng.choice([1, -1])]
    base = rng.choice([0, 1e-4, 0.999, 1, *rng.random(4)])
    events = rng.binomial(trials, np.clip([base, base + rng.choice([0, 0, 0.002, 0.3, -0.002, -0.2])], 0, 1))
    sign = rng.choice(["+", "-"])
    hits, misses = (events, trials - events)[:: 1 if sign == "+" else -1]
    value = ordered_rates(hits[0], misses[0], hits[1], misses[1], not linear) + math.log(2) * linear
    return f"k/n ~ 1 {sign} A", {"A": [0, 1], "k": events, "n": trials}, {"combine": "linear"} if linear else {}, value


def linear_table(rng):
    return large_table(rng, linear=True)


def ridge(rng, size=None):
    """Causes that are always on together. Their θ's are exponential, so the sum has a Gamma prior."""
    size, n = size or rng.choice([2, 2, 3, 4, 7]), int(10 ** rng.uniform(4.4, 6.5))
    k, log = rng.binomial(n, rng.uniform(0.05, 0.95)), _log_factorials(n + 1)
    cumulants = [(-1) ** (r + 1) * (polygamma(r, n - k + 1) - polygamma(r, n + 2)) for r in range(size)]
    moments = [1.0]
    for order in range(1, size):
        moments.append(sum(math.comb(order - 1, r) * cumulants[r] * moments[order - 1 - r] for r in range(order)))
    value = float(log[k] + log[n - k] - log[n + 1]) + math.log(moments[-1] / math.factorial(size - 1))
    return "k/n ~ .", {"k": [k], "n": [n], **{f"x{i}": [1] for i in range(size)}}, {}, value


def wide_noisy_or(rng, prior=None):
    """Few rows have the effect, so inclusion and exclusion over them is a short sum of rationals."""
    size, rows, positive = rng.integers(14, 30), rng.integers(20, 200), 9
    x = rng.random((rows, size)) < rng.uniform(0.3, 0.6)
    on = np.c_[np.ones(rows, int), x]
    moments = {
        "uniform": lambda m: Fraction(1, m + 1),
        "beta(2,5)": lambda m: Fraction(30, (m + 5) * (m + 6)),
        "beta(0.5,1)": lambda m: Fraction(4**m, (2 * m + 1) * math.comb(2 * m, m)),
        "logical(0.5)": lambda m: Fraction(1, 2 * m + 2) + Fraction(1 + (m == 0), 4),
    }
    prior = prior or rng.choice([*moments, "uniform", "uniform"])
    total = sum(
        (-1) ** sum(chosen) * math.prod(map(moments[prior], (on[positive:].sum(0) + chosen @ on[:positive]).tolist()))
        for chosen in product((0, 1), repeat=positive)
    )
    data = pd.DataFrame(x).add_prefix("x").assign(y=np.arange(rows) < positive)
    return "y ~ 1 + .", data, {"prior": prior}, math.log(total.numerator) - math.log(total.denominator)


def mixed_circuit(rng):
    """Large enough for windows, and still within the exact route's limits."""
    formula = "k/n ~ " + rng.choice(["1 + A - B", "1 +- A +- B", "1 + (A - B)", "1 + (A - B) + (B - A)", "1 + A & B"])
    trials = rng.integers(200, 400, 4)
    data = {"A": [0, 1, 0, 1], "B": [0, 0, 1, 1], "k": rng.binomial(trials, rng.random(4)), "n": trials}
    options = {"prior": rng.choice(["uniform", "beta(0.5,0.5)", "beta(2,5)", "logical(0.8)"])}
    known = nlj.evidence(formula, data, tolerance=0, **options)
    assert known.method == "exact"
    return formula, data, options, known.log_evidence


FAMILIES = (large_table, wide_noisy_or, ridge, mixed_circuit, large_table, wide_noisy_or, linear_table, wide_noisy_or)


def like_hidden_causes(rng, causes=None):
    """Each has one weight for all the effects, so only a row's number of effects matters. Half of the fits are bad."""
    causes, effects, rows = causes or rng.choice([2, 2, 2, 3]), 5, int(10 ** rng.uniform(3.3, 4.3))
    present = np.array(list(product((0, 1), repeat=causes)))
    of_causes = np.where(present, 0.3, 0.7).prod(1)

    def chances(weights):
        """Of one row with each number of effects."""
        absent = [0.95 * math.prod(1 - weight * on for weight, on in zip(weights, own, strict=True)) for own in present]
        for k in range(effects + 1):
            yield sum(p * (1 - q) ** k * q ** (effects - k) for p, q in zip(of_causes, absent, strict=True))

    shares = np.array(list(chances(rng.random(causes)))) * [math.comb(effects, k) for k in range(effects + 1)]
    counts = rng.multinomial(rows, rng.dirichlet(30 * shares + 0.1) if rng.random() < 0.5 else shares)
    nodes, masses = np.polynomial.legendre.leggauss(600 if causes == 2 else 220)
    logs = sum(n * np.log(p) for n, p in zip(counts, chances(np.ix_(*[(nodes + 1) / 2] * causes)), strict=True))
    value = logs.max() + math.log((np.exp(logs - logs.max()) * math.prod(np.ix_(*[masses / 2] * causes))).sum())

    hidden = [f"H{i}" for i in range(causes)]
    data = pd.DataFrame(np.tri(effects + 1, effects, -1, int)).add_prefix("x")
    terms = " + ".join(f"{name}{{w{name}}}" for name in hidden)
    formula = f"{', '.join(hidden)} ~ 1{{0.3}}; {', '.join(data)} ~ 1{{0.05}} + {terms}"
    return formula, data.assign(n=counts), {"hidden": hidden, "count": "n"}, value
