"""Frames, groups, serving and streams."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fastreg as fr
from bench import data, peers, report


def frame_and_pipeline(n):
    X, y = data.dense(n, 8)
    rng, frame = np.random.default_rng(1), pd.DataFrame(X).add_prefix("x")
    for name, size in {"city": 200, "carrier": 15, "class": 3}.items():
        codes = rng.integers(size, size=n)
        frame[name] = np.array([f"{name} {k}" for k in range(size)])[codes]
        y += rng.standard_normal(size)[codes]
    one_hot = peers.find("sklearn.preprocessing.OneHotEncoder")()
    encode = peers.find("sklearn.compose.make_column_transformer")(
        (one_hot, ["city", "carrier", "class"]), remainder="passthrough"
    )
    return (
        frame,
        y,
        peers.find("sklearn.pipeline.make_pipeline")(encode, peers.sklearn("Ridge")(tol=1e-8)),
    )


def test_frame(race):
    frame, y, pipeline = frame_and_pipeline(500_000)
    check = data.close_to(pipeline.fit(frame, y).predict(frame[:100]), 4)
    race(
        "Ridge, frame of 500,000 rows with text",
        lambda: fr.Ridge().fit(frame, y),
        {"scikit-learn": lambda: pipeline.fit(frame, y)},
        lambda model: check(model.predict(frame[:100])),
        {"scikit-learn": 5},
    )


def test_predict_one(race):
    frame, y, pipeline = frame_and_pipeline(20_000)
    model, first = fr.Ridge().fit(frame, y), frame[:1]
    row = first.to_dict("records")[0]
    race(
        "predict_one, 11 columns",
        lambda: model.predict_one(row),
        {"scikit-learn": lambda: pipeline.predict(first)},
        data.close_to(pipeline.fit(frame, y).predict(first), 4),
        {"scikit-learn": 100},
    )


def test_groups(race):
    X, y = data.dense(1_000_000, 5)
    groups = np.random.default_rng(1).integers(10_000, size=len(y))

    def loop():
        order = np.argsort(groups)
        rows, targets = np.column_stack([X, np.ones(len(y))])[order], y[order]
        edges = np.searchsorted(groups[order], np.arange(10_001))
        spans = map(slice, edges[:-1], edges[1:], strict=True)
        return np.array([np.linalg.lstsq(rows[span], targets[span])[0][:-1] for span in spans])

    race(
        "10,000 groups in 1,000,000 x 5",
        lambda: fr.GroupedRegressor().fit(X, y, groups=groups).coef_,
        {"NumPy loop": loop},
        data.close_to(loop()),
        {"NumPy loop": 10},
    )


@pytest.mark.parametrize("estimator", [fr.LinearRegression(), fr.Lasso(0.1)], ids=repr)
def test_conformal(race, estimator):
    """The peer is the bound: five fits."""
    X, y = data.dense(1_000_000, 20)
    fitted = peers.sklearn(type(estimator).__name__)(
        **{"alpha": 0.1} if hasattr(estimator, "alpha") else {}
    ).fit(X, y)
    margin, first = np.quantile(y - fitted.predict(X), 0.95), fitted.predict(X[:1])

    def bound():
        for _ in range(5):
            estimator.fit(X, y)
        return margin

    race(
        f"conformal {type(estimator).__name__}, 1,000,000 x 20",
        lambda: fr.ConformalRegressor(estimator).fit(X, y).predict_interval(X[:1], 0.9)[1] - first,
        {"five fits": bound},
        data.close_to(margin, 2.5),
        {"five fits": 1},
    )


@pytest.mark.long
def test_stream():
    output = subprocess.check_output([sys.executable, "-m", "bench.stream"], text=True)
    assert "200,000,000 rows" in output
    report.NOTES.append(output.strip())
