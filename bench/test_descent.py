"""Descent over rows, stochastic descent and polynomials."""

import numpy as np
import pytest

import fastreg as fr
from bench import data, peers


@pytest.mark.long
@pytest.mark.parametrize("form", ["wide", "sparse"])
def test_descent_over_rows(race, form):
    X, y = data.dense(1000, 20_000) if form == "wide" else data.one_hot()
    model = fr.GradientDescentRegressor(0.01, max_iter=200, tol=0)
    race(
        f"200 descent steps, {form} {X.shape[0]:,} x {X.shape[1]:,}",
        lambda: model.fit(X, y).coef_,
        {"NumPy loop": lambda: peers.descent_loop(X, y, 0.01, 200)},
        data.close_to(peers.descent_loop(X, y, 0.01, 200), 10),
        {"NumPy loop": 1.5},
    )


def test_stochastic_epoch(race):
    X, y = data.dense(1_000_000, 20)
    ours = fr.GradientDescentRegressor(batch_size=1, max_iter=1, tol=0, random_state=0)
    theirs = peers.sklearn("SGDRegressor")(penalty=None, max_iter=1, tol=None, random_state=0)
    cost = np.mean((theirs.fit(X, y).predict(X) - y) ** 2)
    race(
        "one stochastic epoch, 1,000,000 x 20",
        lambda: ours.fit(X, y),
        {"scikit-learn": lambda: theirs.fit(X, y)},
        lambda model: np.mean((model.predict(X) - y) ** 2) <= cost,
        {"scikit-learn": 4},
    )


@pytest.mark.long
def test_polynomial(race):
    X, y = data.dense(1_000_000, 5)
    expand = peers.find("sklearn.preprocessing.PolynomialFeatures")(3, include_bias=False)
    race(
        "degree 3 in 5 columns, 1,000,000 rows",
        lambda: fr.PolynomialRegression(3).fit(X, y).coef_,
        {
            "scikit-learn": lambda: (
                peers.sklearn("LinearRegression")().fit(expand.fit_transform(X), y).coef_
            ),
            "NumPy normal equations": lambda: peers.normal_equations(expand.fit_transform(X), y),
        },
        data.close_to(peers.normal_equations(expand.fit_transform(X), y)),
        {"scikit-learn": 10},
    )
