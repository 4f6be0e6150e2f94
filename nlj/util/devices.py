"""The machine: its devices and their memory."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax

from nlj.util.errors import InputError, install_command


def on_cpu() -> bool:
    chosen = jax.default_device.value  # a device, or a platform's name
    return (jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)) == "cpu"


def on_host_device() -> AbstractContextManager[Any]:
    """A context for a job of many small steps in turn, which a CPU takes quicker than an accelerator does."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0]) if not on_cpu() else nullcontext()
    except RuntimeError:  # JAX_PLATFORMS has left the CPU out
        return nullcontext()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
