"""Files and frames → a table, and back."""
