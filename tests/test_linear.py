from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import dblquad
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.special import betaln
from scipy.stats import qmc

import nlj
from nlj.inference.quadrature.regions import pieces


def linear(formula, data, **options):
    return nlj.evidence(formula, data, combine="linear", **options).log_evidence


def test_one_cause_against_adaptive_quadrature():
    data = {"A": [0, 1], "k": [3, 9], "n": [10, 12]}

    def integral(sign, top):
        def likelihood(w, b):
            return b**3 * (1 - b) ** 7 * (b + sign * w) ** 9 * (1 - b - sign * w) ** 3

        return 2 * dblquad(likelihood, 0, 1, 0, top, epsabs=0, epsrel=1e-12)[0]

    up, down = integral(1, lambda b: 1 - b), integral(-1, lambda b: b)
    found = [linear(f"k/n ~ 1 {sign} A", data) for sign in ("+", "-", "+-")]
    assert found == pytest.approx(np.log([up, down, (up + down) / 2]), abs=1e-10)


@pytest.mark.parametrize("signs", list(product((1, -1), repeat=3)))
def test_pieces_tile_the_polytope(signs):
    sums = np.array([[1, a, b, a * b] for a, b in product((0, 1), repeat=2)]) * (1, *signs)
    rows = np.r_[sums, np.eye(4)]
    halfspaces = np.r_[np.c_[-rows, np.zeros(8)], np.c_[rows, -np.ones(8)]]
    hull = ConvexHull(HalfspaceIntersection(halfspaces, np.array([0.5, 0.1, 0.1, 0.1])).intersections)
    nodes, masses = np.polynomial.legendre.leggauss(3)
    volume = 0
    for piece, index in product(pieces(tuple((0, *row) for row in sums.tolist()), 4), product(range(3), repeat=4)):
        point, mass = [1.0], 1.0
        for limits, i in zip(piece, index, strict=True):
            low, high = np.array(limits, float) @ point
            assert high > low
            point.append(low + (high - low) * (nodes[i] + 1) / 2)
            mass *= (high - low) * masses[i] / 2
        volume += mass
    assert volume == pytest.approx(hull.volume, abs=1e-12)


def test_two_causes_and_their_conjunction_against_sampling():
    data = pd.DataFrame({"A": [0, 0, 1, 1], "B": [0, 1, 0, 1], "k": [1, 1, 3, 2], "n": [4, 3, 4, 3]})
    weights = qmc.Sobol(4, seed=0).random(2**20)
    evidences = []
    for sign in (1, -1):
        p = weights @ np.c_[np.ones(4), data.A, -data.B, sign * data.A * data.B].T
        p = p[((p >= 0) & (p <= 1)).all(1)]
        evidences.append((p ** data.k.to_numpy() * (1 - p) ** (data.n - data.k).to_numpy()).prod(1).mean())
    assert linear("k/n ~ 1 + A - B +- A:B", data) == pytest.approx(np.log(np.mean(evidences)), abs=3e-3)


def test_each_group_has_the_region_of_its_own_cells():
    data = pd.DataFrame({"lab": list("aabbc"), "A": [0, 1, 0, 1, 0], "k": [1, 3, 2, 0, 0], "n": [4, 4, 5, 0, 0]})
    found = linear("k/n ~ 1 + A", data, by="lab")
    assert found["a"] == pytest.approx(linear("k/n ~ 1 + A", data[:2]))
    assert found[["b", "c"]].tolist() == pytest.approx([np.log(1 / 60), 0])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("k/n ~ 1 + (A - B)", {}, "parentheses"),
        ("k/n ~ 1 + A", {"prior": "beta(2,2)"}, "uniform"),
        ("k/n ~ A - B", {}, "no room for B"),
    ],
)
def test_refusals(formula, options, message):
    data = {"A": [0, 0, 1, 1], "B": [0, 1, 0, 1], "k": [0, 0, 3, 2], "n": [4, 3, 4, 3]}
    with pytest.raises(nlj.InputError, match=message):
        linear(formula, data, **options)


def test_other_shapes_are_sampled():
    # Five weights in one cell: their sum, given that it is under 1, is Beta(5, 1).
    data = {"A": [1], "B": [1], "C": [1], "D": [1], "k": [3], "n": [10]}
    found = nlj.evidence("k/n ~ 1 + A + B + C + D", data, combine="linear", tolerance=0.05)
    assert found.method == "sampled"
    assert found.log_evidence == pytest.approx(betaln(8, 8) - betaln(5, 1), abs=3 * found.error)
