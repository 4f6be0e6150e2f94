"""What nlj has to work with here: versions, devices and extras."""

import platform
from importlib import metadata

import jax
import pandas as pd

from nlj.util.devices import cores, memory_of
from nlj.util.errors import install_command

_EXTRAS = {
    "arviz": "arviz-base",
    "cluster": "distributed",
    "excel": "python-calamine",
    "networks": "pgmpy",
    "readstat": "pyreadstat",
    "sklearn": "scikit-learn",
    "cuda": "jax-cuda13-plugin",
}
"""For each extra, a package that shows whether it is installed."""


def installed_version(package: str) -> str:
    """Empty if it is not installed."""
    return next((found.version for found in metadata.distributions(name=package)), "")


def info() -> pd.DataFrame:
    """The versions, devices, extras and kernel cache that nlj has here: a `name` and a `value` for each."""
    rows = {"python": platform.python_version()}
    rows |= {name: installed_version(name) for name in ("nlj", "jax", "numpy", "pandas")}
    for device in jax.local_devices():
        rows[f"{device.platform} {device.id}"] = f"{device.device_kind}, {memory_of(device) / 2**30:.1f} GiB"
    rows["cores"] = str(cores())
    rows["kernel cache"] = jax.config.values["jax_compilation_cache_dir"] or "none"
    for extra, package in _EXTRAS.items():
        found = installed_version(package)
        rows[f"extra {extra}"] = f"{package} {found}" if found else f"missing: {install_command(extra)}"
    return pd.DataFrame(rows.items(), columns=["name", "value"])
