import numpy as np
import pytest
from scipy.special import logsumexp

from nlj.util.blocks import bucket
from nlj.util.gauss_rules import gauss_beta


def log_moment(a, b, k, m):
    """log E[wᵏ(1 − w)ᵐ], as the product of an urn's draws."""
    return np.log(a + np.arange(k)).sum() + np.log(b + np.arange(m)).sum() - np.log(a + b + np.arange(k + m)).sum()


@pytest.mark.parametrize("size", [1, 2, 7, 64, 700])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 0.5), (0.5, 3), (1e-4, 1), (1e-4, 1e-4), (300, 2), (1e6, 1e-4)])
def test_rule_is_exact_up_to_its_degree_even_far_in_the_tails(a, b, size):
    p, q, log_mass = gauss_beta(a, b, size)
    top = 2 * size - 1
    for k, m in [(0, 0), (1, 0), (0, 1), (top, 0), (0, top), (size, size - 1), (1, top - 1)]:
        found = logsumexp(log_mass + k * np.log(p) + m * np.log(q))
        assert found == pytest.approx(log_moment(a, b, k, m), abs=1e-10)


def test_buckets_cover_their_size_and_waste_little():
    for size in range(1, 3000):
        assert size <= bucket(size) < 2 * size
        assert size <= bucket(size, 4) <= 1.25 * size
    assert len({bucket(size, 4) for size in range(1025, 2049)}) == 4
