"""Every estimator and metric on many inputs: `pytest --benchmark --sweep`."""
