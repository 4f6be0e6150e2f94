"""Exact sums over a network: its reduction, an order of elimination, and the junction tree."""
