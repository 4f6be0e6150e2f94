"""`Network`, and the questions that it answers."""
