"""A model and a table → blocks of counts, whose likelihoods multiply."""
