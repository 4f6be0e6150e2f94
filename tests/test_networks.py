import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pyagrum
import pytest
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader

import nlj
from nlj import circuit

WORDS = ("absent", "present")


def by_pgmpy(model):
    return lambda name, **seen: (
        VariableElimination(model).query([name], seen, show_progress=False).get_value(**{name: "present"})
    )


def by_pyagrum(net):
    return lambda name, **seen: pyagrum.getPosterior(net, evs=seen, target=name)[{name: "present"}]


@pytest.fixture(params=product(["pgmpy", "pyagrum", "bif-pgmpy", "bif-pyagrum"], ["table", "chain"]), ids="-".join)
def exported(request, tmp_path):
    """From circuits to a function that answers P(name is present | seen) in another library."""
    tool, form = request.param

    def export(circuits, priors=None):
        if tool == "pgmpy":
            return by_pgmpy(nlj.to_pgmpy(circuits, priors, form=form))
        if tool == "pyagrum":
            return by_pyagrum(nlj.to_pyagrum(circuits, priors, form=form))
        nlj.to_bif(circuits, path := str(tmp_path / "net.bif"), priors, form=form)
        return by_pgmpy(BIFReader(path).get_model()) if tool == "bif-pgmpy" else by_pyagrum(pyagrum.loadBN(path))

    return export


def test_exports_answer_queries(exported):
    ask = exported(circuit("y ~ 1 + A + B", [0.1, 0.8, 0.6]))
    assert [ask("y", A=a, B=b) for b, a in product(WORDS, repeat=2)] == pytest.approx(
        [0.1, 0.82, 0.64, 0.928], abs=1e-6
    )
    diamond = [circuit("S ~ 1 + D1 + D2", [0.1, 0.8, 0.6]), circuit("D1 ~ R", [0.5]), circuit("D2 ~ R", [0.4])]
    assert exported(diamond, {"R": 0.3})("S") == pytest.approx(0.24688, abs=1e-6)
    findings = [circuit("R1 ~ 1 + A + B", [0.01, 0.8, 0.6]), circuit("R2 ~ 1 + A + B", [0.01, 0.5, 0.9])]
    ask = exported(findings, {"A": 0.1, "B": 0.2})
    assert [ask(name, R1="present", R2="present") for name in "AB"] == pytest.approx([0.337348, 0.780491], abs=1e-6)
    logic = circuit("y ~ (A - B:C[0]) + !A & C + (1 & 1) - B", [0.9, 0.5, 0.7, 1e-7, 0.2])
    ask = exported(logic)
    found = [ask("y", A=a, B=b, C=c) for a, b, c in product(WORDS, repeat=3)]
    assert found == pytest.approx(nlj.table(logic).ravel(), abs=1e-6)


def test_forty_causes_need_no_big_table():
    names = [f"x{i}" for i in range(40)]
    wide, seen = circuit("y ~ 1 + .", [0.01] + [0.1] * 40, names), {n: WORDS[i < 3] for i, n in enumerate(names)}
    assert by_pgmpy(nlj.to_pgmpy(wide))("y", **seen) == pytest.approx(0.27829)
    assert by_pyagrum(nlj.to_pyagrum(wide))("y", **seen) == pytest.approx(0.27829)


@pytest.mark.parametrize("causes", [2, 40])
def test_pyagrums_noisy_or_includes_its_leak(causes):
    net = pyagrum.BayesNet()
    net.addNoisyOR(pyagrum.LabelizedVariable("y", "", 2), 0.1)
    for i in range(causes):
        net.cpt(net.add(pyagrum.LabelizedVariable(f"x{i}", "", 2))).fillWith([0.5, 0.5])
        net.addWeightedArc(f"x{i}", "y", 0.6 if i else 0.8)
    found = nlj.from_network(net)["y"]
    x = np.pad([[0, 0], [1, 0], [0, 1], [1, 1]], ((0, 0), (0, causes - 2)))
    assert found(x) == pytest.approx([0.1, 0.8, 0.6, 0.911111], abs=1e-6)
    assert found.weights[:3] == pytest.approx([0.1, 7 / 9, 5 / 9])


@pytest.mark.parametrize("name", ["asia", "cancer", "earthquake", "win95pts", "andes"])
def test_public_networks_round_trip(shared, name):
    original = BIFReader(str(shared / f"data/networks/{name}.bif")).get_model()
    circuits = nlj.from_network(original)
    back = nlj.to_pgmpy(nlj.from_network(nlj.to_pyagrum(circuits)))
    for cpd in original.cpds:
        again = back.get_cpds(cpd.variable)
        for state in product(*(cpd.state_names[variable] for variable in cpd.variables)):
            row = dict(zip(cpd.variables, state, strict=True))
            assert again.get_value(**row) == pytest.approx(cpd.get_value(**row), abs=1e-12)
    if name == "andes":
        terms = [c.terms for c in circuits.values() if len(c.causes) > 1]
        assert len(terms) == 124
        assert all(len(set(names) - {"1"}) == 1 for names in terms)
        assert sum("1" not in names for names in terms) == 12


def test_rows_in_any_order_through_the_command_line(shared, run):
    text = (shared / "data/networks/cancer.bif").read_text()
    rows = re.findall(r"  \(\w+, \w+\).*\n", text)
    Path("net.BIF").write_bytes(
        text.replace("".join(rows), "".join(rows[::-1])).replace("\n", " \r\n").strip().encode()
    )
    status, out, _ = run("represent", "net.BIF", "--save", "nodes", "--json")
    assert (status, len(json.loads(out))) == (0, 5)
    found = nlj.predict(nlj.load("nodes/Cancer.json"), {"Pollution": ["high", "low"], "Smoker": [False, True]})
    assert found.probability.tolist() == pytest.approx([0.02, 0.03])
    assert run("export", *Path("nodes").iterdir(), "--out", "again.bif")[0] == 0
    cancer = BIFReader("again.bif").get_model().get_cpds("Cancer")
    assert cancer.get_value(Cancer="True", Pollution="high", Smoker="False") == pytest.approx(0.02, abs=1e-15)
    for damaged, message in (
        (text.replace(rows[0], ""), "Pollution = low, Smoker = True"),
        ("a,b\n1,2", "no variable"),
    ):
        Path("bad.bif").write_text(damaged)
        assert message in run("represent", "bad.bif")[2]


@pytest.mark.parametrize(
    ("circuits", "message"),
    [
        ([circuit("A ~ B", [0.5]), circuit("B ~ A", [0.5])], "cycle"),
        ([circuit("A", [0.5]), circuit("B", [0.5])], "two circuits"),
        (circuit("y ~ `a; }`", [0.5]), "cannot hold"),
        (circuit("y ~ a + A", [0.5, 0.5]), "as one name"),
    ],
)
def test_refusals(circuits, message, tmp_path):
    with pytest.raises(nlj.InputError, match=message):
        nlj.to_bif(circuits, tmp_path / "net.bif")
    assert not list(tmp_path.iterdir())
