"""What users stored opens whole: a file of every released format, and what is saved today."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nlj

STORED = Path(__file__).parent / "stored"


def test_circuit_version_2():
    model = nlj.load(STORED / "circuit_2.json")
    assert (model.terms, model.open_terms) == (["1", "site[b]", "age[>50]", "A", "B"], ["A", "B"])
    rows = {"site": ["a", "b", "c", "a"], "age": [20, 60, None, 20], "A": [0, 1, 0, 1], "B": [0, 1, 0, 0]}
    found = nlj.predict(model, rows).probability
    assert found.tolist() == pytest.approx([0.25722718, 0.79465397, 0.25722718, np.nan], nan_ok=True)
    assert len(nlj.network(model).graph.weight_names) == 5  # all are free


def test_network_version_1():
    net = nlj.load(STORED / "network_1.json")
    assert str(net).splitlines()[1:] == [
        "lawn ~ 1{0.1} + rain{0.9}",
        "street ~ 1{0.1} + rain{0.9}",
        "slip[bad] ~ lawn{0.5} - age[<50]{0.4}",
    ]
    assert net.query({"age": 20}, ask="slip").item() == pytest.approx((0.7 * 0.1 + 0.3 * 0.91) * 0.5 * 0.6)
    assert net.weight_names == net.terms


def test_network_version_1_did_not_list_the_nodes_that_it_skipped():
    net = nlj.load(STORED / "network_1_of_tables.json")
    assert net.query({"wind": "gale"}, ask="damage").item() == pytest.approx(0.6)
    with pytest.raises(nlj.InputError, match="table of wind"):
        net.query({"wind": "gale"}, ask="rain")


def test_ensemble_version_1():
    found = nlj.predict(nlj.load(STORED / "ensemble_1.json"), {"age": [30, 70, None], "smokes": [1, 1, 0]})
    assert found.probability.tolist() == pytest.approx([0.13074419, 0.65637429, 0.13074419])


def test_sweep_of_cases_version_1(tmp_path):
    stored = nlj.Sweep(STORED / "sweep_1_of_cases")
    assert stored.estimates().bias.tolist() == pytest.approx([0.015909, -0.007850], abs=1e-6)
    again = nlj.compare(stored.models, stored.data([0, 1, 2]), by="data_set", missing="keep")
    assert again.log_evidence.tolist() == pytest.approx(stored.rows().log_evidence.tolist())

    spec = {key: value for key, value in stored.spec.items() if value} | {
        "analysis": {"compare": stored.models, "fit": "y ~ 1 + A"}
    }
    today = nlj.sweep(spec, tmp_path / "new").rows()
    assert today.weight_A.tolist() == pytest.approx(stored.rows()["weight_y ~ A"].tolist(), nan_ok=True)

    # A folder whose shards had two sets of columns could not be read.
    unfinished = shutil.copytree(STORED / "sweep_1_of_cases", tmp_path / "old")
    manifest = json.loads((unfinished / "_sweep.json").read_text())
    manifest["spec"]["replicates"] = manifest["data_sets"] = 6
    (unfinished / "_sweep.json").write_text(json.dumps(manifest | {"shard_sizes": [3]}))
    with pytest.raises(nlj.InputError, match="cannot be resumed"):
        nlj.sweep(spec | {"replicates": 6}, unfinished)


def test_a_saved_model_keeps_which_weights_are_free_fixed_and_shared(tmp_path):
    net = nlj.network("A ~ 1; B, C ~ 1{0.1} + A{w}; D[!low]  ~ 1 + C:B{v} + A{v}; k/n ~ A")
    for model in (net, net.with_weights([0.3, 0.8, 0.2, 0.5, 0.6])):
        nlj.save(model, tmp_path / "net.json")
        again = nlj.load(tmp_path / "net.json")
        assert (again.graph, str(again), again.weight_names) == (model.graph, str(model), net.weight_names)

    nlj.save(nlj.circuit("y ~ 1{0.1} + A{w} + B{w}", {"w": 0.5}), tmp_path / "circuit.json")
    data = {"A": [0, 1, 0], "B": [0, 0, 1], "y": [0, 1, 0]}
    pd.testing.assert_frame_equal(
        nlj.fit(tmp_path / "circuit.json", data).summary(), nlj.fit("y ~ 1{0.1} + A{w} + B{w}", data).summary()
    )


def test_circuits_share_a_weight_only_if_they_agree_on_it():
    def joined(*values):
        return nlj.network([nlj.circuit(f"{y} ~ A{{w}} + B{{w}}", [w]) for y, w in zip("yz", values, strict=True)])

    assert (joined(0.2, 0.2).weight_names, joined(0.2, 0.5).weight_names) == (["w"], ["w", "w_2"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"fixed": [7]}, "cannot be fixed"),
        ({"fixed": "0"}, "must be a list"),
        ({"shared": {"w": [0]}}, "cannot be shared"),
        ({"shared": {"a b}": [1]}}, "by its name"),
        ({"weights": [0.1, None]}, "list of float"),
        ({"version": 4}, "upgrade nlj"),
    ],
)
def test_a_damaged_file_is_refused(change, words, tmp_path):
    nlj.save(nlj.circuit("y ~ 1{0.1} + A", [0.5]), path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(nlj.InputError, match=words):
        nlj.load(path)


def test_skipped_nodes_are_saved_or_the_format_is_refused(tmp_path):
    net = nlj.load(STORED / "network_1_of_tables.json")
    nlj.save(net, tmp_path / "net.json")
    assert nlj.load(tmp_path / "net.json").graph.skipped == net.graph.skipped != ()
    for job in (lambda: nlj.save(net, tmp_path / "net.nlj"), lambda: nlj.to_bif(net, tmp_path / "net.bif", {".": 0.5})):
        with pytest.raises(nlj.InputError, match="table of wind"):
            job()
