"""Many simulated data sets, and what their analyses say."""
