import json
import operator

import numpy as np
import pandas as pd
import pytest

import nlj
from nlj.model.conditions import Threshold, intervals
from nlj.util.errors import InputError

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "age": np.where(rng.random(300) < 0.15, np.nan, rng.integers(-4, 9, 300) / 2),
        "A": np.where(rng.random(300) < 0.2, np.nan, rng.integers(0, 2, 300)),
        "site": rng.choice(["a", "b", "c", None], 300),
        "savings": rng.choice(["<100", ">=100", "none known"], 300),
        "y": rng.integers(0, 2, 300),
    }
)
TERMS = {
    "age[>1.5]": DATA.age > 1.5,
    "age[<=1.5]": DATA.age <= 1.5,
    "age[>=-1]": DATA.age >= -1,
    "age[<0]": DATA.age < 0,
    "age[>0]:age[<=3]": (DATA.age > 0) & (DATA.age <= 3),
    "age[!>1]": ~(DATA.age > 1),
    "age[NA]": DATA.age.isna(),
    "age[!NA]": DATA.age.notna(),
    "A:A[!NA]": DATA.A == 1,
    "A[0]:A[!NA]": DATA.A == 0,
    "site[NA]": DATA.site.isna(),
    "site[!a]:site[!NA]": DATA.site.isin(["b", "c"]),
    "savings[`<100`]": DATA.savings == "<100",
}


@pytest.mark.parametrize("term", TERMS)
def test_a_condition_is_the_column_that_pandas_makes(term, tmp_path):
    on = TERMS[term]
    expected = nlj.fit("y ~ 1 +- x", DATA.assign(x=on))
    DATA.to_csv(tmp_path / "data.csv", index=False, sep=";", decimal=",", na_rep="NA")
    for source in (DATA, tmp_path / "data.csv", DATA.convert_dtypes()):
        fitted = nlj.fit(f"y ~ 1 +- {term}", source)
        assert fitted.weights.to_dict() == pytest.approx(dict(zip(["1", term], expected.weights, strict=True)))
    nlj.save(fitted.circuit, tmp_path / "model.json")
    for circuit in (nlj.load(tmp_path / "model.json"), nlj.circuit(str(fitted.circuit))):
        assert circuit.terms == ["1", term]
        assert nlj.predict(circuit, DATA).probability.tolist() == pytest.approx(expected.predict({"x": on}), abs=1e-5)


def test_a_gap_is_neither_present_nor_absent():
    circuit = nlj.circuit("A{0.1} + A[0]{0.2} + A[NA]{0.3}")
    assert nlj.predict(circuit, {"A": ["yes", "no", None]}).probability.tolist() == pytest.approx([0.1, 0.2, 0.3])
    means = DATA.groupby("A", dropna=False).y.mean().tolist()
    assert nlj.fit("y ~ A[0] + A + A[NA]", DATA).weights.tolist() == pytest.approx(means)
    assert sorted(nlj.fit("y ~ C(A)", DATA, missing="level").weights) == pytest.approx(sorted(means))


def test_which_gaps_stay(caplog):
    complete = DATA.dropna(subset="age")
    assert nlj.evidence("y ~ 1 + age[>1]", DATA) == nlj.evidence("y ~ 1 + age[>1]", DATA.fillna({"age": 0}))
    assert "Gaps meet no threshold" in caplog.text
    assert nlj.evidence("y ~ 1 + age[>1]", DATA, missing="drop") == nlj.evidence("y ~ 1 + age[>1]", complete)
    assert nlj.evidence("y ~ 1 + age[NA]", DATA, missing="drop") == nlj.evidence("y ~ 1 + age[NA]", DATA)
    with pytest.raises(InputError, match="is missing"):
        nlj.fit("y ~ 1 + site[a]", DATA)


def test_the_effect_can_be_a_condition():
    assert nlj.fit("age[>1] ~ 1", DATA, missing="drop").weights["1"] == pytest.approx((DATA.age.dropna() > 1).mean())
    assert nlj.fit("age[NA] ~ 1", DATA).weights["1"] == pytest.approx(DATA.age.isna().mean())
    with pytest.raises(InputError, match="is missing"):
        nlj.fit("age[>1] ~ 1", DATA)


def test_a_level_that_looks_like_a_threshold_is_a_level():
    assert nlj.evidence("y ~ 1 + savings[<100]", DATA) == nlj.evidence("y ~ 1 + savings[`<100`]", DATA)
    found = nlj.predict(nlj.circuit("savings[<100]", [1.0]), DATA).probability
    assert found.tolist() == (DATA.savings == "<100").tolist()


def test_spellings_of_one_threshold_are_one_term():
    circuit = nlj.circuit("x[ > 5e1 ] + x[>50.0] + x[≤-0]", {"x[>50.00]": 0.5, "x[<=0]": 0.25})
    assert str(circuit) == "x[>50]{0.5} + x[<=0]{0.25}"


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 1 + savings[>5]", "is not a number"),
        ("y ~ 1 + age>5", "goes in brackets"),
        ("y ~ 1 + age[>5,5] + age[NA]", "is no threshold"),
        ("y ~ 1 + age + age[NA]", r"for a threshold, write age\[>"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(InputError, match=message):
        nlj.fit(formula, DATA)


def test_a_damaged_condition_is_refused(tmp_path):
    nlj.save(nlj.circuit("x[>1]", [0.5]), path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"causes": [{"column": "x", "condition": ">one"}]}))
    with pytest.raises(InputError, match="not a variable"):
        nlj.load(path)


def test_ranges_hold_every_pattern_of_thresholds_once():
    compare = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
    for _ in range(30):
        cuts = list(zip(rng.choice(list(compare), 4), rng.integers(0, 4, 4), strict=True))
        inside = [state.inside for state in intervals(Threshold.of(*cut) for cut in cuts)]
        found, every = ([tuple(compare[c](x, v) for c, v in cuts) for x in xs] for xs in (inside, np.arange(-2, 9) / 2))
        assert found == list(dict.fromkeys(every))


def test_the_dot_skips_interventions():
    data = {"A": [0, 1, 1], "do_A": [None, 1, None], "do_it": [1, 0, 1], "y": [0, 1, 1]}
    assert nlj.fit("y ~ 1 + .", data).weights.index.tolist() == ["1", "A", "do_it"]


def test_a_table_and_a_network_have_a_state_for_each_range(run):
    circuit = nlj.circuit("y ~ 1 + age[>30] + age[>50]:A - age[NA] + A[NA] - A[0]", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    nlj.save(circuit, "m.json")
    rows = pd.DataFrame(json.loads(run("table", "m.json", "--json")[1]))
    ages = {"<=30": 30, "(30,50]": 50, ">50": 51, "NA": np.nan}
    raw = pd.DataFrame({"age": rows.age.map(ages), "A": pd.to_numeric(rows.A, errors="coerce")})
    assert len(raw.drop_duplicates()) == len(raw) == 12
    assert rows.probability.tolist() == pytest.approx(nlj.predict(circuit, raw).probability.tolist())
    assert run("export", "m.json", "--out", "m.bif", "--prior", ".=0.5")[0] == 0


def test_a_gap_and_the_word_na_are_two_causes():
    data = {"region": ["NA", "", "EU"], "k": [9, 5, 1], "n": 10}
    fitted = nlj.fit("k/n ~ 1 + region[`NA`] + region[NA]", data)
    assert fitted.predict(data) == pytest.approx([0.9, 0.5, 0.1])
