"""The tops of likelihoods, for fits and for the integrals that are centred on them."""
