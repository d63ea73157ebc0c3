"""Eliminating factors gives what one dense matrix gives, by every way of solving for them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr
from fastreg._solvers import plan
from fastreg._solvers.effects import leverages, reduced
from tests.panels import many_levels, panels, workers
from tests.tables import dummies

pytestmark = pytest.mark.filterwarnings("ignore:The term .* rests on too few clusters")


def least_norm(X, y, weights, alpha, centre):
    """Return the coefficients and the intercept, by the SVD."""
    weights = np.ones(len(y)) if weights is None else weights
    means = np.average(np.c_[X, y], axis=0, weights=weights) * centre
    rows = (np.c_[X, y] - means) * np.sqrt(weights)[:, None]
    u, values, turn = np.linalg.svd(rows[:, :-1], full_matrices=False)
    gains = np.where(values > 1e-11 * values[0], values / (values**2 + alpha + 1e-300), 0)
    coef = turn.T @ (gains * (u.T @ rows[:, -1]))
    return np.append(coef, means[-1] - means[:-1] @ coef)


@pytest.mark.parametrize("route", [plan.ELIMINATION, plan.PRECISE_ELIMINATION])
@given(panel=panels(), alpha=st.sampled_from([0, 0, 1e-14, 1e-7, 2.0]), centre=st.booleans())
def test_elimination_gives_the_fit_of_least_norm(route, panel, alpha, centre):
    X, y, weights, _ = panel.data()
    if weights is not None:
        X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    X = panel.as_text(X)
    with plan.forcing(route):
        model = fr.Ridge(alpha, fit_intercept=centre).fit(X, y, weights)
    columns = pd.get_dummies(X, prefix_sep="=", dtype=float)[model._predictor().terms.labels()]
    expected = least_norm(columns.to_numpy(), y, weights, alpha, centre)
    assert_allclose([*model.coef_, model.intercept_], expected, 0, 1e-8)


@given(panel=panels(), centre=st.booleans())
def test_a_summary_does_not_depend_on_the_route(panel, centre):
    X, y, weights, clusters = panel.data()
    X, dense = panel.as_text(X), fr.LinearRegression(fit_intercept=centre)
    with plan.forcing(plan.ELIMINATION):
        eliminated = fr.LinearRegression(fit_intercept=centre).fit(X, y, weights)
    assert eliminated.rank_ == dense.fit(X, y, weights).rank_
    cases = [{"cov": cov} for cov in ("classical", "HC1", "HC3", "HAC")]
    for case in [*cases, *({"cov": "cluster", "groups": own} for own in clusters)]:
        ours, expected = (model.summary(X, y, weights, **case) for model in (eliminated, dense))
        assert (ours.terms, ours.df_model, ours.centred) == (
            expected.terms,
            expected.df_model,
            expected.centred,
        )
        for name in "coef", "estimable", "stderr", "covariance", "f", "adjusted_r2", "aic":
            assert_allclose(
                getattr(ours, name), getattr(expected, name), 1e-7, 1e-9, err_msg=f"{name} {case}"
            )
    new = X[np.ones(len(y), bool) if weights is None else weights > 0].reset_index(drop=True)
    new["firm"] = new.firm[::-1].array
    assert_allclose(eliminated.predict_interval(new), dense.predict_interval(new), 1e-8)


@given(panel=panels(nested=st.just(False)))
def test_a_diagnosis_does_not_depend_on_the_route(panel):
    X, y, weights, _ = panel.data()
    X, y = panel.as_text(X), y + X.a.to_numpy() ** 2
    expected = fr.diagnose(model := fr.LinearRegression().fit(X, y, weights), X, y, weights)
    with plan.forcing(plan.ELIMINATION):
        ours = fr.diagnose(model, X, y, weights)
    assert_allclose(ours.leverage, expected.leverage, 0, 1e-9)
    assert ours.terms == expected.terms
    assert_allclose(ours.vif, expected.vif, 1e-7)
    for name, check in expected.checks.items():
        assert_allclose(
            [ours[name].statistic, ours[name].p], [check.statistic, check.p], 1e-6, err_msg=name
        )


@given(panel=panels(), standardize=st.booleans(), cv=st.sampled_from([None, 3]))
def test_ridge_cv_does_not_depend_on_the_route(panel, standardize, cv):
    X, y, weights, _ = panel.data()
    data = panel.as_text(X), np.c_[y, X.a], weights
    models = [
        fr.RidgeCV([0.7], cv=cv, standardize=standardize, shuffle=bool(cv), random_state=0)
        for _ in "ab"
    ]
    with plan.forcing(plan.ELIMINATION):
        models[0].fit(*data)
    models[1].fit(*data)
    for name in "mse_path_", "coef_":
        assert_allclose(*(getattr(model, name) for model in models), 1e-8, 1e-10)


def assert_optimal(model, X, y, factors):
    """The residuals are orthogonal to every column and to every level's indicator."""
    residuals = y - model.predict(X)
    for name in X:
        sums = (
            np.bincount(pd.factorize(X[name])[0], residuals)
            if name in factors
            else X[name] @ residuals / len(y)
        )
        assert np.abs(sums).max() < 1e-9


@pytest.mark.parametrize(
    ("reach", "movers"), [(1, 0.3), (3000, 0.02), (3000, 0.15), (20, 0.9), (3000, 0.9)]
)
@pytest.mark.parametrize("factors", [["worker", "firm"], ["worker", "firm", "year"]])
def test_any_connection_is_solved_and_its_rank_counted(reach, movers, factors):
    X, y = workers(30_000, 3000, reach, movers)
    model = fr.LinearRegression(absorb=factors).fit(X, y)
    assert_optimal(model, X, y, factors)
    edges = sparse.coo_array(
        (np.ones(len(y)), (X.worker, 30_000 + pd.factorize(X.firm)[0])),
        (30_000 + X.firm.nunique(),) * 2,
    )
    n_components = sparse.csgraph.connected_components(edges)[0]
    assert model.summary().df_residual == len(y) - edges.shape[0] + n_components - (
        5 if "year" in factors else 2
    )


def test_dependence_that_no_pair_of_factors_shows_is_counted():
    rng = np.random.default_rng(0)
    i, j, t = np.indices((12, 12, 25)).reshape(3, -1)
    X = pd.DataFrame(
        {"x": rng.normal(size=len(i)), "ij": i * 12 + j, "it": i * 25 + t, "jt": j * 25 + t}
    )
    model = fr.LinearRegression(absorb=["ij", "it", "jt"]).fit(X, y := rng.normal(size=len(i)))
    assert_optimal(model, X, y, ["ij", "it", "jt"])
    assert model.summary().df_residual == 11 * 11 * 24 - 1


def test_weights_that_barely_join_two_groups_change_no_rank():
    X, y = workers(300, 30, 1, 0.3)
    weights = np.where(X.groupby("worker").firm.transform("nunique") > 1, 1e-13, 1)
    plain, weighted = (
        fr.LinearRegression(absorb=["worker", "firm"]).fit(X, y, w) for w in (None, weights)
    )
    assert weighted.rank_ == plain.rank_
    assert_allclose(
        weighted.coef_,
        fr.LinearRegression(absorb="worker").fit(X.drop(columns="firm"), y, weights).coef_,
        1e-9,
    )


def test_leverages_past_the_limit_are_close_and_say_so(monkeypatch):
    X, y = many_levels(6000, (600, 300))
    exact = fr.diagnose(fr.LinearRegression(absorb=["f0", "f1"]).fit(X, y), X, y)
    for module in reduced, leverages:
        monkeypatch.setattr(module, "MOST_INVERTED", 100)
    model = fr.LinearRegression(absorb=["f0", "f1"]).fit(X, y)
    report = fr.diagnose(model, X, y)
    assert not exact.notes
    assert "leverages are approximate" in str(report)
    assert "leverages are approximate" in str(model.summary(X, y, cov="HC3"))
    assert_allclose(report.leverage, exact.leverage, 0.1)
    lower, upper = model.predict_interval(X[:5], kind="confidence")  # few rows are solved for
    assert_allclose(((upper - lower) ** 2 / exact.leverage[:5]).std(), 0, 0, 1e-9)
    with pytest.warns(UserWarning, match="approximate"):
        model.predict_interval(X)
    with pytest.warns(UserWarning, match="approximate"):
        fr.RidgeCV([1.0]).fit(X, y)


@pytest.mark.parametrize("n_levels", [250, 262, 2600])
@pytest.mark.parametrize("estimator", [fr.LinearRegression(), fr.Ridge(), fr.Lasso(0.01)], ids=repr)
def test_streams_and_dask_give_the_fit_in_memory_at_any_size(n_levels, estimator):
    X, y = many_levels(4 * n_levels, (n_levels, 6))
    X = X.assign(
        f0="level " + X.f0.astype(str), f1=X.f1.where(X.index > 50), x1=X.x1.where(X.index % 7 > 0)
    )
    estimator.set_params(encoder=fr.Encoder(missing="impute"))
    expected = np.append(estimator.fit(X, y).coef_, estimator.intercept_)
    parts = [(X[a:b], y[a:b]) for a, b in [(0, 40), (40, 300), (300, 301), (301, None)]]
    lazy = dd.from_pandas(X.assign(y=y), npartitions=3)
    for fit in (
        lambda: estimator.fit_batches(parts),
        lambda: estimator.fit(lazy[list(X)], lazy.y),
        lambda: (
            estimator.fit(*parts[3])
            .partial_fit(*parts[1])
            .partial_fit(*parts[0])
            .partial_fit(*parts[2])
        ),
    ):
        assert_allclose(np.append(fit().coef_, estimator.intercept_), expected, 0, 1e-7)


def test_a_streams_folds_with_many_levels_are_those_in_memory():
    X, y = many_levels(1200, (400, 6))
    folds = [(np.flatnonzero(X.index % 3 != k), np.flatnonzero(X.index % 3 == k)) for k in range(3)]
    streamed = fr.RidgeCV([1.0], cv=3).fit_batches([(X[:500], y[:500]), (X[500:], y[500:])])
    assert_allclose(streamed.mse_path_, fr.RidgeCV([1.0], cv=folds).fit(X, y).mse_path_, 1e-9)


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, pd.DataFrame, sparse.csr_array, sparse.csc_array]
)
@pytest.mark.parametrize("n_levels", [60, 500])
@pytest.mark.parametrize("oddity", [None, "two ones", "a half"])
def test_indicators_that_the_user_built_give_the_same_fit(form, n_levels, oddity, tmp_path):
    X, y = many_levels(1_500_000 // n_levels, (n_levels, 9))
    matrix = dummies(X[["f1", "x0", "f0", "x1"]], drop_first=True)
    if oddity:
        matrix[1234, 20:22] = 1 if oddity == "two ones" else 0.5
    fr.LinearRegression().fit(form(matrix), y).save(tmp_path / "model.json")
    summary = fr.load(tmp_path / "model.json").summary(form(matrix), y, cov="HC0")
    inverse = np.linalg.solve((rows := np.c_[np.ones(len(y)), matrix]).T @ rows, rows.T)
    residuals = y - rows @ (inverse @ y)
    assert_allclose(summary.coef, inverse @ y, 0, 1e-9)
    assert_allclose(summary.stderr[9], np.linalg.norm(inverse[9] * residuals), 1e-9)


@pytest.mark.parametrize("n_factors", [4, 5])
@pytest.mark.parametrize("alpha", [1e-4, 1.0])
def test_ridge_on_many_factors_solves_the_normal_equations(n_factors, alpha, rng):
    codes = {f"f{k}": rng.integers(0, 300 // (k + 1), 5000) for k in range(n_factors)}
    frame, y = pd.DataFrame(codes).astype("category"), rng.normal(size=5000)
    model = fr.Ridge(alpha).fit(frame[:4000], y[:4000])
    for rows in 4000, 5000:
        X = pd.get_dummies(frame[:rows]).to_numpy(float)
        X -= X.mean(axis=0)
        stacked = np.vstack([X, np.sqrt(alpha) * np.eye(X.shape[1])])
        expected = np.linalg.lstsq(stacked, np.pad(y[:rows] - y[:rows].mean(), (0, X.shape[1])))[0]
        assert_allclose(model.coef_, expected, 0, 1e-8)
        model.partial_fit(frame[4000:], y[4000:])
