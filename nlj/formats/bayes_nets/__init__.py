"""Bayes nets' files, and those of pgmpy and pyAgrum → nodes with tables → circuits."""
