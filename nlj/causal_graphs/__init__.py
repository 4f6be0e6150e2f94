"""Which causal graph is true, and which intervention would best tell."""
