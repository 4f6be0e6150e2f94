"""Theories against people's ratings."""
