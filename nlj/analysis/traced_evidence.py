"""Evidence as a function of a prior's parameters, for JAX to differentiate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from nlj.analysis.models import described, one_formula
from nlj.dataset.options import DataOptions
from nlj.dataset.selection import read_datasets
from nlj.formats.formulas import Model
from nlj.inference.quadrature import exact
from nlj.io.table import Data, Marks, Names
from nlj.model.named_priors import PARAMETERS, Choice, GraphPrior, Named
from nlj.util.errors import InputError


def check_family(family: str) -> str:
    if not PARAMETERS.get(family):
        raise InputError(
            f"the family of priors must be beta, logical or sparse-strong, with no numbers; not {family!r}"
        )
    return family


def evidence_function(
    formula: Model,
    data: Data,
    family: str,
    *,
    by: Names = None,
    count: str | None = None,
    drop: Names = None,
    missing: str = "error",
    na: Marks = None,
) -> Callable[..., Array]:
    """The exact log evidence as a jitted function of a prior's parameters. It follows their dtype.

    >>> log_evidence = evidence_function("k/n ~ 1 + A", {"A": [0, 1], "k": [2, 6], "n": [8, 8]}, "beta")
    >>> round(float(log_evidence(1.0, 1.0)), 3), round(float(jax.grad(log_evidence)(1.0, 1.0)), 3)
    (-10.699, 0.046)

    Args:
        family: `beta`, for f(a, b); `logical`, for f(m); or `sparse-strong`, for f(alpha, beta). With the first two, a
            parameter may be an array with one entry a term.
        by: with this, f gives an array with one entry a group.

    Raises:
        TooLargeError: at the first call, if the exact grids are too large to keep for a derivative.
    """
    model = one_formula(described(formula, refit=True), "evidence_function")
    names = list(PARAMETERS[check_family(family)])
    (dataset,) = read_datasets([model], data, DataOptions(by, count, drop, missing, na))
    structure = dataset.graph.nodes[0]
    blocks = list(dataset.cells())

    @jax.jit
    def log_evidence(*parameters: ArrayLike) -> Array:
        dtype = jnp.result_type(float, *parameters)
        arrays = jnp.broadcast_arrays(*(jnp.asarray(x, dtype) for x in parameters))
        if len(arrays) != len(names) or arrays[0].shape not in ((), (len(structure.weight_names),)):
            raise InputError(
                f"{family} takes {' and '.join(names)}: numbers, or arrays of {len(structure.weight_names)}"
            )
        choice: Choice = Named(family, tuple(arrays))
        if arrays[0].ndim:
            choice = {term: Named(family, tuple(x[j] for x in arrays)) for j, term in enumerate(structure.weight_names)}
        mixture = GraphPrior(choice, dataset.graph).mixture()
        found = jnp.concatenate([exact.of_traced_priors(mixture, cells, dtype) for cells in blocks])
        return found if dataset.groups.labels else found[0]

    return log_evidence
