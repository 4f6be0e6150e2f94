"""Formulas, the circuits that they describe, and priors on their weights."""
