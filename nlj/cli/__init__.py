"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import gc
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlj.util.errors import InputError

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000
"""Importing JAX and pandas makes millions of objects that live to the end: sweeping them is a third of a short run."""
_CACHE_BYTES = 2**28
_CACHE_FAULT = re.compile("Error (reading|writing) persistent compilation cache entry")


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from nlj.cli.app import app
    from nlj.cli.output import show_notes
    from nlj.util.display import printable

    # JAX would take most of a GPU at once, and leave too little for a sweep's worker on it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    _keep_compiled_kernels()
    show_notes()
    try:
        app(prog_name="nlj")
    except InputError as error:
        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: there is not enough memory for this input.", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()


def _keep_compiled_kernels() -> None:
    """Turn on JAX's persistent cache, in a folder that only this user can write: it holds machine code."""
    from platformdirs import user_cache_path

    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError):  # with no writable home, every run compiles
        folder = user_cache_path("nlj") / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
        _empty_when_damaged(folder)


def _empty_when_damaged(folder: Path) -> None:
    """JAX's writes are not atomic, and it never replaces an entry that a kill cut short: it warns on every run."""
    show = warnings.showwarning

    def show_or_empty(message: Warning | str, *details: Any, **named: Any) -> None:
        if not _CACHE_FAULT.match(str(message)):
            show(message, *details, **named)
            return
        for file in folder.glob("[!.]*"):  # all but JAX's lock
            with suppress(OSError):
                file.unlink()

    warnings.showwarning = show_or_empty
