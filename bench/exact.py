"""Slow answers that owe nothing to fastreg, and checks of a fit against them."""

import numpy as np
from scipy import sparse

from bench import data

PEER_GAP = 3e-4  # solvers that aim at a duality gap of 1e-4 by their own measure land within this


def whitened(X, y, weights=None):
    """Return X and y, centred and multiplied by the roots of weights of mean one."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=np.float64)
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights / weights.mean())
    X, y = (values - np.average(values, axis=0, weights=weights) for values in (X, y))
    return X * roots[:, None], y * roots


def ridge(X, y, alpha=0.0, weights=None):
    """Return the coefficients from the singular values; of scaled columns, if they are tall."""
    X, y = whitened(X, y, weights)
    alpha /= 1 if weights is None else weights.mean()
    if X.shape[1] >= len(X):
        left, values, right = np.linalg.svd(X, full_matrices=False)
        kept = values > 1e-12 * values[0]
        return y @ left[:, kept] * (values / (values**2 + alpha + ~kept))[kept] @ right[kept]
    scales = np.sqrt((X * X).sum(axis=0) + alpha)
    scales[scales == 0] = 1
    stacked = np.vstack([X, np.sqrt(alpha) * np.eye(X.shape[1])]) / scales
    return np.linalg.lstsq(stacked, np.pad(y, (0, X.shape[1])), 1e-11)[0] / scales


def coef_of(fit):
    return np.asarray(getattr(fit, "coef_", fit), dtype=np.float64)


def predicts_like(coef, X, digits):
    """Return a check on a model or on bare coefficients, by predictions less their mean."""
    rows = X[:2000] - X[:2000].mean(axis=0)
    check = data.close_to(rows @ coef, digits)
    return lambda fit: check(rows @ coef_of(fit))


def has_gap_under(limit, X, y, weights=None):
    """Return a check on a lasso or an elastic net, at its own alpha."""
    X, y = whitened(X, y, weights)

    def check(model):
        alpha, ratio = getattr(model, "alpha_", None) or model.alpha, getattr(model, "l1_ratio", 1)
        return data.relative_gap(X, y, coef_of(model), alpha, ratio, centre=False) < limit

    return check
