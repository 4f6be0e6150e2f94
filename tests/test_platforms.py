"""What depends on the machine: its memory, its shell, its permissions and its environment."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from nlj.util import devices, errors
from nlj.util.output_files import replacing

GIB = 2**30


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": GIB}),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": GIB, "x/memory.max": 1}),
        ("5:cpu:/a\n4:memory:/docker/out_of_sight\n0::/", {"memory/memory.limit_in_bytes": GIB}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": GIB, "memory/memory.limit_in_bytes": 2**63}),
    ],
    ids=["container", "job", "old container", "old job"],
)
def test_a_control_groups_memory_limit(membership, files, tmp_path):
    assert devices.cgroup_limits(tmp_path) == []
    for name, content in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert min(devices.cgroup_limits(tmp_path)) == GIB


def test_memory_is_finite_on_windows(monkeypatch):
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="win32"))
    assert 0 < devices.host_memory() <= psutil.virtual_memory().total


@pytest.mark.parametrize(("folder", "quote"), [("my%20work", '"'), ("my%20%24HOME", "'")])
def test_install_hints_suit_every_shell_that_they_can(monkeypatch, folder, quote):
    origin = f'{{"url": "file:///{folder}", "dir_info": {{"editable": true}}}}'
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [SimpleNamespace(read_text=lambda _: origin)])
    hint = errors.install_command("excel")
    assert hint.endswith(quote)
    assert shlex.split(hint)[-1] == "/" + folder.replace("%20", " ").replace("%24", "$") + "[excel]"


def test_a_file_is_written_in_a_folder_with_the_usual_permissions(tmp_path):
    """On Windows a file takes its folder's, and keeps them when it is moved."""
    (tmp_path / "usual").mkdir()
    with replacing(tmp_path / "new.txt") as temporary:
        temporary.write_text("x")
        assert temporary.parent.stat().st_mode == (tmp_path / "usual").stat().st_mode
    assert sorted(os.listdir(tmp_path)) == ["new.txt", "usual"]


def test_a_plot_that_needs_tex_is_refused(run):
    Path("data.csv").write_text("y\n0\n1\n")
    status, _, err = run("compare", "data.csv", "y ~ 1", "--plot", "x.pgf")
    assert (status, "needs TeX" in err, os.listdir()) == (2, True, ["data.csv"])


@pytest.mark.parametrize(("backend", "expected"), [("no_such_backend", "None"), ("svg", "svg")])
def test_an_inherited_backend_stops_nothing_and_is_kept(backend, expected):
    code = (
        "import nlj.plots, matplotlib, os; print(matplotlib.rcParams._get_backend_or_none(), os.environ['MPLBACKEND'])"
    )
    environment = os.environ | {"MPLBACKEND": backend}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == [expected, backend], done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the cache is moved by a setting of Linux's")
def test_a_kernel_cache_entry_that_was_cut_short_is_replaced(tmp_path):
    code = """
import nlj.cli
nlj.cli._keep_compiled_kernels()
import jax, numpy, pathlib, sys
for _ in range(2):
    print(jax.jit(lambda x: x + 1)(numpy.ones(())))
    (entry,) = pathlib.Path(sys.argv[1]).rglob("*-cache")
    print(entry.stat().st_size > 10)
    entry.write_bytes(entry.read_bytes()[:10])
    jax.clear_caches()
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)
    done = subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, capture_output=True, text=True)
    assert (done.stdout.split(), "Warning" in done.stderr) == (["2.0", "True"] * 2, False), done.stderr
