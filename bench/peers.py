"""The peers. Each is imported when it is first called, so that a missing one is only absent."""

import importlib

import numpy as np


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def sklearn(name):
    return find(f"sklearn.linear_model.{name}")


def lstsq(X, y):
    return np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), y)[0][:-1]


def normal_equations(X, y, alpha=0.0, weights=None):
    centred = X - np.average(X, axis=0, weights=weights)
    y = y - np.average(y, axis=0, weights=weights)
    if weights is not None:
        centred *= np.sqrt(weights)[:, None]
        y = y * np.sqrt(weights)
    if X.shape[1] > len(X):
        products = centred @ centred.T + (not alpha)
        return centred.T @ np.linalg.solve(products + alpha * np.eye(len(X)), y)
    return np.linalg.solve(centred.T @ centred + alpha * np.eye(X.shape[1]), centred.T @ y)


def descent_loop(X, y, rate, n_steps):
    coef, intercept = np.zeros(X.shape[1]), 0.0
    for _ in range(n_steps):
        error = X @ coef + intercept - y
        coef -= rate / len(y) * (X.T @ error)
        intercept -= rate * error.mean()
    return coef


def lasso_fits(X, y, alpha, l1_ratio=1.0, tol=1e-4):
    """Return single fits by each sparse solver, in the layout that it likes best.

    Iterations are capped at some seconds' worth. A peer that stops short is shown as inexact.
    """
    X = np.asfortranarray(X) if isinstance(X, np.ndarray) else X.tocsc()
    common = {"alpha": alpha} if l1_ratio == 1 else {"alpha": alpha, "l1_ratio": l1_ratio}
    name = "Lasso" if l1_ratio == 1 else "ElasticNet"
    tall = isinstance(X, np.ndarray) and len(X) > 20 * X.shape[1]
    return {
        "scikit-learn": lambda: (
            sklearn(name)(**common, tol=tol, max_iter=2000, precompute=tall).fit(X, y).coef_
        ),
        "celer": lambda: (
            find(f"celer.{name}")(**common, tol=tol, max_iter=15, max_epochs=100).fit(X, y).coef_
        ),
        "skglm": lambda: (
            find(f"skglm.{name}")(**common, tol=10 * tol * alpha, max_iter=15, max_epochs=200)
            .fit(X, y)
            .coef_
        ),
    }
