"""Seeded problems, and checks of their answers."""

import numpy as np
from scipy import sparse


def dense(n, p, correlation=0.0, n_active=None, noise=1.0, order="C"):
    """Return X whose neighbouring columns are correlated, and a y linear in some of them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((p, n))
    for j in range(1, p if correlation else 0):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    coef = np.zeros(p)
    coef[rng.choice(p, n_active or p, replace=False)] = rng.standard_normal(n_active or p)
    return np.asarray(X.T, order=order), coef @ X + 3 + noise * rng.standard_normal(n)


def heavy_tailed(n, p, kind="plain"):
    """Return X, a y with t errors, and counts. A `kind` makes a sample of the rows misleading."""
    rng = np.random.default_rng(0)
    X = np.exp(rng.standard_normal((n, p))) if kind == "skewed" else rng.standard_normal((n, p))
    for j, count in enumerate((5, 12, 40, 200) if kind == "rare" else ()):
        X[:, j] = rng.permutation(n) < count
    linear = X @ rng.standard_normal(p)
    spread = np.exp(X[:, 0]) if kind == "unequal" else 1
    y = linear + spread * rng.standard_t(3, n)
    means = np.exp(1 + np.tanh((linear - linear.mean()) / linear.std() / 2))
    counts = rng.poisson(means * (rng.gamma(2, 0.5, n) if kind == "unequal" else 1)).astype(float)
    order = np.argsort(y) if kind == "sorted" else slice(None)
    return X[order], y[order], counts[order]


def one_hot(n=73_000, sizes=(2000, 1000, 600, 300, 120, 50, 20, 7, 3)):
    """Return the dummies of factors whose levels have Zipf frequencies."""
    rng = np.random.default_rng(0)
    codes = [rng.choice(k, n, p=(f := 1 / np.arange(1, k + 1)) / f.sum()) for k in sizes]
    indices = (np.transpose(codes) + np.cumsum([0, *sizes[:-1]])).ravel().astype(np.int32)
    indptr = np.arange(0, len(indices) + 1, len(sizes), dtype=np.int32)
    X = sparse.csr_matrix((np.ones(len(indices)), indices, indptr), shape=(n, sum(sizes)))
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)


def scattered(n, p, n_entries, n_active=200):
    rng = np.random.default_rng(0)
    where = rng.integers(n, size=n_entries), rng.integers(p, size=n_entries)
    X = sparse.csc_matrix((rng.standard_normal(n_entries), where), shape=(n, p))
    return X, X[:, :n_active] @ rng.standard_normal(n_active) + 0.1 * rng.standard_normal(n)


def alpha_max(X, y):
    return np.abs(X.T @ (y - y.mean())).max() / len(y)


def relative_gap(X, y, coef, alpha, l1_ratio=1.0, centre=True):
    """Return the elastic net's duality gap as a share of the variance of y."""
    n, residual = len(y), y - X @ coef
    if centre:
        y, residual = y - y.mean(), residual - residual.mean()
    l1, l2 = n * alpha * l1_ratio, n * alpha * (1 - l1_ratio)
    correlations = X.T @ residual
    squares = residual @ residual + l2 * coef @ coef
    shrink = l1 / max(l1, np.abs(correlations - l2 * coef).max())
    dual = shrink * residual @ y - shrink**2 * squares / 2
    if l2:
        excess = np.maximum(np.abs(correlations) - l1, 0)
        dual = max(dual, residual @ y - residual @ residual / 2 - excess @ excess / (2 * l2))
    return (squares / 2 + l1 * np.abs(coef).sum() - dual) / (y @ y)


def close_to(expected, digits=8):
    """Return a check that an answer has that many digits, measured by its largest value."""
    limit = 10.0**-digits * np.abs(expected).max()
    return lambda answer: np.abs(np.asarray(answer) - expected).max() <= limit
