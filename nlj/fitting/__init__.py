"""Which weights, and which circuit?"""
