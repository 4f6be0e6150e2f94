import gc
import math
import os
from functools import partial
from pathlib import Path

from nlj.learning.sampling import Effort

# Each worker has a core, and BLAS threads that wait for another's spend it spinning. This must precede NumPy's import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

gc.set_threshold(100_000, 10, 10)  # tracing makes many small objects, and a full collection walks every cached trace
jax.config.update("jax_numpy_rank_promotion", "raise")
_jit, _calls = jax.jit, []


class _Kernel:
    """Stands for each of nlj's jitted functions. Its first call also lowers it for CUDA, which needs no GPU."""

    def __init__(self, function, **options):
        self._jitted, self._lowered = _jit(function, **options), False

    def __getattr__(self, name):
        return getattr(self._jitted, name)

    def __call__(self, *arguments, **named):
        if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((arguments, named))):
            _calls.append(self)
            if not self._lowered:
                self._lowered = True
                self._jitted.trace(*arguments, **named).lower(lowering_platforms=("cuda",))
        return self._jitted(*arguments, **named)


def _watched_jit(function=None, **options):
    if function is None:
        return partial(_watched_jit, **options)
    return (_Kernel if getattr(function, "__module__", "").startswith("nlj") else _jit)(function, **options)


jax.jit = _watched_jit


@pytest.fixture
def kernel_calls():
    """A list that grows by one whenever a compiled kernel is called."""
    _calls.clear()
    return _calls


@pytest.fixture(autouse=True)
def _quick_compiles(request, monkeypatch):
    """Most tests' time would be XLA's, polishing kernels that run once."""
    jax.config.update("jax_disable_most_optimizations", "long_running" not in request.keywords)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")


@pytest.fixture
def compiled(monkeypatch):
    """No job is then small enough for NumPy."""
    monkeypatch.setattr("nlj.util.costs.COMPILE_WORK", 0)
    monkeypatch.setattr("nlj.likelihood.complete.Complete.suits_numpy", False)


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


@pytest.fixture
def briefly(monkeypatch):
    """For tests of what goes in and comes out, whatever is drawn."""
    monkeypatch.setattr("nlj.learning.selection._FOR_ONE", Effort(2, 1, 1))
    monkeypatch.setattr("nlj.learning.selection._FOR_AVERAGE", Effort(4, 2, 3))


@pytest.fixture(params=["default", "tables", "gates", "logarithms"])
def route(request, monkeypatch):
    """Small networks, sent down each of the roads that large ones take."""
    from nlj.elimination import engine, primitives
    from nlj.elimination import tree_plan as plan
    from nlj.queries import questions, twins

    caches = primitives.primitives_of, twins.twins_of, plan._plan
    if request.param != "default":
        monkeypatch.setattr(engine, "_MOST_FOR_ANY_PATTERN", 0)
    if request.param in ("gates", "logarithms"):
        monkeypatch.setattr(primitives, "_ENTANGLED_PARENTS", -1)
        monkeypatch.setattr(primitives, "_TABLED_PARENTS", -1)
        monkeypatch.setattr(twins, "_NARROW_NOISY_OR", 0)
    if request.param == "gates":
        monkeypatch.setattr(plan, "_WIDEST_TABLES", (0,))
        monkeypatch.setattr(plan, "_WIDEST_READ", 0)
        monkeypatch.setattr(engine, "PLANNING", 0)  # cases are planned apart, and leaves answered by ratios
    if request.param == "logarithms":
        monkeypatch.setattr(engine, "UNDERFLOW", math.inf)
        monkeypatch.setattr(questions, "UNDERFLOW", math.inf)
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()
