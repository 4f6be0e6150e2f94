"""Files and data frames → cells: distinct feature patterns with their events and trials."""
