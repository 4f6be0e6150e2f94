"""What follows from a network: diagnoses, interventions, counterfactuals and explanations."""
