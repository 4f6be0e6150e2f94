"""The machine: its devices and their memory."""

import os
import platform
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from nlj.util.errors import InputError, install_command

_EXTRAS = {
    "arviz": "arviz-base",
    "cluster": "distributed",
    "excel": "python-calamine",
    "networks": "pgmpy",
    "parquet": "pyarrow",
    "readstat": "pyreadstat",
    "sklearn": "scikit-learn",
    "cuda": "jax-cuda13-plugin",
}
"""For each extra, a package that shows whether it is installed."""


def host_memory() -> float:
    """The bytes that this process may use: the machine's, or less if its container, its job or `ulimit` says so."""
    limits = [_granted_memory()]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


@cache
def _granted_memory() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> list[int]:
    """The memory limits of this process's control group and of those above it, on Linux.

    Docker sets one at the top of what a container sees. SLURM sets one on a job's group, which Dask does not look at.
    """
    limits = []
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 2 has one hierarchy, with no name; version 1 has one for each controller.
        hierarchy = root / "sys/fs/cgroup" / controllers
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with suppress(OSError, ValueError):  # a group may be out of sight, or say "max"
                limits.append(int((hierarchy / folder / file).read_text()))
    return limits


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` would name each."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return listed.replace(",", " ").split()
    return [str(device.local_hardware_id) for device in jax.local_devices() if device.platform == "gpu"]


def memory_of(device: Any) -> float:
    """The bytes that JAX may use on it. CPU devices share the host's."""
    return (device.memory_stats() or {}).get("bytes_limit") or host_memory() / jax.local_device_count()


def use(kind: str) -> None:
    """Confine this process, and those that it starts, to one kind of device. JAX must not have computed yet."""
    if (kind := kind.lower()) not in ("cpu", "gpu"):
        raise InputError(f"the device must be cpu or gpu, not {kind!r}")
    if kind == "cpu":
        os.environ["JAX_PLATFORMS"] = kind
        jax.config.update("jax_platforms", kind)
    if jax.default_backend() != kind:
        raise InputError(f"JAX finds no {kind.upper()} here. For an NVIDIA GPU, run {install_command('cuda')}")


def installed_version(package: str) -> str:
    """Empty if it is not installed."""
    return next((found.version for found in metadata.distributions(name=package)), "")


def info() -> pd.DataFrame:
    """The versions, devices, extras and kernel cache that nlj has here: a `name` and a `value` for each."""
    rows = {"python": platform.python_version()}
    rows |= {name: installed_version(name) for name in ("nlj", "jax", "numpy", "pandas")}
    for device in jax.local_devices():
        rows[f"{device.platform} {device.id}"] = f"{device.device_kind}, {memory_of(device) / 2**30:.1f} GiB"
    rows["cores"] = str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    rows["kernel cache"] = jax.config.values["jax_compilation_cache_dir"] or "none"
    for extra, package in _EXTRAS.items():
        found = installed_version(package)
        rows[f"extra {extra}"] = f"{package} {found}" if found else f"missing: {install_command(extra)}"
    return pd.DataFrame(rows.items(), columns=["name", "value"])
