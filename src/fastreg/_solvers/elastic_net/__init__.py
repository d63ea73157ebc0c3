"""Routes for an L1 penalty, and for bounds."""
