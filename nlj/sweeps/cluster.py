"""Shards computed by Dask workers. They come back to be written, so the workers need share no disk."""

import logging
from collections.abc import Generator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import pyarrow as pa

from nlj.errors import InputError, require_extra
from nlj.sweeps.study import Shard, compute

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"


def local_cluster(workers: int) -> Any:
    """On loopback, and with keys of its own: a scheduler runs any code that it is sent, by any user of the machine."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        security=True,
        dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # the first worker would take most of a GPU
    )


def on_workers(
    spec: str, shards: list[Shard], batch: int | None, workers: int | None, scheduler: str | None
) -> Generator[tuple[Shard, pa.Table], None, None]:
    """As they finish. Dask runs again whatever a lost worker held."""
    require_extra("distributed", "cluster")
    from distributed import Client, KilledWorker, as_completed

    with ExitStack() as stack:
        try:
            where = scheduler if workers is None else stack.enter_context(local_cluster(workers))
            client = stack.enter_context(Client(where, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot join the scheduler{f' at {scheduler}' if scheduler else ''}: {error}") from None
        if not client.nthreads():
            logger.info("Waiting for the cluster's first worker.")
        waiting, running, finishing = iter(shards), dict[Any, Shard](), as_completed(loop=client.loop)
        while True:
            # Two for each worker keep them busy, and bound the memory that results take.
            for shard in islice(waiting, max(0, 2 * max(1, sum(client.nthreads().values())) - len(running))):
                running[future := client.submit(compute, spec, shard, batch, pure=False)] = shard
                finishing.add(future)
            if not running:
                return
            future = next(finishing)
            try:
                yield running.pop(future), future.result()
            except KilledWorker:
                raise InputError(
                    "one shard has killed several workers, perhaps for memory: lower --batch and resume"
                ) from None
