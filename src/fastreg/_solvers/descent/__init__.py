"""Gradient descent: full batch and stochastic."""
