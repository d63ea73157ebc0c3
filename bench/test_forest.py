"""Growing a forest and predicting with it."""

import numpy as np
import pytest

import fastreg as fr
from bench import peers


def problem(kind, n=100_000):
    rng = np.random.default_rng(0)
    X = rng.random((2 * n, 20))
    if kind == "mostly 0/1":
        X[:, 2:] = X[:, 2:] < np.linspace(0.5, 0.05, 18)
    y = (
        10 * np.sin(np.pi * X[:, 0] * X[:, 1])
        + 20 * (X[:, 2] - 0.5) ** 2
        + X[:, 3:8] @ [10, 5, 3, 2, 1]
    )
    y += rng.standard_normal(2 * n)
    return X[:n], y[:n], X[n:], y[n:]


def forest(module, n_trees=20):
    return peers.find(f"{module}.RandomForestRegressor")(n_trees, random_state=0, n_jobs=-1)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["continuous", "mostly 0/1"])
def test_growing(race, kind):
    X, y, X_test, y_test = problem(kind)
    errors = []

    def check(model):  # ours comes first, and must be within 1% of every peer
        errors.append(fr.metrics.root_mean_squared_error(y_test, model.predict(X_test)))
        assert errors[0] < 1.01 * errors[-1]
        return True

    race(
        f"20 trees, 100,000 x 20, {kind}",
        lambda: forest("fastreg").fit(X, y),
        {
            "scikit-learn": lambda: forest("sklearn.ensemble").fit(X, y),
            "intelex": lambda: forest("sklearnex.ensemble").fit(X, y),
        },
        check,
        {"fastest": 5},
    )


@pytest.mark.long
@pytest.mark.parametrize(("n", "n_jobs", "target"), [(100_000, -1, 2), (1, 1, 50)])
def test_predicting(race, n, n_jobs, target):
    X, y, X_test, _ = problem("continuous", 20_000)
    ours, theirs = (forest(module, 30).fit(X, y) for module in ("fastreg", "sklearn.ensemble"))
    rows = np.tile(X_test, (5, 1))[:n]
    expected = theirs.predict(rows)
    theirs.set_params(n_jobs=n_jobs)
    race(
        f"forest prediction, {n:,} x 20",
        lambda: ours.predict(rows),
        {"scikit-learn": lambda: theirs.predict(rows)},
        lambda answer: np.abs(answer - expected).mean() < 3,
        {"scikit-learn": target},
    )
