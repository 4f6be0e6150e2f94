"""Every limit past which a job is refused with a `TooLargeError`. docs/limits.md states them for users."""

# Formulas and networks
MAX_FORMULA_LENGTH = 1_000_000
"""Characters."""
MAX_NESTING = 64
"""Levels of parentheses and `!`."""
MAX_NETWORK_LENGTH = 2**28
"""Characters, once each effect of `B, C ~ …` has its own copy of the right side."""
MAX_FORMULA_TERMS = 20_000
"""Once levels, `*` and `.` are expanded."""
MAX_REPEATED_TERMS = 16
"""Each term that is named twice doubles the work."""
MAX_CIRCUIT_BITS = 2**31
"""Features × causes."""
MAX_NETWORK_NODES = 100_000
MAX_NETWORK_TERMS = 1_000_000
MAX_PRIOR_COMPONENTS = 256
"""Products in the mixture that sparse-strong gives to formulas which unknown values join."""

# Tables of data
MAX_FILE_BYTES = 2**30
"""Once it is unpacked."""
MAX_COUNT = 10**15
MAX_PACKED_ENTRIES = 2**32
"""Rows × features, a bit each."""
MAX_DESIGN_ENTRIES = 2**29
"""Cells × features, a byte each."""
MAX_RUNNING_ROWS = 10**6
"""Rows that are taken trial by trial."""
MAX_COMPLETED_OUTCOMES = 2**25
"""Formulas to evaluate, over all the completions of all the distinct components."""
MAX_ELIMINATED_WORK = 2**30
"""Rows × the entries of their junction tree, in a fit that does not list them."""

# Marginal likelihoods and fits
MAX_GRID_NODES = 8192
"""On one weight's axis."""
MAX_GRID_WORK = 2**34
"""Likelihood factors evaluated or read, over all the grid points of one data set."""
MAX_GRID_ENTRIES = 2**25
"""Numbers that one data set holds between steps."""
MAX_TRACED_GRID_WORK = 2**28
"""A derivative keeps every grid whole."""
MAX_POOLED_POINTS = 2**23
"""Combinations of populations on one grid of pooled weights."""
MAX_POOLED_WEIGHTS = 200_000
"""Groups × the model's free weights, in a posterior."""
MAX_SAMPLED_POOLED_WEIGHTS = 20_000
"""The same in one block that is past the grids, whose every draw is kept."""
MAX_LINEAR_POLARITIES = 12
MAX_LISTED_LINEAR_POLARITIES = 6
"""Where the linear rival takes their choices one at a time."""
MAX_LAPLACE_WEIGHTS = 1000
"""The approximation is a dense matrix."""
MAX_SMC_WORK = 2**38
"""Evaluations of a likelihood factor."""
MAX_OPTIONAL_TERMS = 16
"""In a comparison of subsets."""
MAX_OPTIONAL_TERMS_OFF_GRID = 10
"""Where no one grid serves every subset."""
MAX_SUBSET_RECORDS = 2**22
MAX_FITTED_WEIGHTS = 2000
MAX_ENTANGLED_WEIGHTS = 2 * MAX_FITTED_WEIGHTS
"""Weights that gaps tie together."""

# Queries
MAX_CLIQUE_ENTRIES = 2**27
"""In the cliques of one case, which take about 14 bytes each."""
MAX_EXPLANATIONS = 1000
MAX_SUMMED_VARIABLES = 30_000
"""In the junction tree."""
MAX_UNCERTAIN_COINS = 22
"""For an effect size, whose worlds are listed."""
MAX_SAMPLE_CELLS = 2**30
"""Rows × variables."""

# Tables of probabilities, saved models and Bayes nets
MAX_TABLE_CAUSES = 32
MAX_TABLE_WORK = 2**37
"""States × passes over them."""
MAX_DEVICE_TABLE_CAUSES = 30
MAX_SAVED_BYTES = 2**28
MAX_BAYES_NET_BYTES = 2**26
MAX_NODE_PARENTS = 24
MAX_NODE_ROWS = 2**MAX_NODE_PARENTS
MAX_BAYES_NET_NUMBERS = 2**26
"""In all the tables of a file, where one default row can stand for millions."""
MAX_LEVEL_ROWS = 2**18
"""In an imported table whose parents have levels."""
MAX_LEVEL_WORK = 2**32
"""Rows × gates, in an exported table whose parents have levels."""
MAX_EXPORTED_GATES = 20_000

# Learning
MAX_RULE_LITERALS = 8
MAX_SCANNED_ENTRIES = 2**28
"""Distinct rows × scanned literals."""
MAX_HIDDEN_CAUSES = 200
MAX_HIDDEN_EFFECTS = 2_000
MAX_HIDDEN_MESSAGES = 2**28
"""Causes × the values that are present, in distinct rows."""
MAX_HIDDEN_CELLS = 2**28
"""Rows × effects."""

# Causal graphs and designs
MAX_GRAPH_NODES = 18
MAX_NODES_WITH_GAPS = 4
MAX_LISTED_NODES = 5
MAX_FAMILIES = 2**17
"""With each choice of their polarities."""
MAX_FAMILY_INTEGRALS = 2**21
"""Families that have weights of their own, in all data sets."""
MAX_FAMILY_CELLS = 2**27
"""In all families and data sets."""
MAX_KNOWN_WEIGHTS = 256
"""Distinct ones, beside weights that are unknown."""
MAX_LISTED_EVIDENCES = 2**24
"""Graphs × data sets, where graphs are listed."""
MAX_FAMILY_SCORES = 2**26
"""Families × points of one data set's grid."""
MAX_GRAPH_WORK = 2**35
"""Terms of all sums over graphs and shared weights: some minutes."""
MAX_DESIGN_TRIALS = 2**22
"""Ways to intervene, times their outcomes."""
MAX_DESIGN_PREDICTIONS = 2**24
"""Trials × groups, where every weight is known."""
MAX_DESIGN_EVIDENCES = 2**18
"""The same, where some are not."""

# The background
MAX_PANEL_EFFECTS = 2000
MAX_PANEL_STATES = 2**24
"""Effects × trials."""
MAX_FEATURE_LEVELS = 5000
MAX_EFFECTS_AS_PRINTED = 10
MAX_LATTICE_ENTRIES = 2**26

# Judgments
MAX_RATED_CONDITIONS = 20_000
"""In one group, as are the studies."""
MAX_RATED_STUDIES = 200
MAX_JUDGMENT_SLOPES = 2**26
"""Fits × questions × parameters."""
MAX_JUDGED_EFFECTS = 20
MAX_SIMULATED_PARTICIPANTS = 3 * 10**5
MAX_BOOTSTRAP_SAMPLES = 10**7

# Simulation and sweeps
MAX_SIMULATED_ROWS = 10**8
MAX_SIMULATED_EFFECTS = 10**5
MAX_CELL_TRIALS = 10**9
MAX_SPEC_BYTES = 2**20
MAX_SWEPT_CAUSES = 26
MAX_REPLICATES = 2**32
MAX_SWEPT_CELLS = 2**20
"""In a design that is written out as a table, which every analysis but `likelihood` needs."""
MAX_CROSSED_CELLS = 2**16
"""In a design that crosses the levels of its columns."""
MAX_SWEPT_CONDITIONS = 10**6
MAX_EXPERIMENTS = 2000
"""Truths × causes × trials."""
MAX_BACKGROUND_SETTINGS = 1000
MAX_SHARDS = 10**6
MAX_WORKERS = 256

# Figures
MAX_DRAWN_GATES = 80
MAX_DRAWN_VARIABLES = 250
