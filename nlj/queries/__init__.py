"""What follows from a network: reduction, triangulation, the junction tree and counterfactuals."""
