"""The optimality conditions of the losses other than squares, recomputed from X and y."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def _with_ones(X, centre):
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)
    return np.c_[X, np.ones((len(X), int(centre)))].astype(np.longdouble)


def _parameters(model):
    return np.append(model.coef_, [model.intercept_] * model.fit_intercept).astype(np.longdouble)


def _relative(A, scores, sizes, ridge):
    gradient = A.T @ scores - np.pad(ridge, (0, A.shape[1] - len(ridge)))
    return float(np.max(np.abs(gradient) / (np.abs(A).T @ sizes + 1e-300)))


def tweedie_violation(model, X, y, weights=None):
    """Return the largest entry of the gradient, as a share of its terms."""
    A, weights = _with_ones(X, model.fit_intercept), np.ones(len(y)) if weights is None else weights
    power = {"PoissonRegressor": 1, "GammaRegressor": 2}.get(type(model).__name__) or model.power
    link = getattr(model, "link", "log")
    is_log = link == "log" or (link == "auto" and power > 0)
    mean = np.exp(A @ _parameters(model)) if is_log else A @ _parameters(model)
    gains = weights * mean ** (is_log - power)
    ridge = model.alpha * weights.sum() * model.coef_
    return _relative(A, gains * (y - mean), gains * (np.abs(y) + np.abs(mean)), ridge)


def huber_violation(model, X, y, weights=None):
    """Return the same for the coefficients and the scale."""
    A, weights = _with_ones(X, model.fit_intercept), np.ones(len(y)) if weights is None else weights
    psi = np.clip((y - A @ _parameters(model)) / model.scale_, -model.epsilon, model.epsilon)
    of_scale = abs(float(weights @ psi**2 / weights.sum()) - 1)
    return max(of_scale, _relative(A, weights * psi, weights, model.alpha * model.coef_))


def pinball_objective(model, X, y, weights=None):
    residuals, q = y - _with_ones(X, model.fit_intercept) @ _parameters(model), model.quantile
    losses = np.maximum(q * residuals, (q - 1) * residuals)
    return float(np.average(losses, weights=weights) + model.alpha * np.abs(model.coef_).sum())


def least_pinball(X, y, quantile, alpha=0.0, weights=None, centre=True):
    """Return the optimum of the primal linear programme."""
    A, n = sparse.csr_array(_with_ones(X, centre).astype(float)), len(y)
    weights = np.ones(n) if weights is None else weights / np.mean(weights)
    l1 = np.append(np.full(X.shape[1], alpha * n), [0] * centre)
    costs = np.concatenate([l1, l1, quantile * weights, (1 - quantile) * weights])
    equations = sparse.hstack([A, -A, sparse.eye_array(n), -sparse.eye_array(n)])
    tolerances = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    return linprog(costs, A_eq=equations, b_eq=y, options=tolerances).fun / n


def quantile_violation(model, X, y):
    """Return how far outside its bounds the dual of a vertex lies, for y without ties."""
    A, q = _with_ones(X, True).astype(float), model.quantile
    residuals = y - A @ _parameters(model).astype(float)
    basis = np.abs(residuals) <= 1e-11 * np.abs(y).mean()
    pull = A[~basis].T @ (q - (residuals[~basis] < 0))
    dual = np.linalg.lstsq(A[basis].T, -pull)[0]
    return max(np.abs(A[basis].T @ dual + pull).max(), (dual - q).max(), (q - 1 - dual).max())
