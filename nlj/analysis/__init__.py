"""The questions that are put to a model and a table: its marginal likelihood, its weights, its predictions."""
