"""Marginal likelihoods and posteriors by Monte Carlo."""
