"""The estimators: parameters in, one solver call, fitted attributes out."""
