"""Circuits in other tools."""
