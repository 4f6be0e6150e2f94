"""Marginal likelihoods and posteriors on grids."""
