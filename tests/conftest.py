import os
from pathlib import Path

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def compiled(monkeypatch):
    """No job is then small enough for NumPy."""
    monkeypatch.setattr("nlj.kernels.backend.COMPILE_WORK", 0)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and reference cases beside the checkout."""
    folder = Path(os.environ.get("NLJ_SHARED", Path(__file__).resolve().parents[2] / "shared"))
    if not folder.is_dir():
        pytest.skip("the shared data are not here")
    return folder


@pytest.fixture
def compiles():
    """A list that grows by one whenever XLA compiles."""
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run the command line in this process, in an empty folder: (status, stdout, stderr)."""
    import gc
    import logging

    from nlj import cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(gc, "set_threshold", lambda _: None)
    for setting in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("nlj"), setting, getattr(logging.getLogger("nlj"), setting))

    def command(*arguments):
        monkeypatch.setattr("sys.argv", ["nlj", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return command
