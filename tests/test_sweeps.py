import errno
import json
import os
import shutil
import subprocess
import sys
import time
import tomllib
from importlib import metadata
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet
import pytest
from scipy.stats import binom

import nlj
from nlj.sweeps import cluster
from nlj.sweeps.folder import Folder

SPEC = """
seed = 1
replicates = 3000
trials = [4, 8]

[design]
A = [0, 1]

[truth]
formula = "y ~ 1 + A"
weights = { "1" = 0.25, A = [0.0, 0.8] }

[analysis]
compare = ["y ~ 1", "y ~ 1 + A"]
fit = "y ~ 1 + A"
"""
SHARDS = 6  # enough for a run to be stopped among them
LONG = {
    "replicates": 2**17 * SHARDS,
    "trials": 6,
    "design": {"A": [0, 1]},
    "truth": {"formula": "y ~ 1 + A", "weights": {"1": "uniform", "A": 0.5}},
    "analysis": {"compare": ["y ~ 1 + A"]},
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    (folder / "spec.toml").write_text(SPEC)
    return folder, nlj.sweep(folder / "spec.toml", folder / "out")


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    return nlj.sweep(LONG, tmp_path_factory.mktemp("long")).rows()


def same_rows(folder, expected):
    found = pd.read_parquet(folder)
    assert (found.data_set == expected.data_set).all()
    assert np.abs(found[["true_1", "log_evidence"]] - expected[["true_1", "log_evidence"]]).max().max() < 1e-9


def check_against_compare(result, data_sets, tolerance, **options):
    rows, data = result.rows().query("data_set in @data_sets"), result.data(data_sets)
    formulas = [text.replace("y ~", "y/trials ~") for text in result.spec["analysis"]["compare"]]
    expected = nlj.compare(formulas, data, by="data_set", **options)
    for name in ("log_evidence", "support", "probability"):
        assert rows[name].to_numpy() == pytest.approx(expected[name].to_numpy(), abs=tolerance, nan_ok=True)
    return rows, data


def test_rows_equal_compare_and_fit(small):
    rows, data = check_against_compare(small[1], list(range(0, 12_000, 97)), 1e-11)
    expected, fitted = nlj.fit("y/trials ~ 1 + A", data, by="data_set").summary(), rows[1::2]
    for term, own in expected.groupby("term"):
        found = fitted[[f"weight_{term}", f"lower_{term}", f"upper_{term}", "log_likelihood"]].to_numpy()
        assert found == pytest.approx(
            own[["weight", "lower", "upper", "log_likelihood"]].to_numpy(), abs=1e-9, nan_ok=True
        )


def test_summaries_agree_with_their_exact_expectations(small):
    for row in small[1].power().itertuples():
        absent, present = np.array(list(product(range(row.trials + 1), repeat=2))).T
        chances = binom.pmf(absent, row.trials, 0.25) * binom.pmf(present, row.trials, 0.25 + 0.75 * row.true_A)
        support = nlj.causal_support(present, row.trials, absent, row.trials)
        spread = np.sqrt(chances @ (support - chances @ support) ** 2 / 3000)
        assert row.support == pytest.approx(chances @ support, abs=3.5 * spread)
        assert row.power == pytest.approx(chances @ (support > np.log(3)), abs=3.5 * row.error)


def test_summaries_are_those_of_the_rows(small):
    result = small[1]
    fitted = result.rows().query("model == 'y ~ 1 + A'")
    covered = fitted.true_A.between(fitted.lower_A, fitted.upper_A)
    by_condition = fitted.assign(covered=covered, miss=fitted.weight_A - fitted.true_A, best=fitted.support > 0)
    expected = by_condition.groupby("condition")[["covered", "miss", "best"]].mean().to_numpy()
    found = (
        result.estimates()
        .query("term == 'A'")[["coverage", "bias"]]
        .assign(best=result.recovery().best[1::2].to_numpy())
    )
    assert found.to_numpy() == pytest.approx(expected)
    assert result.fewest_trials(0.8).trials.tolist() == [pd.NA, 8]


@pytest.mark.parametrize(("replicates", "trials", "method"), [(200, 12, "exact"), (3, 20_000, "adaptive")])
def test_studies_polarities_and_large_counts(tmp_path, replicates, trials, method):
    design = [{"study": s, "A": a} for s in "abc" for a in (0, 1)]
    truth = {"formula": "y ~ study + A", "weights": {".": "beta(1,3)", "A": 0.5}}
    analysis = {"compare": ["y ~ study + A", "y ~ study + A +- study[b]:A", "y ~ A", "y ~ 1"]}
    spec = {"replicates": replicates, "trials": trials, "design": design, "truth": truth, "analysis": analysis}
    rows, _ = check_against_compare(nlj.sweep(spec, tmp_path), [0, 1, replicates - 1], 1e-9)
    assert set(rows.method) == {"exact", method}


def test_numbers_of_causes_several_truths_and_the_likelihood(tmp_path):
    truths = [{"formula": "y ~ 1 + .", "weights": {"1": 0.1, ".": [0.3]}}, {"formula": "y ~ 1", "weights": {"1": 0.5}}]
    analysis = {"likelihood": True}
    result = nlj.sweep(
        {"replicates": 3, "trials": 2, "causes": [2, 14], "truth": truths, "analysis": analysis}, tmp_path
    )
    rows = result.rows()
    assert rows.true_x14.notna().tolist() == [False] * 3 + [True] * 3 + [False] * 6
    data = result.data(4)
    p = 1 - 0.9 * 0.7 ** data.filter(like="x").sum(axis=1)
    assert rows.log_likelihood[4] == pytest.approx((data.y * np.log(p) + (2 - data.y) * np.log1p(-p)).sum())
    assert data.y.sum() == pytest.approx(2 * p.sum(), abs=4 * np.sqrt((2 * p * (1 - p)).sum()))
    assert result.scores().log_likelihood[3] == pytest.approx(-(2**15) * np.log(2))


def test_background_predictions(tmp_path):
    models = {"known": {"categories": "colour"}, "none": {"preventer_rate": 0}}
    truth = {"background": {"categories": "colour", "preventer_strength": ["beta(5,1)", 0.2]}}
    spec = {
        "replicates": 3000,
        "design": [{"colour": c} for c in "yygg"],
        "truth": truth,
        "analysis": {"background": models},
    }
    result = nlj.sweep(spec, tmp_path)
    scores, data = result.scores().log_score, result.data(7)
    assert scores[0] > scores[1] + 0.05
    expected = nlj.Background().predict(1, [*data.state[:3], "?"], categories=data.colour).probability[0]
    assert result.rows().predicted[14] == pytest.approx(expected)
    with pytest.raises(nlj.InputError, match="shared in a background cannot be 'no'"):
        nlj.sweep(spec | {"analysis": {"background": {"one": {"shared": "no"}}}}, tmp_path)


def test_batch_size_changes_nothing(small, tmp_path):
    nlj.sweep(small[0] / "spec.toml", tmp_path, batch=701)
    same_rows(tmp_path, small[1].rows())


def in_process(folder, **environment):
    code = f"import nlj; nlj.sweep({LONG}, {str(folder)!r}); import jax; print(jax.local_device_count())"
    return subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def test_killed_then_resumed_on_three_devices(long_rows, tmp_path):
    with in_process(tmp_path) as process:
        while not list(tmp_path.glob("*.parquet")) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    first = min(tmp_path.glob("*.parquet"))
    written = first.stat().st_mtime_ns
    assert len(list(tmp_path.glob("*.parquet"))) < SHARDS
    with in_process(tmp_path, XLA_FLAGS="--xla_force_host_platform_device_count=3", JAX_PLATFORMS="cpu") as process:
        assert process.communicate()[0].strip() == "3"
    assert first.stat().st_mtime_ns == written
    assert not list(tmp_path.glob(".nlj-*"))
    same_rows(tmp_path, long_rows)


def test_full_disk_then_resumed(long_rows, tmp_path, monkeypatch):
    write = pyarrow.parquet.write_table

    def until_full(table, path, **options):
        if len(list(tmp_path.glob("*.parquet"))) >= 3:
            path.write_bytes(b"PAR1")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(table, path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(pyarrow.parquet, "write_table", until_full)
        with pytest.raises(nlj.InputError, match="No space"):
            nlj.sweep(LONG, tmp_path)
    assert 0 < len(pd.read_parquet(tmp_path)) < len(long_rows)
    min(tmp_path.glob("*.parquet")).write_bytes(b"")  # as after a loss of power
    nlj.sweep(LONG, tmp_path)
    same_rows(tmp_path, long_rows)


def test_dask_workers_of_which_one_is_killed(long_rows, tmp_path, monkeypatch):
    clusters, hosts, gpus, start, write = [], set(), [], cluster.local_cluster, Folder.write

    def write_and_kill(folder, shard, table):
        if not hosts:
            own = [psutil.Process(), *psutil.Process().children(recursive=True)]
            hosts.update(c.laddr.ip for p in own for c in p.net_connections() if c.status == psutil.CONN_LISTEN)
            with clusters[0].get_client() as client:
                gpus.extend(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values())
            psutil.Process(clusters[0].workers[0].pid).kill()
        write(folder, shard, table)

    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(cluster, "local_cluster", lambda n: clusters.append(start(n)) or clusters[0])
    monkeypatch.setattr(Folder, "write", write_and_kill)
    environment = dict(os.environ)
    nlj.sweep(LONG, tmp_path, workers=2)
    assert dict(os.environ) == environment
    assert (hosts, sorted(gpus)) == ({"127.0.0.1"}, ["3", "5"])
    same_rows(tmp_path, long_rows)


def test_dask_workers_on_one_gpu_divide_its_memory(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.8")
    found = cluster.worker_environments(3, ["0", "1"])
    shares = [(own["CUDA_VISIBLE_DEVICES"], own["XLA_PYTHON_CLIENT_MEM_FRACTION"]) for own in found]
    assert shares == [("0", "0.4"), ("1", "0.8"), ("0", "0.4")]


@pytest.fixture
def own_cluster():
    """One worker, in this process."""
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **options) as own:
        yield own


def test_joining_a_scheduler(small, own_cluster, tmp_path):
    nlj.sweep(small[0] / "spec.toml", tmp_path, scheduler=own_cluster.scheduler_address)
    same_rows(tmp_path, small[1].rows())
    (recorded,) = Folder(tmp_path).manifest()["software"]
    assert (recorded["jax"], recorded["nlj"]) == (jax.__version__, metadata.version("nlj"))


@pytest.mark.parametrize(("late", "has", "message"), [(False, None, "has no nlj"), (True, "0.0.1", "has nlj 0.0.1")])
def test_dask_worker_with_other_software_is_refused(small, own_cluster, tmp_path, monkeypatch, late, has, message):
    from distributed import Client

    def installed(package, real=metadata.version):
        return real(package) if package != "nlj" else has or real("no-such-package")

    if late:  # the first look at the cluster does not find it
        looks = [{}]
        monkeypatch.setattr(Client, "nthreads", lambda self, real=Client.nthreads: looks.pop() if looks else real(self))
    monkeypatch.setattr(cluster, "metadata", SimpleNamespace(version=installed))
    with pytest.raises(nlj.InputError, match=f"worker at tcp://127.0.0.1:.* {message}"):
        nlj.sweep(small[0] / "spec.toml", tmp_path, scheduler=own_cluster.scheduler_address)
    assert not list(tmp_path.glob("*.parquet"))


def test_dask_scheduler_is_lost_and_the_sweep_resumes(long_rows, own_cluster, tmp_path, monkeypatch, caplog):
    on_workers = cluster.on_workers

    def until_lost(*arguments):
        results = on_workers(*arguments)
        yield next(results)
        own_cluster.close()
        yield from results

    monkeypatch.setattr(cluster, "on_workers", until_lost)
    with pytest.raises(nlj.InputError, match=r"lost the scheduler.*to resume"):
        nlj.sweep(LONG, tmp_path, scheduler=own_cluster.scheduler_address)
    assert 0 < len(list(tmp_path.glob("*.parquet"))) < SHARDS
    monkeypatch.setattr(cluster, "own_versions", lambda: {"jax": "99"})
    nlj.sweep(LONG, tmp_path)
    same_rows(tmp_path, long_rows)
    assert "The rest will come from jax 99" in caplog.text
    assert [software["jax"] for software in Folder(tmp_path).manifest()["software"]] == [jax.__version__, "99"]


def test_other_results_and_files_are_left_alone(small, tmp_path):
    before = {path: path.read_bytes() for path in (small[0] / "out").iterdir()}
    with pytest.raises(nlj.InputError, match="spec with other seed"):
        nlj.sweep(LONG, small[0] / "out")
    assert before == {path: path.read_bytes() for path in (small[0] / "out").iterdir()}
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(nlj.InputError, match=r"other files, such as 'notes\.txt'"):
        nlj.sweep(LONG, tmp_path)
    assert os.listdir(tmp_path) == ["notes.txt"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replicates", "replicate", "did you mean 'replicates'"),
        ("compare", "compaer", "did you mean 'compare'"),
        ("weights", "weight", "did you mean 'weights'"),
        ("A = [0.0, 0.8]", "B = 0.5", "weight for 'B'"),
        ("0.8]", "80]", "from 0 to 1"),
        ("[4, 8]", "[4, 8.5]", "whole number"),
        ("[4, 8]", "[]", "empty list"),
        ("3000", "nan", "finite"),
        ("A = [0, 1]", "A = [1, 2]", "not binary"),
        ('fit = "y', 'fit = "z', "no column 'z'"),
        ("seed = 1", "seed = ", "line 2"),
        ("seed = 1", "causes = 40", "from 1 to 26"),
    ],
)
def test_bad_specs_write_nothing(run, old, new, message):
    Path("spec.toml").write_text(SPEC.replace(old, new))
    status, _, err = run("sweep", "spec.toml", "--out", "out")
    assert (status, Path("out").exists()) == (2, False)
    assert message in err


@pytest.mark.parametrize("view", ["power", "trials", "recovery", "estimates"])
def test_command(run, small, view):
    expected = getattr(small[1], "fewest_trials" if view == "trials" else view)()
    status, out, _ = run(
        "sweep", small[0] / "spec.toml", "--out", small[0] / "out", "--show", view, "--json", "--plot", "x.svg"
    )
    assert status == 0
    assert json.loads(out) == [pytest.approx(row) for row in json.loads(expected.to_json(orient="records"))]
    assert "<svg" in Path("x.svg").read_text()


def test_format_version_1_opens_and_resumes(tmp_path):
    stored = Path(__file__).parent / "stored/sweep_1"
    old = nlj.Sweep(stored)
    assert old.power().replicates.tolist() == [3] * 4
    shutil.copytree(stored, tmp_path / "out")
    max((tmp_path / "out").glob("*.parquet")).unlink()
    nlj.sweep(tomllib.loads(SPEC) | {"replicates": 3}, tmp_path / "out")
    same_rows(tmp_path / "out", old.rows())


def test_info_and_device(run):
    status, out, _ = run("info", "--json")
    assert (status, json.loads(out)[0]["name"]) == (0, "python")
    status, _, err = run("info", "--device", "tpu")
    assert (status, "cpu or gpu" in err) == (2, True)


def test_gpu_benchmark_in_its_short_form():
    script = Path(__file__).resolve().parents[1] / "benchmarks/gpu.py"
    done = subprocess.run([sys.executable, script, "--short"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(job in done.stdout for job in ("table", "evidence", "fits", "importance", "smc", "sampler", "sweep"))


@pytest.mark.parametrize("other", ["beta(3,1)", "beta(2,5)"])
def test_weights_follow_their_priors(tmp_path, other):
    truth = {"formula": "y ~ 1 + .", "weights": {"1": "beta(1,4)", "x1": other, "x2": "logical(0.5)"}}
    spec = {"replicates": 20_000, "trials": 1, "causes": 2, "truth": truth, "analysis": {"likelihood": True}}
    rows = nlj.sweep(spec, tmp_path).rows()
    found = rows.true_1.mean(), rows.true_x1.mean(), (rows.true_x2 == 0).mean(), (rows.true_x2 == 1).mean()
    assert found == pytest.approx((0.2, 0.75 if other == "beta(3,1)" else 2 / 7, 0.25, 0.25), abs=0.01)
