"""Whatever describes a model → a `Network`: formulas, saved files, links and Bayes nets. And a model → its file."""
