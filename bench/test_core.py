"""Least squares, ridge, one lasso, batch descent, metrics, prediction and start-up."""

import subprocess
import sys

import numpy as np
import pytest

import fastreg as fr
from bench import data, exact, peers


@pytest.mark.parametrize(
    ("n", "p", "targets"),
    [
        (1_000_000, 20, {"fastest": 2, "NumPy lstsq": 15}),
        pytest.param(200_000, 200, {"fastest": 2}, marks=pytest.mark.long),
        (100, 5, {"scikit-learn": 15}),
    ],
)
@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_least_squares(race, name, n, p, targets):
    X, y = data.dense(n, p)
    alpha = float(name == "Ridge")
    rivals = {
        "NumPy normal equations": lambda: peers.normal_equations(X, y, alpha),
        "scikit-learn": lambda: peers.sklearn(name)().fit(X, y).coef_,
        "intelex": lambda: peers.find(f"sklearnex.linear_model.{name}")().fit(X, y).coef_,
    }
    if not alpha:
        ones = np.column_stack([X, np.ones(n)])
        rivals["NumPy lstsq"] = lambda: np.linalg.lstsq(ones, y)[0][:-1]
    check = data.close_to(exact.ridge(X, y, alpha))
    race(
        f"{name}, {n:,} x {p}", lambda: getattr(fr, name)().fit(X, y).coef_, rivals, check, targets
    )


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_many_targets(race, name):
    X, Y = data.dense(250, 3)[0], np.random.default_rng(0).standard_normal((250, 8000))
    rivals = {"scikit-learn": lambda: peers.sklearn(name)().fit(X, Y).coef_}
    race(
        f"{name}, 250 x 3, 8,000 targets",
        lambda: getattr(fr, name)().fit(X, Y).coef_,
        rivals,
        data.close_to(rivals["scikit-learn"]()),
        {"fastest": 2},
    )


def test_one_lasso(race):
    X, y = data.dense(1_000_000, 20)
    race(
        "Lasso, 1,000,000 x 20",
        lambda: fr.Lasso(0.1).fit(X, y).coef_,
        {"scikit-learn": peers.lasso_fits(X, y, 0.1)["scikit-learn"]},
        lambda coef: data.relative_gap(X, y, coef, 0.1) < exact.PEER_GAP,
        {"scikit-learn": 5},
        lambda coef: data.relative_gap(X, y, coef, 0.1) < 1e-10,
    )


def test_batch_descent(race):
    X, y = data.dense(100_000, 20)
    model = fr.GradientDescentRegressor(0.002, max_iter=1000, tol=0)
    race(
        "1,000 descent steps, 100,000 x 20",
        lambda: model.fit(X, y).coef_,
        {"NumPy loop": lambda: peers.descent_loop(X, y, 0.002, 1000)},
        data.close_to(peers.descent_loop(X, y, 0.002, 1000), 10),
        {"NumPy loop": 100},
    )


@pytest.mark.parametrize(
    ("name", "n", "target"),
    [
        ("r2_score", 10_000_000, 5),
        ("mean_squared_error", 10_000_000, 3),
        ("r2_score", 1000, 2),
        ("mean_squared_error", 1000, 2),
    ],
)
def test_metric(race, name, n, target):
    y, noise = np.random.default_rng(0).standard_normal((2, n))
    fitted, ours = y + noise / 3, getattr(fr.metrics, name)
    by_hand = {
        "r2_score": lambda: 1 - np.sum((y - fitted) ** 2) / np.sum((y - y.mean()) ** 2),
        "mean_squared_error": lambda: np.mean((y - fitted) ** 2),
    }[name]
    rivals = {
        "NumPy": by_hand,
        "scikit-learn": lambda: peers.find(f"sklearn.metrics.{name}")(y, fitted),
    }
    check = data.close_to(by_hand(), 12)
    race(f"{name}, {n:,} values", lambda: ours(y, fitted), rivals, check, {"NumPy": target})


@pytest.mark.parametrize(("n", "targets"), [(1_000_000, {"NumPy": 1}), (1, {"scikit-learn": 15})])
def test_predict(race, n, targets):
    X, y = data.dense(max(n, 100), 20)
    ours, theirs = fr.Ridge().fit(X, y), peers.sklearn("Ridge")().fit(X, y)
    X, coef, intercept = X[:n], theirs.coef_, theirs.intercept_
    rivals = {"NumPy": lambda: X @ coef + intercept, "scikit-learn": lambda: theirs.predict(X)}
    check = data.close_to(X @ coef + intercept)
    race(f"predict, {n:,} x 20", lambda: ours.predict(X), rivals, check, targets)


def test_start_up(race):
    def fit_with(module):
        code = f"import {module} as m; print(m.LinearRegression().fit([[1], [2]], [3, 5]).coef_[0])"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    race(
        "import and one small fit",
        lambda: fit_with("fastreg"),
        {"scikit-learn": lambda: fit_with("sklearn.linear_model")},
        data.close_to(2.0),
        {"scikit-learn": 3},
    )
