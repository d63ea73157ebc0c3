"""Folds, and the searches that choose a setting on them."""
