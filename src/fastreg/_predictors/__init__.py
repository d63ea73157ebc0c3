"""Fitted state: all that prediction, inference and model files need, without an estimator."""
