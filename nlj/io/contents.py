"""A path → its bytes, unpacked and within a limit; and bytes → text."""

import bz2
import gzip
import io
import logging
import lzma
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nlj.util.errors import InputError, TooLargeError, reason_for
from nlj.util.limits import MAX_FILE_BYTES

logger = logging.getLogger(__name__)

STANDARD_INPUT = "-"
READ_ERRORS = (OSError, ValueError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
"""What a file that is absent or damaged can raise."""
_UNUSUAL_ARCHIVE = "the archive is encrypted, or packed in an unusual way: unpack it"
_CHUNK_BYTES = 2**20
_COMPRESSIONS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
"""By their first bytes, since standard input has no name."""
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),  # Windows
    *("gb18030", "big5"),  # which include Windows's pages for Chinese
)
"""What people save today. Left to itself, chardet reads `RT+ASA` as UTF-7, and `café` in a page of DOS's."""
_CONTROLS_IN_TEXT = bytes.maketrans(b"\x1a\x1b", b"  ")
"""DOS's end of file and the escape key, which chardet takes for signs of a binary file."""


class SizeLimit(NamedTuple):
    """On a file, once it is unpacked."""

    bytes: int
    message: str

    def check(self, size: int) -> None:
        if size > self.bytes:
            raise TooLargeError(self.message)


TABLE_LIMIT = SizeLimit(
    MAX_FILE_BYTES, f"the limit for a file is {MAX_FILE_BYTES >> 30} GiB, unpacked: pass its counts, or a frame"
)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever goes wrong in reading is an `InputError` that names the file."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{'standard input' if str(path) == STANDARD_INPUT else path}: {error}") from None
    except READ_ERRORS as error:
        raise InputError(f"cannot read {path}: {reason_for(error)}") from None


def read_content(path: Path, limit: SizeLimit) -> tuple[bytes, str]:
    """A file's bytes without their compression, and the suffix that names their format."""
    if str(path) == STANDARD_INPUT:
        content = sys.stdin.buffer.read(limit.bytes + 1)
    else:
        path = Path(os.path.expanduser(path))  # `Path`'s own method raises at a name such as ~$data.xlsx
        limit.check(path.stat().st_size)
        content = path.read_bytes()
    limit.check(len(content))
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _unzipped(content, limit)
    if suffix in {".gz", ".bz2", ".xz"}:
        suffix = Path(path.stem).suffix.lower()
    return _decompressed(content, limit), suffix


def _decompressed(content: bytes, limit: SizeLimit) -> bytes:
    for signature, opened in _COMPRESSIONS.items():
        if content.startswith(signature):
            with opened(io.BytesIO(content)) as stream:
                while stream.read(_CHUNK_BYTES):  # no size is stated, so a first pass measures it and keeps nothing
                    limit.check(stream.tell())
                stream.seek(0)
                return stream.read()
    return content


def open_zip(content: bytes, limit: SizeLimit) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except NotImplementedError:  # a version that Python lacks
        raise InputError(_UNUSUAL_ARCHIVE) from None
    limit.check(sum(member.file_size for member in archive.infolist()))
    return archive


def _unzipped(content: bytes, limit: SizeLimit) -> tuple[bytes, str]:
    with open_zip(content, limit) as archive:
        # macOS adds a hidden file beside each real one.
        names = [name for name in archive.namelist() if not name.endswith("/") and not Path(name).name.startswith(".")]
        if len(names) != 1:
            raise InputError(f"the archive holds {len(names)} files: unpack it, and name the table")
        try:
            return archive.read(names[0]), Path(names[0]).suffix.lower()
        except RuntimeError:  # a password, or a method that Python lacks
            raise InputError(_UNUSUAL_ARCHIVE) from None


def is_guess(encoding: str) -> bool:
    """Only ASCII and Unicode can be told for certain from a text's bytes."""
    return not encoding.lower().startswith(("ascii", "utf"))


def as_text(content: bytes) -> io.TextIOWrapper:
    from chardet import detect

    sample = content.translate(_CONTROLS_IN_TEXT)
    found = detect(sample, max_bytes=len(content) + 1, prefer_superset=False, include_encodings=_ENCODINGS)
    if (encoding := found["encoding"]) is None:
        raise InputError(
            f"this is not text, but {found['mime_type']}. A file of another format needs its usual suffix, such as "
            f".xlsx, .parquet, .dta, .sav or .zip"
        )
    if is_guess(encoding):
        logger.warning(
            "This file is not UTF-8, and is taken for %s. If letters look wrong, save it as UTF-8.", encoding
        )
    return io.TextIOWrapper(io.BytesIO(content), encoding)
