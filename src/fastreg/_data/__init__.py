"""Turns what users hold into one checked `Design`."""
