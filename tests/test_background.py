import json
from pathlib import Path

import background_reference as reference
import numpy as np
import pandas as pd
import pytest
from scipy.special import betaln

import nlj
from nlj import Background

COLOURS = {"colour": ["green", "green", "yellow", "yellow", "green"]}


def assert_agrees(found, expected, effects):
    unseen = [state not in (0, 1) for state in effects]
    assert found.method == "exact"
    np.testing.assert_allclose(found.probability[unseen], expected.pop("probability")[unseen], atol=1e-12)
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(found, name), value, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_every_belief_agrees_with_listing_all_partitions(seed):
    rng = np.random.default_rng(seed)
    size, cause = 5 if seed else 1, [1, "?"][seed % 2]
    effects = [[0, 1, 1, 0, "?", None][i] for i in rng.integers(0, 6, size)]
    features = {name: rng.integers(0, 3, size).tolist() for name in "ab"[: seed % 3]}
    alpha, concentration, printed, generative = rng.uniform(0.3, 3), rng.uniform(0.2, 2), seed == 4, seed in (1, 4)
    model = Background(
        base_rate="beta(2,3)",
        preventer_rate="beta(0.5,2)",
        cause_strength="beta(3,2)",
        generative_rate=0.3,
        cause_rate=0.4,
        alpha=alpha,
        concentration=concentration,
        generative=generative,
        as_printed=printed,
    )
    weighted = [(z, reference.partition_weight(z, features, alpha, concentration)) for z in reference.partitions(size)]
    expected = reference.beliefs(
        cause,
        effects,
        weighted,
        0.4,
        (3, 2),
        rho=(0.5, 2),
        generative_rate=0.3 * generative,
        cause_rate=0.4,
        as_printed=printed,
    )
    assert_agrees(model.infer(cause, effects, features, together=True), expected, effects)


@pytest.mark.parametrize("partition", [(0, 0, 0, 0, 0), (0, 1, 0, 2, 1)])
def test_one_shared_preventer_and_known_categories(partition):
    effects, shared = [1, 0, "?", None, 0], not any(partition)
    model = Background(shared=shared, generative=True, preventer_strength=1)
    found = model.infer("?", effects, categories=None if shared else list(partition), together=True)
    assert_agrees(found, reference.beliefs("?", effects, [(partition, 1)], w_pn=1, generative_rate=0.5), effects)


def test_equation_3_as_printed():
    found = Background(as_printed=True).predict(1, [1, 1, 0, 0, "?"], COLOURS)
    assert found.probability[0] == pytest.approx(0.5694, abs=5e-5)


def test_many_effects_against_the_closed_form_of_one_category():
    """As α → 0 all effects share a preventer; with a perfect one and no base rate, one present effect rules it out."""
    effects = [1] * 70 + [0] * 49 + ["?"]
    model = Background(alpha=1e-6, preventer_rate=1e-9, base_rate=0, preventer_strength=1)
    found = model.predict(1, effects, {"colour": np.arange(120) % 2}, method="exact")
    assert found.probability[0] == pytest.approx(np.exp(betaln(76, 50) - betaln(75, 50)), abs=1e-6)


def test_no_preventer_is_the_plain_bayes_net():
    model = Background(base_rate=0.2, cause_strength=0.75, preventer_rate=0)
    found = model.infer([1, "?"], [["?", 0], [1, 1]])
    assert found.probability[0, 0] == pytest.approx(0.8)
    assert found.cause[1] == pytest.approx(0.64 / 0.68)


def test_batches_of_panels_and_settings_equal_single_calls(compiles):
    panels, causes = [[1, 1, 0, 0, "?"], ["?", 0, 1, None, "?"], [0, 0, 0, 1, "?"]], [1, "?", 0]
    found = Background.grid(alpha=[0.5, 4], cause_strength=["beta(2,2)", 0.9]).predict(causes, panels, COLOURS)
    assert len(found) == 16
    for (alpha, strength, panel), rows in found.groupby(["alpha", "cause_strength", "panel"], sort=False):
        alone = Background(alpha=alpha, cause_strength=strength).predict(causes[panel], panels[panel], COLOURS)
        assert rows.probability.tolist() == pytest.approx(alone.probability.tolist(), abs=1e-13)
    compiles.clear()
    Background(alpha=7, cause_strength="beta(3,1)").predict(0, [0, "?", 1, 1, 1], {"size": [1, 2, 2, 1, 1]})
    assert not compiles


def test_a_declared_level_counts():
    effects, values = [1, 1, 0, 0, "?"], COLOURS["colour"]
    weighted = [(z, reference.partition_weight(z, {"colour": [*values, "red"]})) for z in reference.partitions(5)]
    expected = reference.beliefs(1, effects, weighted)["probability"][4]
    for declared in (3, ["Red", "green", "yellow"]):
        assert Background(levels={"colour": declared}).predict(1, effects, COLOURS).probability[0] == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"alpha": -1}, (), "alpha must be a number from"),
        ({"preventer_rate": 1.5}, (), "preventer_rate must be a number from 0 to 1, not 1.5"),
        ({"base_rate": "beta(0,1)"}, (), "base_rate"),
        ({"alpha": [1, 2], "concentration": [1]}, (), "one length"),
        ({"base_rate": 0}, (0, {"e1": 1, "e2": "?"}), r"impossible \(cause 0; effects present: e1\)"),
        ({"cause_strength": 1, "preventer_strength": 1, "base_rate": 0, "shared": True}, (1, [0, 1]), "impossible"),
        ({"levels": {"color": 3}}, (1, [1] * 5, COLOURS), "unknown feature 'color': did you mean 'colour'"),
        ({"levels": {"colour": ["green"]}}, (1, [1] * 5, COLOURS), "'yellow', which is not among"),
        ({"shared": True}, (1, [1] * 5, COLOURS), "choose one"),
        ({}, (1, [1, 2]), "not 2"),
        ({}, (1, [1, 0], COLOURS), "5 values for 2 effects"),
        ({}, (1, [1] * 5000), "limits are"),
        ({"as_printed": True}, (1, [1] * 11), "10 effects"),
    ],
)
def test_refusals(options, arguments, message):
    with pytest.raises(nlj.InputError, match=message):
        Background(**options).predict(*arguments)


def test_exact_is_refused_with_its_cost_when_forced():
    with pytest.raises(nlj.TooLargeError, match=r"40 kinds of effect make about 10\^12 sets"):
        Background().predict(1, [1] * 40, {"id": range(40)}, method="exact")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,1,1,red\n1,b,1,2,red", "'state', row 3: '2' is not 0, 1"),
        ("1,a,1,1,red\n1,a,1,0,red", "row 3: 'a' has a second row"),
        ("1,a,1,1,red\n2,a,1,0,blue", "'colour', row 3: 'blue' differs"),
        ("1,a,1,1,red\n1,b,0,0,blue", "'cause', row 3: '0' differs"),
        ("1,a,1,1,red\n1,b,1,0,", "'colour', row 3: the value is missing"),
    ],
)
def test_bad_tables(tmp_path, rows, message):
    (tmp_path / "trials.csv").write_text(f"trial,effect,cause,state,colour\n{rows}\n")
    with pytest.raises(nlj.InputError, match=message):
        Background().learn(tmp_path / "trials.csv", features="colour")


def test_command_line(run):
    panel = pd.DataFrame({"Effect": list("abcde"), "State": ["Yes", "yes", "no", "NO", " ?"], **COLOURS})
    pd.concat([panel.assign(lab=1, cause=1), panel.assign(lab=2, cause=0)]).to_csv("labs.csv", sep=";", index=False)
    status, out, _ = run("background", "labs.csv", "--features", "colour", "--by", "lab", "--json")
    assert (status, [row["probability"] for row in json.loads(out)]) == (0, pytest.approx([0.5916694484988, 0.25]))
    panel.to_csv("panel.csv", index=False)
    status, out, _ = run("background", "panel.csv", "--cause", "1", "--show", "together", "--json", "--plot", "z.png")
    assert (status, len(json.loads(out)), Path("z.png").exists()) == (0, 25, True)
    assert "did you mean 'colour'" in run("background", "panel.csv", "--cause", "1", "--features", "color")[2]
    assert "--cause" in run("background", "panel.csv")[2]


@pytest.mark.parametrize("known", [{"features": {"f": [0, 1, 0, 2, 0]}}, {"categories": [0, 1, 0, 2, 0]}])
def test_a_small_panel_compiles_nothing_and_agrees_with_the_compiled_kernel(known, compiles, request):
    model = nlj.Background(generative=True, alpha=[0.5, 2])

    def beliefs():
        found = model.infer(["?", 1], [[1, 0, None, 1, "?"], [0, 0, None, 1, "?"]], **known)
        together = model.infer("?", [1, 0, None, 1, "?"], together=True, **known).together
        return np.concatenate([np.ravel(x) for x in (found.probability, found.prevented, found.cause, together)])

    in_numpy = beliefs()
    assert not compiles
    request.getfixturevalue("compiled")
    assert beliefs() == pytest.approx(in_numpy, abs=1e-12)
    assert compiles
