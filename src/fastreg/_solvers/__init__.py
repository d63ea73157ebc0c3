"""Solvers: checked data in, a result record out."""
