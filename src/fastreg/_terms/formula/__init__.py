"""Formulas: terms as data, parsed once, learnt from rows, and computed by the kernels."""
