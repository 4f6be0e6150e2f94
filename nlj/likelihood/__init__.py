"""Gates, circuits and their likelihoods, on arrays alone. Each kernel is written once, for NumPy and JAX."""
