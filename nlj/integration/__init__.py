"""Cells and a prior → an integral."""
