"""Shards computed by Dask workers. They come back to be written, so the workers need share no disk."""

import logging
import os
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from importlib import metadata
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

import pyarrow as pa

from nlj.sweeps.study import Shard
from nlj.util.devices import visible_gpus
from nlj.util.errors import InputError, require_extra
from nlj.util.installation import installed_version
from nlj.util.process import environment_kept

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_PACKAGES = ("nlj", "jax", "jaxlib")
"""The draws and the results depend on these."""
_SHARDS_A_THREAD = 2
"""Two keep it busy, and bound the memory that results take."""
_POLL_SECONDS = 1
_GPU_MEMORY_SHARE = 0.75
"""What JAX allows itself by default."""


def own_versions() -> dict[str, str]:
    return {package: installed_version(package) for package in _PACKAGES}


def described_versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{package} {version}" if version else f"no {package}" for package, version in versions.items())


def worker_environments(workers: int, gpus: list[str]) -> list[dict[str, str]]:
    """Each worker sees one GPU. Where there are more workers than GPUs, those on one divide its memory."""
    if not gpus:
        return [{} for _ in range(workers)]
    dealt = [gpus[worker % len(gpus)] for worker in range(workers)]
    # JAX has two names for this setting, and refuses to have both.
    setting = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    if setting not in os.environ:
        setting = "XLA_CLIENT_MEM_FRACTION"
    share = float(os.environ.get(setting) or _GPU_MEMORY_SHARE)
    return [
        {"CUDA_VISIBLE_DEVICES": gpu, setting: str(share / dealt.count(gpu)), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        for gpu in dealt
    ]


def local_cluster(workers: int) -> Any:
    """On loopback, and with keys of its own: a scheduler runs any code that it is sent, by any user of the machine."""
    from distributed import LocalCluster, Nanny

    environments = worker_environments(workers, visible_gpus())

    class WithOwnGpu(Nanny):
        def __init__(self, scheduler: str, name: int, **options: Any) -> None:
            super().__init__(scheduler, name=name, env=environments[name], **options)

    return LocalCluster(
        worker_class=WithOwnGpu,
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def on_workers(
    spec: str, shards: list[Shard], batch: int | None, workers: int | None, scheduler: str | None
) -> Generator[tuple[Shard, pa.Table], None, None]:
    """As they finish. Dask runs again whatever a lost worker held."""
    require_extra("distributed", "cluster")
    from distributed import Client, KilledWorker
    from distributed.comm import CommClosedError
    from distributed.utils import silence_logging_cmgr

    named = f"the scheduler at {scheduler}" if scheduler else "the scheduler"
    # Dask logs tracebacks for the faults that are explained below.
    with silence_logging_cmgr(logging.CRITICAL), ExitStack() as stack:
        try:
            stack.enter_context(environment_kept())  # Dask sets its workers' variables in this process
            where = scheduler if workers is None else stack.enter_context(local_cluster(workers))
            client = stack.enter_context(Client(where, set_as_default=False))
        except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last two, from its TLS settings
            raise InputError(f"cannot join {named}: {error}") from None
        try:
            yield from _results(client, _task(spec, batch), shards)
        except KilledWorker:
            raise InputError(
                "one shard has killed several workers, perhaps for memory: lower --batch and resume"
            ) from None
        except ImportError as error:
            raise InputError(f"a worker lacks a package that sweeps need: {error}") from None
        except Exception as error:
            if client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
                raise
            raise InputError(
                f"lost {named}. The finished data sets are kept: to resume, start the cluster again and run the same "
                "command, with the same --out"
            ) from None


def _task(spec: str, batch: int | None) -> Callable[[int, int], pa.Table]:
    """Dask sends an inner function whole, and not by its name, so the scheduler needs no nlj."""

    def compute_shard(start: int, stop: int) -> Any:
        from nlj.sweeps import study
        from nlj.util.process import keep_freed_memory

        keep_freed_memory()
        return study.compute(spec, study.Shard(start, stop), batch)

    return compute_shard


def _results(
    client: Any, task: Callable[[int, int], pa.Table], shards: list[Shard]
) -> Generator[tuple[Shard, pa.Table], None, None]:
    checked: set[str] = set()
    if not (threads := _check_workers(client, checked)):
        logger.info("Waiting for the cluster's first worker.")
    waiting = iter(shards)
    running = dict[Any, Shard]()
    done = SimpleQueue[Any]()
    while True:
        for shard in islice(waiting, max(0, _SHARDS_A_THREAD * max(1, threads) - len(running))):
            future = client.submit(task, *shard, pure=False)
            future.add_done_callback(done.put)
            running[future] = shard
        if not running:
            return
        finished = None
        try:
            with suppress(Empty):
                future = done.get(timeout=_POLL_SECONDS)
                finished = running.pop(future), future.result()
        finally:
            # One that has joined since may have made this result, or its error.
            threads = _check_workers(client, checked)
        if finished:
            yield finished


def _check_workers(client: Any, checked: set[str]) -> int:
    """Refuse a worker whose nlj or JAX is not ours, which Dask does not do; and count all the workers' threads."""
    if client.status != "running":  # any request would wait for the scheduler to come back
        raise ConnectionError
    threads = client.nthreads()
    for worker in sorted(threads.keys() - checked):
        if (theirs := _versions_on(client, worker)) is None:
            continue
        if theirs != own_versions():
            raise InputError(
                f"the worker at {worker} has {described_versions(theirs)}. Every worker needs what this machine has: "
                f"{described_versions(own_versions())}"
            )
        checked.add(worker)
    return sum(threads.values())


def _versions_on(client: Any, worker: str) -> dict[str, str] | None:
    """None if it has left. It is asked through the standard library alone, since it may have no nlj."""
    versions = {}
    for package in _PACKAGES:
        answer = client.run(metadata.version, package, workers=[worker], on_error="return")[worker]
        if not isinstance(answer, str | ImportError):
            return None
        versions[package] = answer if isinstance(answer, str) else ""
    return versions
