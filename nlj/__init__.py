"""Exact inference for noisy-logical causal models.

Names load on first use, so that `import nlj` and `nlj --help` do not wait for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nlj.comparison.contingency import causal_support, support
    from nlj.comparison.models import Evidence, compare, evidence
    from nlj.errors import InputError, TooLargeError
    from nlj.papers import reproduce

__all__ = ["Evidence", "InputError", "TooLargeError", "causal_support", "compare", "evidence", "reproduce", "support"]

_MODULES = {
    "comparison.contingency": ["causal_support", "support"],
    "comparison.models": ["Evidence", "compare", "evidence"],
    "errors": ["InputError", "TooLargeError"],
    "papers": ["reproduce"],
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"nlj.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'nlj' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
