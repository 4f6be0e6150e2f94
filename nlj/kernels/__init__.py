"""Numerical building blocks on plain arrays. Traceable functions follow their inputs' dtype."""
