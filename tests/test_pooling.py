import numpy as np
import pandas as pd
import pytest
from pooled_reference import one_rate, random_groups

import nlj

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"person": np.arange(6).repeat(16), "A": np.tile([0, 1], 48)})
ROWS["y"] = (RNG.random(96) < np.where(ROWS.A, RNG.uniform(0.3, 1, 6).repeat(16), 0.2)).astype(int)
COUNTS = ROWS.groupby(["person", "A"]).y.agg(k="sum", n="size").reset_index()


@pytest.mark.parametrize("seed", range(3))
def test_evidence_and_means_agree_with_nested_rules(seed):
    data = random_groups(np.random.default_rng(seed), most=40)
    log_evidence, means = one_rate(data["k"], data["n"], (60, 24, 101))
    found = nlj.evidence("k/n ~ 1", data, pool="group")
    assert abs(found.log_evidence - log_evidence) < 3 * found.error + 1e-4 < 0.05
    np.testing.assert_allclose(nlj.posterior("k/n ~ 1", data, pool="group").mean["1"], means, atol=1e-3)


def test_every_road_gives_one_pooled_evidence():
    wanted = nlj.evidence("k/n ~ 1 + A", COUNTS, pool="person", vary="A").log_evidence
    assert nlj.evidence("y ~ 1 + A", ROWS, pool="person", vary="A").log_evidence == pytest.approx(wanted)
    of_cause = nlj.evidence("A ~ 1", ROWS).log_evidence
    network, options = "A ~ 1; y ~ 1 + A", {"pool": "person", "vary": "y ~ A"}
    assert nlj.evidence(network, ROWS, **options).log_evidence == pytest.approx(wanted + of_cause)
    twice = pd.concat([ROWS.assign(study=study) for study in "ab"])
    by_study = nlj.evidence("y ~ 1 + A", twice, by="study", pool="person", vary="A").log_evidence
    assert by_study.tolist() == pytest.approx([wanted] * 2)


def test_a_hidden_mediator_that_always_acts_changes_nothing():
    wanted = nlj.evidence("y ~ 1{0.2} + A", ROWS, pool="person").log_evidence
    found = nlj.evidence("h ~ A; y ~ 1{0.2} + h{1}", ROWS, pool="person", hidden="h")
    assert found.log_evidence == pytest.approx(wanted, abs=0.01)


def test_nuts_agrees_with_the_grid():
    on_grid, sampled = (
        nlj.posterior("k/n ~ 1 + A", COUNTS, pool="person", vary="A", method=m) for m in ("auto", "sampled")
    )
    np.testing.assert_allclose(sampled.mean, on_grid.mean, atol=0.02)
    np.testing.assert_allclose(
        sampled.population[["mean", "spread"]], on_grid.population[["mean", "spread"]], atol=0.05
    )


def test_the_figure_has_each_person_alone_and_pooled():
    posterior = nlj.posterior("k/n ~ 1 + A", COUNTS, pool="person", vary="A")
    *_, alone, pooled = nlj.plot(posterior).axes[1].lines
    np.testing.assert_allclose(pooled.get_xdata(), posterior.mean.A)
    np.testing.assert_allclose(alone.get_xdata(), nlj.fit("k/n ~ 1 + A", COUNTS, by="person").weights.A, atol=1e-5)


def test_a_sweep_gives_power_in_people(tmp_path):
    models = ["y ~ 1{0.2}", "y ~ 1{0.2} + A"]
    truth = {"formula": models[1], "weights": {"A": 0.3}, "participants": [2, 40], "spread": 1.5}
    spec = {"replicates": 6, "trials": 10, "truth": truth, "analysis": {"compare": models, "pool": True}}
    sweep = nlj.sweep(spec, tmp_path / "out")
    data = sweep.data(7)
    again = nlj.compare(models, data, pool="participant")
    assert sweep.rows().query("data_set == 7").log_evidence.tolist() == pytest.approx(again.log_evidence.tolist())
    assert data.query("A == 1").groupby("participant").y.mean().std() > 0.2  # 0.16 if they were alike
    assert sweep.fewest_participants(power=1, threshold=10).participants.tolist() == [40]
    assert nlj.plot(sweep).axes[0].get_xlabel() == "participants"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"vary": "B"}, "no free weight"), ({"by": "person"}, "not both"), ({"prior": "logical(1)"}, "Beta priors")],
)
def test_what_cannot_be_pooled_is_refused(options, message):
    with pytest.raises(nlj.InputError, match=message):
        nlj.evidence("y ~ 1 + A", ROWS, pool="person", **options)
