"""Independent answers: exact rational arithmetic, and optimality conditions."""

import itertools
from fractions import Fraction

import numpy as np


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values, dtype=float))


def solve_any(A, b):
    """Return some solution of a consistent rational system, and the rank."""
    rows, pivots = np.column_stack([A, b]), []
    for j in range(A.shape[1]):
        k = len(pivots)
        if (i := next((i for i in range(k, len(rows)) if rows[i, j]), None)) is not None:
            rows[[k, i]] = rows[[i, k]]
            rows[k] = rows[k] / rows[k, j]
            for other in set(range(len(rows))) - {k}:
                rows[other] = rows[other] - rows[other, j] * rows[k]
            pivots.append(j)
    x = exact(np.zeros(A.shape[1]))
    x[pivots] = rows[: len(pivots), -1]
    return x, len(pivots)


def exact_moments(X, y, weights=None, centre=True):
    X, y = (a if getattr(a, "dtype", None) == np.dtype(object) else exact(a) for a in (X, y))
    s = exact(np.ones(len(y)) if weights is None else weights)
    x_mean, y_mean = s @ X / s.sum() * centre, s @ y / s.sum() * centre
    centred = X - x_mean
    return (centred.T * s) @ centred, (centred.T * s) @ (y - y_mean), x_mean, y_mean, s.sum()


def exact_ridge(X, y, alpha=0, weights=None, centre=True):
    """Return the minimum-norm coefficients and the intercept, correctly rounded."""
    gram, products, x_mean, y_mean, _ = exact_moments(X, y, weights, centre)
    gram = gram + np.diag(exact(np.broadcast_to(alpha, len(gram))))
    coef, rank = solve_any(gram, products)
    if rank < len(gram):
        coef = gram @ solve_any(gram @ gram, products)[0]
    return coef.astype(float), float(y_mean - x_mean @ coef)


def exact_lasso(X, y, alpha, l1_ratio=1, centre=True):
    """Return the coefficients whose signs meet the optimality conditions."""
    gram, products, *_, n = exact_moments(X, y, centre=centre)
    l1, l2 = (
        n * Fraction(alpha) * Fraction(l1_ratio),
        n * Fraction(alpha) * (1 - Fraction(l1_ratio)),
    )
    gram = gram + l2 * np.eye(len(gram), dtype=int)
    for signs in map(np.array, itertools.product([0, 1, -1], repeat=len(gram))):
        on, coef = signs != 0, exact(np.zeros(len(gram)))
        if on.any():
            coef[on] = solve_any(gram[on][:, on], (products - l1 * signs.astype(object))[on])[0]
        if (coef * signs > 0)[on].all() and (abs(products - gram @ coef) <= l1).all():
            return coef.astype(float)
    raise AssertionError("no sign pattern is optimal")


def exact_minimum(gram, products, l1, lower, upper):
    """Minimise w'Gw / 2 - b'w + l1'|w| within bounds, for a positive definite rational G.

    Each round moves one coefficient to its own minimum, and then the free ones to theirs.
    """
    p = len(products)
    coef = np.array([min(max(Fraction(0), lower[j]), upper[j]) for j in range(p)])

    def best_alone(j):
        pull = products[j] - gram[j] @ coef + gram[j, j] * coef[j]
        shrunk = max(abs(pull) - l1[j], 0) * (1 if pull > 0 else -1) / gram[j, j]
        return min(max(shrunk, lower[j]), upper[j])

    while (j := next((j for j in range(p) if best_alone(j) != coef[j]), None)) is not None:
        coef[j], length = best_alone(j), 0
        while length < 1:
            signs = np.array([(w > 0) - (w < 0) for w in coef], dtype=object)
            free = [j for j in range(p) if lower[j] < coef[j] < upper[j] and (coef[j] or not l1[j])]
            if not free:
                break
            step = solve_any(gram[free][:, free], (products - gram @ coef - l1 * signs)[free])[0]
            lengths = [
                (stop - coef[j]) / move
                for j, move in zip(free, step, strict=True)
                for stop in (lower[j], upper[j], *[0][: l1[j] > 0])
                if move and abs(stop) < np.inf
            ]
            length = min([1, *(t for t in lengths if t > 0)])
            coef[free] += length * step
    return coef


def relative_gap(X, y, coef, alpha, l1_ratio=1.0, weights=None, centre=True):
    """Return the elastic net's duality gap over the variance of y, from the data alone."""
    X = X.toarray() if hasattr(X, "toarray") else X
    s = np.ones(len(y)) if weights is None else weights
    roots = np.sqrt(s / s.sum())
    X = (X - centre * np.average(X, 0, s)) * roots[:, None]
    y = (y - centre * np.average(y, 0, s)) * roots
    l1, l2, residual = alpha * l1_ratio, alpha * (1 - l1_ratio), y - X @ coef
    squares = residual @ residual + l2 * coef @ coef
    shrink = l1 / max(l1, np.abs(X.T @ residual - l2 * coef).max())
    dual = shrink * residual @ y - shrink**2 * squares / 2
    return (squares / 2 + l1 * np.abs(coef).sum() - dual) / (y @ y)


def refit_errors(new, alphas, X, y, splits, weights=None):
    s = np.ones(len(y)) if weights is None else weights
    return np.array(
        [
            [
                np.average((new(a).fit(X[i], y[i], s[i]).predict(X[k]) - y[k]) ** 2, weights=s[k])
                for i, k in splits
            ]
            for a in alphas
        ]
    )


def make(n, p, correlation=0.0, density=1.0, noise=0.5, seed=0):
    """Return features with a common factor, and a y that depends on up to five of them."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + 1
    X = (X + np.sqrt(correlation) * rng.normal(size=(n, 1))) * (rng.random((n, p)) < density)
    return X, X[:, :5] @ [3, -2, 1.5, 1, -1][:p] + 2 + noise * rng.normal(size=n)


def assert_same_fit(a, b, rtol=1e-9):
    scale = max(np.abs(b.coef_).max(), 1e-300)
    np.testing.assert_allclose(a.coef_, b.coef_, rtol=rtol, atol=rtol * scale)
    np.testing.assert_allclose(a.intercept_, b.intercept_, rtol=rtol, atol=10 * rtol * scale)
