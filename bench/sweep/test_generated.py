"""Every estimator and metric over shapes, forms and conditioning.

Each case changes one thing from a tall, clean, C-ordered array. Peers that miss the answer by
more than the case allows do not count.
"""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastreg as fr
from bench import data, exact, peers
from bench.sweep.races import OTHER_LOSSES, RACES, Case

pytestmark = pytest.mark.filterwarnings("ignore")
TALL = 130_000, 37
SHAPES = {
    "tiny": (45, 3),
    "tall": TALL,
    "square": (700, 640),
    "wide": (170, 3100),
    "small and wide": (35, 90),
    "one column": (310_000, 1),
    "ten times the rows": (1_300_000, 37),
}
NOT_TALL = "square", "wide", "small and wide"
FORMS = {
    "Fortran": np.asfortranarray,
    "float32": np.float32,
    "sparse": sparse.csr_matrix,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": pl.DataFrame,
}
CASES = [*SHAPES, *FORMS, "weighted", "dependent dummies", "badly scaled"]


def problem(case, shrink=1):
    """Return X as the user holds it, the same as a float64 array, y, and the weights."""
    n, p = SHAPES.get(case, TALL)
    X, y = data.dense(n // shrink if n > 1000 else n, p, 0.3, min(p, 12))
    rng = np.random.default_rng(1)
    if case == "sparse":
        X *= rng.random(X.shape) < 0.06
        y = X @ rng.standard_normal(p) + rng.standard_normal(len(X))
    elif case == "dependent dummies":
        X[:, :9] = np.eye(9)[rng.integers(9, size=len(X))]
    elif case == "badly scaled":
        X = (X + 50) * np.geomspace(1e-3, 1e4, p)
    elif case == "float32":
        X = X.astype(np.float32).astype(np.float64)
    return FORMS.get(case, np.asarray)(X), X, y, rng.random(len(X)) if case == "weighted" else None


def rivals(modules, name, X, y, weights, **options):
    def fit(module):
        return lambda: peers.find(f"{module}.{name}")(**options).fit(X, y, sample_weight=weights)

    return {peer: fit(module) for peer, module in modules.items()}


SKLEARN = {"scikit-learn": "sklearn.linear_model"}
every_case = pytest.mark.parametrize("case", CASES)


@every_case
@pytest.mark.parametrize("name", RACES)
def test_linear(race, name, case):
    if name in OTHER_LOSSES and case in (*NOT_TALL, "ten times the rows"):
        pytest.skip("the fit is exact, or the peers take minutes")
    X, plain, y, weights = problem(
        case, 12 if name in ("HuberRegressor", "QuantileRegressor") else 1
    )
    RACES[name](race, Case(case, X, y, weights, lambda _: plain), name)


@every_case
def test_descent(race, case):
    X, plain, y, weights = problem(case)

    def ours():
        return fr.GradientDescentRegressor().fit(X, y, weights)

    others = rivals(SKLEARN, "SGDRegressor", X, y, weights, penalty=None)
    others["scikit-learn lsqr"] = rivals(
        SKLEARN, "Ridge", X, y, weights, alpha=0, solver="lsqr", tol=1e-8
    )["scikit-learn"]
    check = exact.predicts_like(exact.ridge(plain, y, 0, weights), plain, 1.5)
    race(f"GradientDescentRegressor, {case}", ours, others, check)


@pytest.mark.parametrize("case", [case for case in CASES if case not in NOT_TALL])
@pytest.mark.parametrize("name", ["PolynomialRegression", "PolynomialRegressionCV"])
def test_polynomial(race, name, case):
    X, plain, y, weights = problem(case, shrink=10)
    validated = name.endswith("CV")
    pipeline = peers.find("sklearn.pipeline.Pipeline")(
        [
            ("terms", peers.find("sklearn.preprocessing.PolynomialFeatures")(2)),
            ("fit", peers.sklearn("Ridge")(1e-9, tol=1e-8)),
        ]
    )
    if validated:
        pipeline = peers.find("sklearn.model_selection.GridSearchCV")(
            pipeline, {"terms__degree": [1, 2]}
        )

    def ours():
        return getattr(fr, name)([1, 2] if validated else 2).fit(X, y, weights)

    others = {
        "scikit-learn": lambda: pipeline.fit(
            X, y, **{} if weights is None else {"fit__sample_weight": weights}
        )
    }
    expand = peers.find("sklearn.preprocessing.PolynomialFeatures")

    @cache
    def fitted(degree):
        terms = expand(degree).fit_transform(plain - plain.mean(axis=0))
        return terms[:500] @ exact.ridge(terms, y, 0, weights)

    def check(model):
        degree = getattr(
            model, "degree_", getattr(model, "best_params_", {}).get("terms__degree", 2)
        )
        ours, theirs = model.predict(X[:500]), fitted(degree)
        return data.close_to(theirs - theirs.mean(), 1.5)(ours - ours.mean())

    race(f"{name}, {case}", ours, others, check)


@every_case
@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "RandomForestRegressor"])
def test_trees(race, name, case):
    X, _, y, weights = problem(case, shrink=25)
    options, modules = {}, {"scikit-learn": "sklearn.tree"}
    if name == "RandomForestRegressor":
        options = {"n_estimators": 8, "n_jobs": 1 if case == "tiny" else -1}
        modules = {"scikit-learn": "sklearn.ensemble", "intelex": "sklearnex.ensemble"}
    race(
        f"{name}, {case}",
        lambda: getattr(fr, name)(**options).fit(X, y, weights),
        rivals(modules, name, X, y, weights, **options),
        lambda model: model.score(X, y) > 0.5,
    )


@pytest.mark.parametrize("case", [case for case in CASES if case not in NOT_TALL])
def test_groups(race, case):
    X, plain, y, weights = problem(case)
    groups = np.random.default_rng(0).integers(len(y) // 170 + 2, size=len(y))

    def fit(rows):
        if weights is None:
            return np.linalg.lstsq(plain[rows] - plain[rows].mean(axis=0), y[rows])[0]
        roots, centred = (
            np.sqrt(weights[rows]),
            plain[rows] - np.average(plain[rows], 0, weights[rows]),
        )
        return np.linalg.lstsq(centred * roots[:, None], y[rows] * roots)[0]

    def loop():
        order = np.argsort(groups)
        return np.array(
            [fit(rows) for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)]
        )

    def ours():
        return fr.GroupedRegressor().fit(X, y, weights, groups).coef_

    race(f"GroupedRegressor, {case}", ours, {"NumPy loop": loop}, data.close_to(loop(), 6))


BY_HAND = {
    "residuals": lambda a, b, s: np.subtract(a, b, dtype=float),
    "residual_sum_of_squares": lambda a, b, s: np.sum(
        (a - b) ** 2 if s is None else s * (a - b) ** 2
    ),
    "mean_squared_error": lambda a, b, s: np.average((a - b) ** 2, weights=s),
    "root_mean_squared_error": lambda a, b, s: np.sqrt(np.average((a - b) ** 2, weights=s)),
    "mean_absolute_error": lambda a, b, s: np.average(abs(a - b), weights=s),
    "max_error": lambda a, b, s: np.max(abs(a - b)),
    "r2_score": lambda a, b, s: (
        1
        - np.average((a - b) ** 2, weights=s)
        / np.average((a - np.average(a, weights=s)) ** 2, weights=s)
    ),
    "adjusted_r2_score": lambda a, b, s: (
        1 - (1 - BY_HAND["r2_score"](a, b, s)) * (len(a) - 1) / (len(a) - 4)
    ),
}
METRIC_CASES = ["tiny", "tall", "ten times the rows", "float32", "weighted", "pandas", "Polars"]


def outcomes(case):
    """Return true and predicted values as the user holds them, and the weights."""
    a, b, weights = np.random.default_rng(0).random((3, SHAPES.get(case, TALL)[0]))
    form = {"float32": np.float32, "pandas": pd.Series, "Polars": pl.Series}.get(case, np.asarray)
    return form(a), form(b), weights if case == "weighted" else None


@pytest.mark.parametrize(
    ("name", "case"),
    [
        pair
        for pair in itertools.product(BY_HAND, METRIC_CASES)
        if pair != ("residuals", "weighted")
    ],
)
def test_metrics(race, name, case):
    (a, b, weights), metric = outcomes(case), getattr(fr.metrics, name)
    options = {} if weights is None else {"sample_weight": weights}
    if name == "adjusted_r2_score":
        options["n_features"] = 3
    race(
        f"{name}, {case}",
        lambda: metric(a, b, **options),
        {"NumPy": lambda: BY_HAND[name](np.asarray(a), np.asarray(b), weights)},
        data.close_to(BY_HAND[name](np.asarray(a, float), np.asarray(b, float), weights), 5),
    )


@pytest.mark.parametrize("case", METRIC_CASES)
def test_evaluate(race, case):
    a, b, weights = outcomes(case)
    names = ["r2_score", "mean_squared_error", "mean_absolute_error", "max_error"]

    def ours():
        scores = fr.metrics.evaluate(a, b, sample_weight=weights)
        return [scores[name] for name in names]

    def by_hand():
        truth = np.asarray(a)
        errors = abs(truth - np.asarray(b))
        mse = np.average(errors**2, weights=weights)
        variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
        return [1 - mse / variance, mse, np.average(errors, weights=weights), errors.max()]

    race(f"evaluate, {case}", ours, {"NumPy": by_hand}, data.close_to(by_hand(), 5))
