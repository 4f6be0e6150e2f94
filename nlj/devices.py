"""The machine: its devices and their memory."""

import math
import os
import platform
import sys
from importlib import metadata
from typing import Any

import jax
import pandas as pd

from nlj.errors import InputError, install_command

_EXTRAS = {"arviz": "arviz-base", "cluster": "distributed", "excel": "python-calamine", "networks": "pgmpy"}
_EXTRAS |= {"parquet": "pyarrow", "sklearn": "scikit-learn", "cuda": "jax-cuda13-plugin"}


def host_memory() -> float:
    """The bytes that this process may use."""
    if sys.platform == "win32":
        return math.inf
    import resource

    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(cap for cap in caps if cap > 0)])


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


def info() -> pd.DataFrame:
    """The versions, devices, extras and kernel cache that nlj has here: a `name` and a `value` for each."""

    def version(package: str, otherwise: str = "") -> str:
        return next((found.version for found in metadata.distributions(name=package)), otherwise)

    rows = {"python": platform.python_version(), **{name: version(name) for name in ("nlj", "jax", "numpy", "pandas")}}
    for device in jax.local_devices():
        rows[f"{device.platform} {device.id}"] = f"{device.device_kind}, {memory_of(device) / 2**30:.1f} GiB"
    rows["cores"] = str(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    rows["kernel cache"] = jax.config.values["jax_compilation_cache_dir"] or "none"
    for extra, package in _EXTRAS.items():
        found = version(package)
        rows[f"extra {extra}"] = f"{package} {found}" if found else f"missing: {install_command(extra)}"
    return pd.DataFrame(rows.items(), columns=["name", "value"])
