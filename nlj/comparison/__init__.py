"""Which model do the data favour?"""
