"""The methods, each named as a textbook would, and the planner that chooses among them."""
