import contextlib
import json

import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.dataset.descriptions import Description
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.model.syntax import parse

DATA = pd.DataFrame(
    {
        "A": [0, 1, 1, 0],
        "B": ["no", "Yes", "no", "yes"],
        "C": [True, False, True, True],
        "odor": ["n", "foul", "a]b", "n"],
        "dose": [2.0, 0.5, 2.0, 1.0],
        "blood pressure": [1, 1, 0, 0],
        "arm": ["placebo", "drug", "drug", "placebo"],
        "y": [0, 1, 1, 0],
    }
)


def design(terms, drop=()):
    formula = parse(f"y ~ {terms}")
    return read_datasets([Description(formula.text, [formula])], DATA, DataOptions(drop=drop))[0].design()


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("1 + A*B*C", "1, A, B, C, A:B, A:C, B:C, A:B:C"),
        ("odor + A", "odor[n], odor[foul], odor[`a]b`], A"),
        ("C(dose):A", "dose[2]:A, dose[0.5]:A, dose[1]:A"),
        ("dose[2.0]:A[0] - odor[!n]", "dose[2]:A[0], odor[!n]"),
        ("A[!0] + B[no] + C[TRUE]", "A, B[0], C"),
        ("C(B) + C", "B[0], B, C"),
        ("1 + `blood pressure`", "1, `blood pressure`"),
        ("1 + C(arm)", "1, arm[placebo], arm[drug]"),
        ("1 + ARM['Drug']", "1, arm[drug]"),
        ("arm*A", "arm[placebo], arm[drug], A, arm[placebo]:A, arm[drug]:A"),
    ],
)
def test_terms_and_their_printed_form_reads_back(terms, expected):
    structure = design(terms).structure
    assert ", ".join(structure.labels) == expected
    assert design(" + ".join(structure.labels)).structure.features() == structure.features()


def test_features_are_on_in_the_right_rows():
    found = design("odor[!n] + A[0]:B + dose[2] + 1")
    assert found.on[found.cell_of_row].T.astype(int).tolist() == [
        [0, 1, 1, 0],
        [0, 0, 0, 1],
        [1, 0, 1, 0],
        [1, 1, 1, 1],
    ]


def test_dot_is_every_column_not_named_elsewhere(caplog):
    caplog.set_level("INFO", "nlj")
    structure = design("(1 + .) - B", drop=["odor", "dose", "arm"]).structure
    assert structure.labels == [
        "1",
        "A",
        "C",
        "`blood pressure`",
        "B",
    ]
    assert "A, C, `blood pressure`" in caplog.text


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("A + B - 1", "no intercept is implicit"),
        ("-1 + A", "no intercept is implicit"),
        ("0 + A", "no intercept is implicit"),
        ("1 + . - B", "--drop"),
        ("1 + A*B - A:B", "does not remove A:B"),
        ("!" * 5000 + "A", "nest more than"),
        ("- A", "something on its left"),
        ("1 + arm", r"arm\[drug\]"),
        ("1 + dose", r"'dose', row 0: 2.0 is not binary.*C\(dose\)"),
        ("1 + odour", "no column 'odour': did you mean 'odor'"),
        ("odor[fowl]", "no level 'fowl': did you mean 'foul'"),
        ("A[2]", "no level '2'"),
        ("1 + y", "is the effect"),
        ("1 + blood pressure", "backquotes"),
        ("1 + (A - B", r"expected \+, - or \), found the end"),
        ("1 + A +", "character 12"),
        ("odor[n", "never closed"),
        ("__import__('os')", "syntax error"),
        ("(" * 5000 + "A" + ")" * 5000, "nest more than"),
        ("*".join("ABC" * 30), "more than 20,000 terms"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(terms, message):
    with pytest.raises(nlj.InputError, match=message):
        design(terms)


def test_syntax_error_points_at_its_place():
    with pytest.raises(nlj.InputError) as error:
        parse("y ~ 1 + A ^ B")
    *_, formula, pointer = str(error.value).splitlines()
    assert formula[pointer.index("^")] == "^"


def test_models_of_different_effects_are_not_compared():
    with pytest.raises(nlj.InputError, match="different effects"):
        nlj.compare(["y ~ 1", "A ~ 1"], DATA)


def test_random_text_gives_a_design_or_a_clear_error():
    rng = np.random.default_rng(0)
    parts = [*"AABBC1++--*:()[]`!&.~/0 é", "+-", "C(", "odor", "[n]", "[0]", "dose"]
    accepted = 0
    for _ in range(4000):
        with contextlib.suppress(nlj.InputError):
            design("".join(rng.choice(parts, rng.integers(1, 8))))
            accepted += 1
    assert accepted > 100


def test_a_product_before_an_and_prints_and_saves_as_it_computes(tmp_path):
    model = nlj.circuit("y ~ A*B & C", [0.1, 0.2, 0.3, 0.4])
    assert model.formula == "(A + B + A:B) & C"
    nlj.save(model, tmp_path / "model.json")
    content = json.loads((tmp_path / "model.json").read_text())
    one_chain = {"gates": ["or"] * 4 + ["and"], "parents": [-1, 0, 0, 0, 0], "operands": [-1, 0, 1, 2, 3]}
    (tmp_path / "old.json").write_text(json.dumps(content | one_chain | {"version": 1}))
    for again in (nlj.circuit(str(model)), nlj.load(tmp_path / "model.json"), nlj.load(tmp_path / "old.json")):
        assert again.formula == model.formula
        assert again([[1, 1, 1], [1, 1, 0]]) == pytest.approx([(1 - 0.9 * 0.8 * 0.7) * 0.4, 0])
