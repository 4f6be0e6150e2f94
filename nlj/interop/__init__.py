"""Models out to other tools: Bayes-net libraries, NumPyro, and full tables of probabilities."""
