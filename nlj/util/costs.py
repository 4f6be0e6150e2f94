"""What jobs cost, and the rule that sends each to NumPy or to JAX.

The unit of work is one cell's likelihood at one point, in NumPy: about 3 ns. An estimate here only chooses between
ways to get one answer. A budget also bounds how long a method tries, and the result's error says how far it got.
"""

from nlj.util import devices

# The work of an operation
PRODUCTS_PER_WORK = 100
"""So many multiply-adds of a matrix product take one unit of work."""
DERIVATIVE_PASSES = 7
"""A likelihood's derivatives cost so many times its value."""
SPARSE_ENTRY_WORK = 0.25
"""The work of one entry in the matrix of completions."""
CLIQUE_WORK = 2**15
"""The Python calls for one clique of a junction tree, with its tables, take as long as this much work."""
NEWTON_WEIGHT_WORK = 60
"""The work of a Newton step for each weight, apart from the likelihood."""
TYPICAL_NEWTON_STEPS = 10
"""An ascent takes about so many steps."""
PROPOSAL_WEIGHT_WORK = 12
"""The work of drawing one weight for importance sampling, with its density."""
PARTICLE_WEIGHT_WORK = 16
"""The work of moving one weight of a particle, in sequential Monte Carlo."""
GRID_STEP_WORK = 2**13
"""The Python calls of one step of elimination take as long as this much work."""
DUPLICATE_SEARCH_WORK = 2**8
"""The work of looking for another row of a grid's step that has the same counts."""
COUNT_DRAW_WORK = 16
"""The work of drawing one cell's count in a sweep."""
LITERAL_SCAN_WORK = 30
"""The work of a whole search for rules, for each row and literal."""

# Compiles, counted in small kernels
COMPILE_WORK = 2**25
"""NumPy does this much work while JAX compiles one small kernel."""
NEWTON_COMPILES = 5
"""A loop of Newton's steps."""
IMPORTANCE_COMPILES = 6
"""A loop of importance sampling."""
EM_COMPILES = 8
"""A loop of EM. It is matrix products, at which NumPy is quick, so a compile pays off late."""
SWEEP_COMPILES = 8
"""One experiment's draws, with its comparison."""
GRID_COMPILES = 12
"""An exact grid of several weights, whose kernel is used once."""
PANEL_COMPILES = 2
"""One call's share of the background's exact sums, which take about 16 and are often called again."""
CLIQUE_COMPILES = 1 / 2
"""One clique of a junction tree."""
CALLS_FOR_A_COMPILE = 16
"""A circuit is called again and again, so its compile is shared among about so many calls."""

# Budgets
TRIFLING_WORK = 2**18
"""So little work is not worth saving."""
QUICK_WORK = 2**24
"""So much takes a twentieth of a second, and no quicker way is sought."""
EXACT_BUDGET, ADAPTIVE_BUDGET, SAMPLED_BUDGET = 2**30, 2**29, 2**31
"""Each method may take so much for one data set's marginal likelihood: a few seconds of two cores."""
POOLING_BUDGET = 2**30
"""The grids of one block's pooled weights may take so much, in all."""
MARGINALS_BUDGET = 2**29
"""Quadrature may take so much for one data set's posterior."""
MODES_BUDGET = 2**29
"""The search for one data set's modes may take so much. A model of ten weights gets its full search, on any data."""
PROFILE_BUDGET = 2**32
"""About a minute. A block with unknown values whose profile intervals would need more gets them from its curvature."""
DIFFERENCES_BUDGET = 2**31
"""A curvature from differences of gradients may take so much."""


def is_small(work: float, compiles: float = 1, numpy_keeps_up: bool = False) -> bool:
    """Whether NumPy should do a job: it would finish while JAX was still compiling so many small kernels.

    Args:
        numpy_keeps_up: whether NumPy is as quick as compiled code at this job on a CPU, as it is at matrix products.
            Then only an accelerator repays a compile.
    """
    return work < compiles * COMPILE_WORK or (numpy_keeps_up and devices.on_cpu())
