"""Running a sweep to its end, from wherever it stopped."""

import json
import logging
import os
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING, Any

from nlj.sweeps.spec import read_spec
from nlj.sweeps.summaries import Sweep
from nlj.util.devices import cores
from nlj.util.errors import InputError, TooLargeError
from nlj.util.limits import MAX_SHARDS, MAX_WORKERS
from nlj.util.progress import progress_bar

if TYPE_CHECKING:
    import pyarrow as pa

    from nlj.sweeps.folder import Folder
    from nlj.sweeps.study import Shard

logger = logging.getLogger(__name__)


def sweep(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    batch: int | None = None,
    progress: bool = True,
) -> Sweep:
    """Simulate and analyse the data sets of a spec, into a folder of Parquet files. A sweep that was stopped resumes.

    Args:
        spec: a TOML file, or a mapping of the same form; see docs/sweeps.md.
        out: a folder that is new, empty, or holds this spec's results.
        workers: start a Dask cluster of so many processes on this machine. A script must then guard its top level with
            `if __name__ == "__main__":`.
        scheduler: the address of a Dask scheduler to join instead.
        batch: data sets on the devices at once; by default, from their memory. It does not change the results.
    """
    from nlj.sweeps.cluster import described_versions, on_workers, own_versions
    from nlj.sweeps.folder import Folder
    from nlj.sweeps.study import study_of

    if workers is not None and scheduler is not None:
        raise InputError("--workers starts a cluster and --scheduler joins one: choose one")
    if (workers is not None and not 1 <= workers <= MAX_WORKERS) or (batch is not None and batch < 1):
        raise InputError(f"workers must be from 1 to {MAX_WORKERS}, and a batch at least 1")
    text = json.dumps(read_spec(spec))
    study = study_of(text)
    folder = Folder(out)
    sizes = [experiment.shard_size for experiment in study.experiments]
    if (count := study.count_shards(sizes)) > MAX_SHARDS:
        raise TooLargeError(
            f"the sweep needs {count:,} files, and the limit is {MAX_SHARDS:,}: ask for fewer replicates"
        )
    conditions = study.conditions.astype(object).where(study.conditions.notna(), None).to_dict("list")
    described = {"spec": study.spec, "shard_sizes": sizes, "data_sets": study.size, "models": study.models}
    with folder.claimed(described | {"conditions": conditions}) as manifest:
        finished = set(folder.finished())
        left = [shard for shard in study.shards(manifest["shard_sizes"]) if shard not in finished]
        to_do = sum(stop - start for start, stop in left)
        if finished and left and set(folder.columns(list(finished))) != study.columns:
            raise InputError(
                f"{folder.path} was begun by a release that gave this spec's results other columns, so it cannot be "
                "resumed. Its results still open: for the rest, choose another folder"
            )
        if finished:
            logger.info("%s has %s of %s data sets already.", folder.path, f"{study.size - to_do:,}", f"{study.size:,}")
        for earlier in folder.record_versions(own_versions()) if left else []:
            logger.warning(
                "%s was begun with %s. The rest will come from %s, whose draws may differ.",
                folder.path,
                described_versions(earlier),
                described_versions(own_versions()),
            )
        if left and (workers is not None or scheduler is not None):
            tables = on_workers(text, left, batch, workers, scheduler)
        else:
            tables = ((shard, study.compute(shard, batch)) for shard in left)
        with closing(tables):
            _write(folder, tables, to_do, progress)
    return Sweep(out)


def _write(folder: "Folder", tables: "Iterable[tuple[Shard, pa.Table]]", data_sets: int, progress: bool) -> None:
    """In threads, while the next are computed. Few wait, so memory does not grow."""
    writers = max(1, cores() // 2)
    writing = deque[Future[None]]()
    with progress_bar("Sweeping", data_sets, progress) as bar, ThreadPoolExecutor(writers) as pool:
        for shard, table in tables:
            while len(writing) >= writers:
                writing.popleft().result()
            writing.append(pool.submit(folder.write, shard, table))
            bar.update(shard.stop - shard.start)
        for write in writing:
            write.result()
