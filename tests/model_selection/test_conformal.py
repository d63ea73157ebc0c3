"""Conformal intervals: their coverage, their ranks, and the estimators that they wrap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, model_selection
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from fastreg.model_selection import KFold
from tests.tables import flats

ESTIMATORS = [
    fr.LinearRegression(),
    fr.Lasso(0.01),
    fr.LassoCV(),
    fr.RidgeCV(),
    fr.QuantileRegressor([0.05, 0.95]),
    fr.HuberRegressor(),
    linear_model.Ridge(),
]


def skewed(n, rng):
    X = rng.uniform(size=(n, 3))
    return X, X.sum(axis=1) + (0.1 + 2 * X[:, 0]) * rng.lognormal(size=n)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_each_tail_holds_its_share_of_skewed_and_unequal_errors(estimator, rng):
    tails = []
    for _ in range(30):
        model, (X, y) = fr.ConformalRegressor(estimator).fit(*skewed(400, rng)), skewed(2000, rng)
        lower, upper = model.predict_interval(X, level=0.9)
        tails.append([np.mean(y < lower), np.mean(y > upper)])
    assert_allclose(np.mean(tails, axis=0), 0.05, atol=0.008)


def test_around_two_quantiles_the_width_follows_the_data(rng):
    model, (X, y) = (
        fr.ConformalRegressor(fr.QuantileRegressor([0.05, 0.95])).fit(*skewed(4000, rng)),
        skewed(40_000, rng),
    )
    lower, upper = model.predict_interval(X, 0.9)
    for rows in X[:, 0] < 0.2, X[:, 0] > 0.8:
        assert np.mean(((lower <= y) & (y <= upper))[rows]) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("estimator", [fr.Ridge(3), fr.Lasso(0.05), fr.GammaRegressor()], ids=repr)
def test_the_margins_are_order_statistics_of_held_out_residuals(estimator, rng):
    (X, y), theirs = skewed(199, rng), getattr(linear_model, type(estimator).__name__)
    theirs = theirs(alpha=estimator.alpha, tol=1e-12)
    theirs.solver = "newton-cholesky" if "Gamma" in repr(theirs) else "auto"
    residuals = np.sort(y - model_selection.cross_val_predict(theirs, X, y, cv=4))
    ends = fr.ConformalRegressor(estimator, cv=KFold(4)).fit(X, y).predict_interval(X, 0.9)
    assert_allclose(ends, theirs.fit(X, y).predict(X) + residuals[[9, -10], None], 1e-5)


@pytest.mark.parametrize("n", [39, 100_000])
def test_a_calibration_set_gives_its_own_quantiles(n, rng):
    fitted, (X, y) = fr.Ridge().fit(*skewed(50, rng)), skewed(n, rng)
    lower, upper = fr.ConformalRegressor(fitted).calibrate(X, y).predict_interval(X, 0.8)
    for n_outside in np.sum(y < lower - 1e-12), np.sum(y > upper + 1e-12):
        assert 0.997 * (n + 1) // 10 - 1 <= n_outside <= (n + 1) // 10 - 1


def test_too_few_residuals_give_infinite_intervals(rng):
    model = fr.ConformalRegressor().fit(*skewed(30, rng))
    with pytest.warns(UserWarning, match="takes 39"):
        assert_array_equal(model.predict_interval([[0, 0, 0]]), [[-np.inf], [np.inf]])


def test_sorted_rows_do_no_harm(rng):
    X, y = skewed(5000, rng)
    plain, by_y = (fr.ConformalRegressor().fit(X[at], y[at]) for at in (slice(None), np.argsort(y)))
    assert_allclose(by_y.predict_interval(X[:5]), plain.predict_interval(X[:5]), atol=0.05)


@pytest.mark.parametrize("new", [fr.LinearRegression, fr.HuberRegressor])
def test_formulas_gaps_weights_and_files(new, tmp_path):
    frame, y = flats(400)
    table, weights = frame.assign(y=y - y.min() + 1), (np.arange(400) % 7 > 0) * 1.0
    table.loc[:4, "area"], table.loc[5:8, "y"] = np.nan, np.nan
    inner = new(
        formula="log(y) ~ spline(area, df=3) + lift | city", encoder=fr.Encoder(missing="drop")
    )
    model = fr.ConformalRegressor(inner).fit(table, sample_weight=weights)
    assert model.n_residuals_ == weights[9:].sum()
    model.save(tmp_path / "model.json")
    loaded, rows = fr.load(tmp_path / "model.json"), table[9:]
    ends = loaded.predict_interval(rows, 0.8, original_scale=True)
    assert_array_equal(ends, np.exp(model.predict_interval(rows, 0.8)))
    assert np.mean((ends[0] <= rows.y) & (rows.y <= ends[1])) == pytest.approx(0.8, abs=0.05)
    assert loaded.predict_one(rows.iloc[0].to_dict()) == pytest.approx(model.predict(rows)[0])
    assert loaded.score(table) == clone(inner).fit(table, sample_weight=weights).score(table)


def test_several_targets_get_their_own_intervals(rng):
    X, y = skewed(200, rng)
    both = fr.ConformalRegressor().fit(X, pd.DataFrame({"a": y, "b": -3 * y})).predict_interval(X)
    lower, upper = fr.ConformalRegressor().fit(X, y).predict_interval(X)
    assert_allclose(both, [np.c_[lower, -3 * upper], np.c_[upper, -3 * lower]])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_check_estimator_passes():
    results = check_estimator(fr.ConformalRegressor(), on_fail=None)
    assert not {one["check_name"]: one["exception"] for one in results if one["status"] == "failed"}


def test_a_penalised_model_points_here():
    with pytest.raises(AttributeError, match="ConformalRegressor"):
        fr.Lasso().fit([[0], [1]], [0, 1]).predict_interval([[2]])


def test_calibration_needs_as_many_targets_as_the_fit(rng):
    X, y = skewed(100, rng)
    both = np.column_stack([y, -y])
    with pytest.raises(ValueError, match="y has 1 column.*fitted to 2"):
        fr.ConformalRegressor(fr.Ridge().fit(X, both)).calibrate(X, y)
    with pytest.raises(ValueError, match="y has 2 column.*fitted to 1"):
        fr.ConformalRegressor(fr.QuantileRegressor([0.1, 0.9]).fit(X, y)).calibrate(X, both)
    with pytest.raises(ValueError, match="X has none"):
        fr.ConformalRegressor().fit(X, y).calibrate(X[:0], y[:0])


def test_calibrating_again_takes_the_estimator_that_was_set_since(rng, tmp_path):
    X, y = skewed(100, rng)
    old, new = fr.Ridge(1e6).fit(X, y), fr.Ridge().fit(X, y)
    model = fr.ConformalRegressor(old).calibrate(X, y).set_params(estimator=new).calibrate(X, y)
    model.save(tmp_path / "model.json")
    for one in model, fr.load(tmp_path / "model.json").calibrate(X, y):
        upper = one.predict_interval(X, level=0.9)[1]
        assert_allclose(upper, new.predict(X) + np.sort(y - new.predict(X))[-5])
    assert_allclose(model.fit(X, -y).calibrate(X, -y).predict(X), -new.predict(X))


def test_groups_may_be_a_column_and_reach_the_estimators_own_splitter(rng):
    (X, y), folds = skewed(100, rng), model_selection.GroupKFold(4)
    table = pd.DataFrame(X, columns=list("abc")).assign(shop=rng.integers(8, size=100), y=y)
    lasso = fr.LassoCV(formula="y ~ a + b + c", cv=folds)
    model = fr.ConformalRegressor(lasso, cv=folds).fit(table, groups="shop")
    plain = linear_model.Lasso(lasso.fit(table, groups=table.shop).alpha_, tol=1e-14)
    held = model_selection.cross_val_predict(plain, X, y, groups=table.shop, cv=folds)
    assert_allclose(model.margins_[1, :, 0], np.sort(y - held)[::-1], atol=1e-8)


def test_another_librarys_estimator_is_refused_what_only_ours_know(rng):
    X, y = skewed(100, rng)
    model = fr.ConformalRegressor(linear_model.Ridge()).fit(X, y)
    for method in model.predict, model.predict_interval:
        with pytest.raises(TypeError, match="original_scale needs one of fastreg's"):
            method(X, original_scale=True)
    with pytest.raises(TypeError, match="predict_one needs one of fastreg's"):
        model.predict_one({"x0": 1})


def test_an_estimator_that_cannot_serve_is_explained(rng):
    X, y = skewed(100, rng)
    for estimator in fr.Ridge, "ridge":
        with pytest.raises(TypeError, match="must be an instance"):
            fr.ConformalRegressor(estimator).fit(X, y)
    with pytest.raises(ValueError, match="cv must be from 2"):
        fr.ConformalRegressor(cv=0).fit(X, y)
    with pytest.raises(ValueError, match="predict from X alone, use by"):
        fr.ConformalRegressor(fr.GroupedRegressor()).fit(X, y, groups=y > 2)
    table = pd.DataFrame({"x": X[:, 0], "shop": np.arange(100) // 2, "y": np.arange(100) % 2})
    with pytest.raises(ValueError, match="fits all the rows, but fails with fold 1 held out"):
        fr.ConformalRegressor(fr.PoissonRegressor(formula="y ~ x | shop")).fit(table)


def test_validation_finds_y_in_a_formula_however_deeply_it_is_wrapped(rng):
    X, y = skewed(300, rng)
    table = pd.DataFrame({"x": X[:, 0], "shop": np.arange(300) % 3, "y": y})
    grouped = fr.GroupedRegressor(fr.LinearRegression(formula="y ~ x"), by="shop")
    result = fr.model_selection.cross_validate(fr.ConformalRegressor(grouped), table, cv=KFold(3))
    dummies = np.eye(3)[table.shop]
    separate = np.column_stack([dummies, dummies * X[:, :1]])
    expected = model_selection.cross_val_score(linear_model.LinearRegression(), separate, y, cv=3)
    assert_allclose(result["test_score"], expected, atol=1e-10)


@pytest.mark.parametrize("cv", [model_selection.GroupKFold(4), 4])
def test_an_estimator_that_is_refitted_gets_each_folds_groups(cv, rng):
    (X, y), groups = skewed(100, rng), rng.integers(12, size=100)
    inner = fr.PolynomialRegressionCV(cv=model_selection.GroupKFold(3))
    model, residuals = fr.ConformalRegressor(inner, cv=cv).fit(X, y, groups=groups), []
    dealt = model_selection.PredefinedSplit(np.arange(100) % 4).split()
    for train, test in dealt if cv == 4 else cv.split(X, y, groups):
        inner.fit(X[train], y[train], groups=groups[train])
        residuals += list(y[test] - inner.predict(X[test]))
    assert_allclose(model.margins_[1, :, 0], np.sort(residuals)[::-1])
