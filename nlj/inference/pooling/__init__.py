"""Weights that vary over groups: logit ω[group] ~ Normal(μ, σ), sigmoid(μ) ~ the prior, σ ~ HalfNormal(1)."""
