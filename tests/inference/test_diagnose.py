import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, sparse
from sklearn import linear_model
from statsmodels.stats import api as stats
from statsmodels.stats.outliers_influence import variance_inflation_factor

import fastreg as fr
from tests.oracles import make
from tests.tables import dummies, flats, public


def check(X, y, **options):
    return fr.diagnose(
        fr.LinearRegression().fit(X, y, options.get("sample_weight")), X, y, **options
    )


def statistics(report):
    return [found.statistic for found in report.checks.values()]


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")  # a flag is its square
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_statistic_agrees_with_statsmodels(form):
    X, y = make(200, 3, correlation=0.6)
    X[:, 2] = X[:, 2] > 1
    report, fit = check(form(X), y), sm.OLS(y, terms := sm.add_constant(X)).fit()
    reset, influence = stats.linear_reset(fit, use_f=True), fit.get_influence()
    expected = {
        "RESET": (reset.statistic, reset.pvalue),
        "Ljung-Box": stats.acorr_ljungbox(fit.resid, [10]).iloc[0],
        "Jarque-Bera": stats.jarque_bera(fit.resid)[:2],
        "Breusch-Pagan": stats.het_breuschpagan(fit.resid, terms)[:2],
        "White": stats.het_white(fit.resid, terms)[:2],
    }
    for name, pair in expected.items():
        assert_allclose([report[name].statistic, report[name].p], pair, err_msg=name)
    assert_allclose(report["Durbin-Watson"].statistic, stats.durbin_watson(fit.resid))
    assert_allclose([report.skew, report.kurtosis], stats.jarque_bera(fit.resid)[2:])
    assert_allclose(report.vif, [variance_inflation_factor(terms, j) for j in (1, 2, 3)])
    assert_allclose(report.leverage, influence.hat_matrix_diag)
    assert_allclose(report.studentized_residuals, influence.resid_studentized_external)
    assert_allclose(report.cooks_distance, influence.cooks_distance[0])


FAULTS = {
    "linearity": lambda x, noise: noise + 0.5 * x**2,
    "independence": lambda x, noise: signal.lfilter([1], [1, -0.5], noise),
    "normality": lambda x, noise: np.exp(noise),
    "equal variance": lambda x, noise: noise * np.exp(x / 2),
}


@pytest.mark.parametrize("assumption", FAULTS)
def test_each_check_fires_on_data_built_to_break_it(assumption, rng):
    for _ in range(10):
        X = rng.normal(size=(600, 2))
        report = check(X, X @ [3, 1] + FAULTS[assumption](X[:, 0], rng.normal(size=600)))
        found = [c for c in report.checks.values() if c.assumption == assumption]
        assert not report.ok
        assert all(c.verdict == "violated" and c.remedy in str(report) for c in found)


@pytest.mark.parametrize("n", [40, 1000])
def test_clean_data_passes(n):
    assert np.mean([check(*make(n, 3, seed=seed)).ok for seed in range(100)]) >= 0.97


def test_a_significant_trifle_passes(rng):
    x, noise = rng.normal(size=(2, 500_000))
    report = check(x[:, None], x + 0.02 * x**2 + noise * (1 + 0.02 * x))
    assert max(report["RESET"].p, report["White"].p) < 1e-9
    assert report.ok


def test_collinearity_and_a_dominant_row_are_cautions():
    X, y = make(100, 3, correlation=0.99)
    report = check(X, y)
    assert (report["VIF"].verdict, report.ok) == ("caution", True)
    X[7, 0] += 30
    report = check(X, y)
    assert (report["Cook"].verdict, report.cooks_distance.argmax()) == ("caution", 7)


def test_no_result_depends_on_units():
    X, y = make(300, 3)
    moved = check(X * [1e9, 1, 1e-7] + [0, 1e5, 0], y * 1e-6 + 0.01)
    assert_allclose(statistics(moved), statistics(check(X, y)), 1e-6)


def test_independence_follows_the_given_order(rng):
    frame, y = flats(400)
    frame["day"] = rng.permutation(400).astype("M8[D]").astype("M8[s]")
    y = y + 9 * np.sin(frame.day.dt.day_of_year.to_numpy() / 9)
    assert check(frame, y)["Ljung-Box"].ok
    assert not check(frame, y, order="day")["Ljung-Box"].ok
    assert not check(frame, y, order=frame.day.to_numpy())["Durbin-Watson"].ok


def test_right_weights_cure_unequal_variance_and_zero_weights_drop_rows(rng):
    x = rng.normal(size=(500, 1))
    y, kept = x[:, 0] + rng.normal(size=500) * np.exp(x[:, 0]), np.arange(500) % 3 > 0
    assert not check(x, y).ok
    assert check(x, y, sample_weight=np.exp(-2 * x[:, 0])).ok
    assert_allclose(
        statistics(check(x, y, sample_weight=kept)), statistics(check(x[kept], y[kept]))
    )


def test_a_perfect_fit_and_group_means_have_nothing_to_fail(rng):
    X, _ = make(50, 2)
    assert check(X, X @ [0.1, 0.7]).ok
    flag = np.arange(50)[:, None] % 2
    assert np.isnan(check(flag, 1e6 + flag[:, 0] + rng.normal(size=50))["RESET"].statistic)


def test_any_model_can_be_diagnosed():
    X, y = make(300, 2)
    theirs = fr.diagnose(linear_model.LinearRegression().fit(X, y), X, y)
    assert_allclose(statistics(theirs), statistics(check(X, y)))
    y = y + X[:, 0] ** 2
    assert not fr.diagnose(fr.Ridge().fit(X, y), X, y).ok
    assert fr.diagnose(fr.PolynomialRegression().fit(X, y), X, y).ok


def test_an_ordered_categorical_sorts_by_its_categories(rng):
    names, (X, y) = list("qwertyuiop"), make(10, 1)
    expected = check(X, y)["Durbin-Watson"]
    for order in (
        pd.Categorical(names, names, ordered=True),
        pl.Series(names, dtype=pl.Enum(names)),
        pd.RangeIndex(10),
    ):
        assert check(X, y, order=order)["Durbin-Watson"] == expected


def test_gaps_that_the_model_accepts_are_accepted():
    frame, y = flats(gaps=True)
    forest = fr.RandomForestRegressor(5, random_state=0).fit(frame, y)
    assert_allclose(fr.diagnose(forest, frame, y).residuals, y - forest.predict(frame))


@pytest.mark.parametrize(
    "model", [fr.LinearRegression(), fr.Ridge(), fr.LinearRegression(fit_intercept=False)]
)
def test_a_text_column_has_one_generalised_vif(model, rng):
    frame = pd.DataFrame({"c": np.repeat(list("abc"), [3, 100, 100])})
    y = rng.normal(size=203)
    report = fr.diagnose(model.fit(frame, y), frame, y)
    assert (report.terms, report["VIF"].ok) == (["c"], True)
    assert_allclose(report.vif, 1)
    frame["x"] = rng.normal(size=203) + 2 * (frame.c == "b")
    R, det = np.corrcoef(dummies(frame, True).T), np.linalg.det
    assert_allclose(fr.diagnose(model.fit(frame, y), frame, y).vif, det(R[:2, :2]) / det(R))


def test_a_column_of_ones_gives_the_centred_vif():
    X, y = make(100, 2, correlation=0.5)
    ones = sm.add_constant(X + 2000)
    report = fr.diagnose(fr.LinearRegression(fit_intercept=False).fit(ones, y), ones, y)
    assert_allclose(report.vif, [1, *[1 / (1 - np.corrcoef(X.T)[0, 1] ** 2)] * 2])


def test_a_row_of_leverage_one_is_flagged():
    table = public("datasets", "anscombe")
    found = check(table[["x4"]], table.y4)["Cook"]
    assert (found.verdict, "[7]" in found.remedy) == ("caution", True)


def test_the_curvature_test_is_the_f_test_of_a_columns_square_and_cube(rng):
    (X, y), weights = make(200, 3), rng.random(200)
    y, terms = y + 0.1 * X[:, 1] ** 2, sm.add_constant(X)
    small, large = (sm.WLS(y, t, weights).fit() for t in (terms, np.c_[terms, X[:, 1:2] ** [2, 3]]))
    f, p, _ = large.compare_f_test(small)
    found = check(X, y, sample_weight=weights)["Curvature"]
    assert_allclose([found.statistic, found.p], [f, 3 * p])
