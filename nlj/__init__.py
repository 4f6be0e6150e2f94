"""Exact inference for noisy-logical causal models.

Names load on first use, so that `import nlj` and `nlj --help` do not wait for JAX. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
