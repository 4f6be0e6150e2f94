import numpy as np
import pandas as pd
import pytest
import reference

import nlj

EVIDENCE = {"generative": reference.generative_table, "preventive": reference.preventive_table}


def exact_support(direction, k1, n1, k0, n0):
    linked = [EVIDENCE[name](k1, n1, k0, n0) for name in EVIDENCE if direction in (name, "either")]
    return reference.log(sum(linked) / len(linked) / reference.beta(k0 + k1 + 1, n0 + n1 - k0 - k1 + 1))


def random_tables(size, most):
    rng = np.random.default_rng(size)
    n1, n0 = rng.integers(0, most + 1, (2, size))
    tables = np.stack([rng.integers(0, n1 + 1), n1, rng.integers(0, n0 + 1), n0])
    tables[:, :3] = np.array([[0, most, most, most], [most, most, 0, most], [0, 0, 0, 0]]).T
    return tables


@pytest.mark.parametrize("direction", ["generative", "preventive", "either"])
@pytest.mark.parametrize(("size", "most"), [(12, 10), (70_000, 64), (1500, 250)])
def test_support_agrees_with_rational_arithmetic(direction, size, most):
    tables = random_tables(size, most)
    found = nlj.causal_support(*tables, direction)
    sample = [*range(10), -2, -1]
    assert found[sample] == pytest.approx([exact_support(direction, *t) for t in tables.T[sample].tolist()], abs=1e-10)


def test_sharp_prior_on_many_tables_equals_one_at_a_time():
    tables = random_tables(5000, 120)
    together = nlj.causal_support(*tables, prior="beta(100000,1)")
    alone = [nlj.causal_support(*table, prior="beta(100000,1)").item() for table in tables.T[:2]]
    assert together[:2] == pytest.approx(alone, abs=1e-9)


def test_arguments_broadcast():
    found = nlj.causal_support([[6], [2]], 8, [1, 4, 7], 8, ["generative", "Preventive", "bidirectional"])
    assert found.shape == (2, 3)
    assert found[1, 2] == pytest.approx(exact_support("either", 2, 8, 7, 8))
    assert nlj.causal_support(6, 8, 2, 8).shape == ()
    assert nlj.causal_support([], [], [], []).shape == (0,)


def test_strength_is_the_posterior_mean():
    data = pd.DataFrame({"a": 2, "b": 7, "c": 5, "d": 3, "way": ["generative", "preventive", "either"]})
    up, down = ([table(2, 9, 5, 8, moment) for moment in (0, 1)] for table in EVIDENCE.values())
    expected = [up[1] / up[0], down[1] / down[0], (up[1] - down[1]) / (up[0] + down[0])]
    assert nlj.support(data, direction="way").strength.tolist() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("direction", "powers"),
    [
        ("generative", [2 / 3, 0, np.nan, 0, np.nan]),
        ("preventive", [0, 2 / 3, 0, np.nan, np.nan]),
        ("either", [2 / 3, -2 / 3, 0, 0, np.nan]),
    ],
)
def test_delta_p_and_power(direction, powers):
    data = pd.DataFrame([[6, 2, 2, 6], [2, 6, 6, 2], [8, 0, 8, 0], [0, 8, 0, 8], [3, 1, 0, 0]], columns=list("abcd"))
    result = nlj.support(data, direction=direction)
    np.testing.assert_allclose(result.delta_p, [0.5, -0.5, 0, 0, np.nan])
    np.testing.assert_allclose(result.power, powers)


def test_other_column_names_and_no_column_lost():
    data = pd.DataFrame({"hit": [6], "miss": [2], "fa": [1], "cr": [7], "n": [8], "power": ["high"]}, index=[40])
    by_cells = nlj.support(data, cells=["hit", "miss", "fa", "cr"])
    pd.testing.assert_frame_equal(by_cells, nlj.support(data, cells=["hit/n", "fa/n"]))
    assert by_cells.support[40] == pytest.approx(exact_support("generative", 6, 8, 1, 8))
    assert by_cells.input_power[40] == "high"


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"way": ["Preventive"]}, {}, "--direction way"),
        ({"way": ["up"]}, {"direction": "way"}, "'way', row 0: 'up' is not a direction"),
        ({}, {"direction": "preventative"}, "did you mean 'preventive'"),
        ({"b": [-1]}, {}, "'b', row 0: -1 is not a count"),
        ({"a": [0.75]}, {}, "0.75 is not a count"),
        ({}, {"cells": ["a/b", "c/d"]}, "6 is more events than the 2 trials"),
        ({}, {"cells": ["a", "b"]}, "--cells takes"),
    ],
)
def test_bad_tables(data, options, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.support({"a": [6], "b": [2], "c": [2], "d": [6], **data}, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 9], 8, 2, 8), "events_present, table 1: 9 is more events"),
        ((1, 8, np.nan, 8), "events_absent, table 0: nan is not a count"),
        (([1, 2], [3, 4, 5], 2, 8), "broadcast"),
        ((1, 8, 2, 8, "sideways"), "sideways"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.causal_support(*arguments)


@pytest.mark.parametrize(("direction", "column"), [("generative", "noisy_or"), ("preventive", "noisy_and_not")])
def test_published_values(shared, direction, column):
    result = nlj.support(shared / "data/human/perales_shanks_2007.csv", direction=direction)
    assert len(result) == 114
    assert (result.support - result[f"support_{column}"]).abs().max() < 0.03
