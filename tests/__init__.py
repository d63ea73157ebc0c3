"""Tests, named for the behaviour that they pin."""
