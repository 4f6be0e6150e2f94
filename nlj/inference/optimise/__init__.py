"""The modes of a likelihood or a posterior, and what lies around them."""
