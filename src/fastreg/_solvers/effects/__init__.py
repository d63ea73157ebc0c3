"""Least squares and ridge with many levels, by eliminating the factors' effects."""
