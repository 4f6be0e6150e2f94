"""A sweep's results on disk. The format is described in docs/sweeps.md; every later release must open it."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as parquet
from filelock import FileLock, Timeout

from nlj.sweeps.study import Shard
from nlj.util.errors import InputError
from nlj.util.output_files import TEMPORARY, replacing

FORMAT, VERSION = "nlj-sweep", 1
# Readers of Parquet folders pass over names that start with an underscore or a dot.
MANIFEST, _LOCK = "_sweep.json", "_sweep.lock"
_RECORDED = {"spec", "shard_sizes", "data_sets", "models", "conditions"}
_SHARD = re.compile(r"(\d{16})-(\d{16})\.parquet")
_LEFT_BY_DESKTOPS = {".DS_Store", ".directory"}


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))

    def manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{self.path} holds no sweep: {MANIFEST}: {getattr(error, 'strerror', error)}") from None
        match manifest:
            case {"format": "nlj-sweep", "version": 1} if manifest.keys() >= _RECORDED:
                return manifest
            case {"format": "nlj-sweep", "version": version} if version != VERSION:
                raise InputError(
                    f"{self.path} has format version {version!r:.20}; this release reads {VERSION}: upgrade nlj"
                )
        raise InputError(f"{self.path / MANIFEST} is not the record of a sweep")

    def _names(self) -> list[str]:
        return sorted(os.listdir(self.path)) if self.path.exists() else []

    def _check(self, spec: dict[str, Any]) -> None:
        ignored = {_LOCK, *_LEFT_BY_DESKTOPS}
        names = [name for name in self._names() if name not in ignored and not name.startswith(TEMPORARY)]
        if not names:
            return
        for name in names:
            if MANIFEST not in names or not (name == MANIFEST or _SHARD.fullmatch(name)):
                raise InputError(
                    f"{self.path} holds other files, such as {name!r}: choose an empty folder or a new one"
                )
        # The order of the design's columns and of the weights numbers the conditions, so it counts.
        for key, value in self.manifest()["spec"].items():
            if json.dumps(value) != json.dumps(spec.get(key)):
                raise InputError(f"{self.path} holds the results of a spec with other {key}: choose another folder")

    @contextmanager
    def claimed(self, manifest: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The folder for this process alone, with its manifest: the one that it has, or else this one."""
        try:
            self._check(manifest["spec"])
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK, blocking=False).acquire()
        except Timeout:
            raise InputError(f"another sweep is writing to {self.path}") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror or error}") from None
        with lock:
            self._check(manifest["spec"])
            for unfinished in self.path.glob(f"{TEMPORARY}*"):
                shutil.rmtree(unfinished, ignore_errors=True)
            if not (self.path / MANIFEST).exists():
                self._write_manifest({"format": FORMAT, "version": VERSION, **manifest})
            yield self.manifest()

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        with replacing(self.path / MANIFEST) as temporary:
            temporary.write_text(json.dumps(manifest) + "\n")

    def record_versions(self, versions: dict[str, str]) -> list[dict[str, str]]:
        """Add these to the manifest's `software`, and return the others that are there. The folder must be claimed."""
        manifest = self.manifest()
        recorded = manifest.get("software", [])
        if versions not in recorded:
            self._write_manifest(manifest | {"software": [*recorded, versions]})
        return [other for other in recorded if other != versions]

    def file(self, shard: Shard) -> Path:
        return self.path / f"{shard.start:016}-{shard.stop:016}.parquet"

    def finished(self) -> list[Shard]:
        """A shard that a loss of power has cut short lacks its footer, and does not count."""
        shards = []
        for match in filter(None, map(_SHARD.fullmatch, self._names())):
            with suppress(pa.ArrowInvalid, OSError):
                parquet.read_metadata(self.path / match[0])
                shards.append(Shard(*map(int, match.groups())))
        return shards

    def write(self, shard: Shard, table: pa.Table) -> None:
        counting = ("condition", "replicate", "data_set")
        recurring = table.column_names[: table.column_names.index("condition")]
        with replacing(self.file(shard)) as temporary:
            parquet.write_table(
                table.replace_schema_metadata({"format": FORMAT, "version": str(VERSION)}),
                temporary,
                use_dictionary=[*recurring, "model", "method", "error"],
                column_encoding=dict.fromkeys(counting, "DELTA_BINARY_PACKED"),
                write_statistics=["condition"],
            )

    def read(self, shard: Shard, columns: list[str]) -> pa.Table:
        return parquet.ParquetFile(self.file(shard)).read(columns)

    def columns(self, shards: list[Shard]) -> list[str]:
        if not shards:
            raise InputError(f"{self.path} has no results yet")
        return parquet.read_schema(self.file(shards[0])).names
