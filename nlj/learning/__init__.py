"""Which circuit do the data call for?"""
