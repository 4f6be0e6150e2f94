"""Formulas, their variables, the circuits and graphs that they describe, and priors on their weights."""
