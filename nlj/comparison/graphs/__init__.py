"""Which causal graph produced the data? Its evidence is a product over its nodes, given the weights that they share."""
