"""Losses other than squares, each solved as a sequence of weighted least-squares problems."""
