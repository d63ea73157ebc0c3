import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GroupKFold

import fastreg as fr
from tests.oracles import make
from tests.tables import LIBRARIES, flats, public


@pytest.mark.parametrize(
    "model",
    [
        fr.LinearRegression(),
        fr.Ridge(fit_intercept=False),
        fr.Ridge(standardize=True),
        fr.Lasso(0.1),
    ],
    ids=repr,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("names", [[7, -2, 3], [10**12, 5, 0], list("cab"), [0.5, 0.1, 9]])
def test_each_group_gets_its_own_fit_and_the_pooled_one_where_that_is_open(model, form, names, rng):
    (X, y), groups, weights = make(150, 4), rng.choice(names, 150), rng.random(150)
    X[groups == names[0], 3] = X[groups == names[0], 2]  # dependent in one group
    X[groups == names[1], 1] = 4  # constant in another
    grouped = fr.GroupedRegressor(model).fit(form(X), y, weights, groups)
    assert list(grouped.groups_) == sorted(names)
    for g, name in enumerate(grouped.groups_):
        rows = groups == name
        alone = clone(model).fit(X[rows], y[rows], weights[rows])
        open_ = linalg.null_space(X[rows] - X[rows].mean(axis=0) * model.fit_intercept)
        expected = alone.coef_ + open_ @ open_.T @ (grouped.pooled_.coef_ - alone.coef_)
        assert_allclose(grouped.coef_[g], expected, atol=1e-9)
        assert_allclose(grouped.predict(form(X), groups)[rows], alone.predict(X[rows]))


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_small_and_unseen_groups_use_the_pooled_model_and_say_so(library):
    frame, y = flats()
    model = fr.GroupedRegressor(by="city", min_rows=10).fit(library(frame), y)
    assert list(model.groups_[model.is_pooled_]) == ["Riga", "Suva"]
    assert_array_equal(model.n_rows_, frame.groupby("city").size())
    new = frame[:3].assign(city=["Oslo", "Suva", "Rome"])
    predictions, pooled = model.predict(library(new), return_pooled=True)
    assert list(pooled) == [False, True, True]
    assert_allclose(
        predictions[1:], fr.LinearRegression().fit(frame.drop(columns="city"), y).predict(new)[1:]
    )
    assert_allclose([model.predict_one(row) for row in new.to_dict("records")], predictions)


def test_several_targets_keep_their_axis():
    (X, y), groups = make(60, 2), np.arange(60) % 3
    model = fr.GroupedRegressor().fit(X, np.column_stack([y, 2 * y]), groups=groups)
    assert model.coef_.shape == (3, 2, 2)
    assert_allclose(*(model.predict(X, groups) * [2, 1]).T)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (None, "one way"),
        ([1, 2], "groups has 2"),
        ([1, None, 2], "missing .* row 1"),
        ([1, 2, np.nan], "missing"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        fr.GroupedRegressor().fit(*make(3, 1), groups=groups)


DAYS = pd.Series(pd.to_datetime(["2020-01-01"] * 4 + ["2020-01-02"] * 4))


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize(
    "days", [DAYS, DAYS.dt.tz_localize("Asia/Tokyo"), DAYS.dt.date, DAYS - DAYS[0]]
)
def test_dates_name_the_same_group_in_any_form(library, days, tmp_path):
    frame, y = pd.DataFrame({"x": [1, 2, 3, 4] * 2, "day": days}), [1, 2, 3, 4, 101, 102, 103, 104]
    fr.GroupedRegressor(by="day").fit(library(frame), y).save(tmp_path / "m")
    model = fr.load(tmp_path / "m")
    assert_allclose(model.predict(frame.astype({"day": "category"})), y)
    assert_allclose([model.predict_one(row) for row in frame.to_dict("records")], y)


@pytest.mark.parametrize("form", [pd.Index, pd.Categorical, pd.array, pl.Series, pa.array, list])
@pytest.mark.parametrize("labels", [list("ab") * 5, [3, 9] * 5])
def test_groups_can_be_any_kind_of_vector(form, labels):
    assert list(fr.GroupedRegressor().fit(*make(10, 1), groups=form(labels)).groups_) == labels[:2]


def test_wide_groups_take_their_null_space_from_the_pooled_fit():
    (X, y), groups = make(60, 2600), np.arange(60) % 2
    model = fr.GroupedRegressor(fr.Ridge(), min_rows=10).fit(X, y, groups=groups)
    rows, own = X[::2] - X[::2].mean(axis=0), fr.Ridge().fit(X[::2], y[::2]).coef_
    rest = model.pooled_.coef_ - own
    assert_allclose(model.coef_[0], own + rest - np.linalg.lstsq(rows, rows @ rest)[0], atol=1e-10)
    assert len(pickle.dumps(model)) < 2 * X.nbytes


def test_an_intercept_set_by_hand_moves_predictions_and_intervals():
    (X, y), groups = make(60, 2), np.arange(60) % 2
    grouped, plain = fr.GroupedRegressor().fit(X, y, groups=groups), fr.LinearRegression().fit(X, y)
    before = np.vstack([grouped.predict(X, groups), *plain.predict_interval(X)])
    grouped.intercept_, plain.intercept_ = grouped.intercept_ + 9, plain.intercept_ + 9
    assert_allclose(np.vstack([grouped.predict(X, groups), *plain.predict_interval(X)]), before + 9)


def histories(rng, n_groups=5, n_rows=8, spread=0.5):
    """Return a frame of short histories, its y, and y without noise."""
    X, shop = rng.normal(size=(n_groups * n_rows, 3)), np.arange(n_groups).repeat(n_rows)
    fits = np.array([1, 2, -1, 5]) + spread * rng.normal(size=(n_groups, 4))
    signal = (X * fits[shop, :3]).sum(axis=1) + fits[shop, 3]
    frame = pd.DataFrame(X, columns=list("abc")).assign(shop=shop)
    return frame, signal + rng.normal(size=len(shop)), fits


@pytest.mark.parametrize(("n_groups", "n_rows"), [(5, 8), (200, 6)])
def test_shrinking_beats_separate_and_pooled_fits(n_groups, n_rows, rng):
    errors, hits = [], []
    for _ in range(600 // n_groups):
        frame, y, truth = histories(rng, n_groups, n_rows)
        shrunk, separate = (
            fr.GroupedRegressor(by="shop", shrink=flag).fit(frame, y) for flag in (True, False)
        )
        fits = shrunk.coef_, separate.coef_, shrunk.pooled_.coef_
        errors.append([np.mean((coef - truth[:, :3]) ** 2) for coef in fits])
        table = shrunk.summary(frame, y)
        hits.append(np.abs(table.coef - np.roll(truth, 1, axis=1)) <= 1.96 * table.stderr)
    shrunk, separate, pooled = np.mean(errors, axis=0)
    assert shrunk < 0.75 * min(separate, pooled)
    assert 0.9 < np.mean(hits) < 0.98


def test_shrunken_fits_are_the_mixed_models_predictions(rng):
    frame, y, _ = histories(rng, 400, 10)
    frame["b"], weights = 1e6 * frame.b + 1e9, rng.uniform(0.5, 2, len(y))
    model = fr.GroupedRegressor(by="shop", shrink=True).fit(frame, y, weights)
    assert_allclose(model.group_deviations_[0], [0.5, 0.5e-6, 0.5, 0.5], 0.2)
    X, rows = frame[list("abc")].to_numpy(), frame.shop == 7
    Z, pooled = (
        np.c_[X - np.average(X, 0, weights), np.ones(len(X))][rows],
        model.pooled_.predict(X)[rows],
    )
    between = Z * model.group_deviations_[0] ** 2 @ Z.T
    total = between + np.diag(model.residual_deviation_[0] ** 2 / weights[rows])
    assert_allclose(
        model.predict(frame[rows]),
        pooled + between @ np.linalg.solve(total, y[rows] - pooled),
        1e-9,
    )


def test_groups_that_are_alike_are_pooled_and_exact_ones_are_not(rng):
    frame, y, _ = histories(rng, 300, 6, spread=0)
    model = fr.GroupedRegressor(by="shop", shrink=True).fit(frame, y)
    assert np.abs(model.coef_ - model.pooled_.coef_).mean() < 0.05
    assert_allclose(model.fit(frame, frame.shop * frame.a).coef_[:, 0], np.arange(300), atol=1e-6)


@pytest.mark.parametrize("shrink", [False, True])
def test_several_columns_group_by_their_combinations(shrink, rng, tmp_path):
    frame, y, _ = histories(rng, 6, 12)
    table = frame.assign(y=y, item=np.array(["tea", "jam"])[frame.shop % 2], shop=frame.shop // 2)
    inner = fr.LinearRegression(formula="y ~ a + b + c")
    fr.GroupedRegressor(inner, ["item", "shop"], shrink=shrink).fit(table).save(
        tmp_path / "model.json"
    )
    model, one = (
        fr.load(tmp_path / "model.json"),
        fr.GroupedRegressor(by="shop", shrink=shrink).fit(frame, y),
    )
    assert model.groups_[:4].tolist() == [["jam", 0], ["jam", 1], ["jam", 2], ["tea", 0]]
    assert_allclose(model.predict(table), one.predict(frame))
    assert model.predict_one(table.iloc[20].to_dict()) == pytest.approx(one.predict(frame)[20])
    assert model.predict(table.assign(shop=9), return_pooled=True)[1].all()
    assert list(model.summary(table).to_frame()) == [
        "item",
        "shop",
        "term",
        "coef",
        "stderr",
        "rows",
    ]


@pytest.mark.parametrize("centre", [True, False])
def test_each_groups_errors_are_those_of_its_own_fit(centre, rng):
    frame, y, _ = histories(rng, 4, 20)
    frame, y, weights = frame[:63].assign(a=frame.a + 1e6 * centre), y[:63], np.arange(63) % 5
    frame.loc[20:39, "c"] = 0.0
    model = fr.GroupedRegressor(fr.LinearRegression(fit_intercept=centre), "shop").fit(
        frame, y, weights
    )
    table = model.summary(frame, y, weights)
    for shop in range(3):
        rows = frame.shop == shop
        own = fr.LinearRegression(fit_intercept=centre).fit(
            frame[rows][list("abc")], y[rows], weights[rows]
        )
        assert_allclose(table.stderr[shop], own.summary().stderr, 1e-8)
    assert np.isnan(table.stderr[3]).all()
    assert_allclose(model.coef_table().coef, table.coef)
    with pytest.raises(ValueError, match="not the data"):
        model.summary(frame, y[::-1], weights)


@pytest.mark.parametrize("new", [fr.LassoCV, fr.RidgeCV, fr.ElasticNetCV])
def test_a_cv_estimator_chooses_an_alpha_for_each_group(new, rng):
    frame, y, _ = histories(rng, 3, 40, spread=0.2)
    model = fr.GroupedRegressor(new(), "shop").fit(frame, y)
    own = new().fit(frame[40:80][list("abc")], y[40:80])
    assert_allclose([model.alpha_[1], *model.coef_[1]], [own.alpha_, *own.coef_], 1e-8)


@pytest.mark.parametrize("by", ["shop", ["shop", "it's"]])
def test_sql_gives_each_groups_predictions(by, rng):
    frame, y, _ = histories(rng, 6, 12)
    frame["it's"] = np.array(["a';", "b"])[np.arange(72) % 2]
    model, rows = (
        fr.GroupedRegressor(by=by, shrink=True).fit(frame.to_dict("records"), y),
        frame.assign(shop=frame.shop + 1),
    )
    served = duckdb.from_df(rows).select(model.to_sql()).fetchall()
    assert_allclose(np.ravel(served), model.predict(rows), 1e-10)


@pytest.mark.parametrize("by", ["shop", ["shop", "till"]])
def test_sql_is_the_pooled_line_when_every_group_is_too_small(by):
    table = pd.DataFrame({"x": [0.0, 1, 2, 4], "shop": list("abcd"), "till": 1, "y": [1, 3, 2, 7]})
    model = fr.GroupedRegressor(fr.LinearRegression(formula="y ~ x"), by=by).fit(table)
    found = duckdb.from_df(table).project(model.to_sql()).fetchall()
    assert_allclose(np.ravel(found), np.polyval(np.polyfit(table.x, table.y, 1), table.x))


@pytest.mark.parametrize("kind", [fr.model_selection.KFold, fr.model_selection.TimeSeriesSplit])
def test_a_group_with_too_few_rows_for_the_splitter_is_pooled(kind):
    (X, y), groups, lasso = make(48, 2), np.arange(48) < 8, fr.LassoCV(cv=kind(10))
    model = fr.GroupedRegressor(lasso).fit(X, y, groups=groups)
    assert_allclose(model.coef_[0], clone(lasso).fit(X[8:], y[8:]).coef_)
    assert_allclose(model.coef_[1], clone(lasso).fit(X, y).coef_)
    with pytest.raises(ValueError, match="group of 8 rows.*min_rows"):
        fr.GroupedRegressor(lasso, min_rows=2).fit(X, y, groups=groups)


def test_groups_given_the_wrong_way_get_the_right_one_named():
    X, y = flats(60)
    with pytest.raises(TypeError, match="Pass labels as groups"):
        fr.GroupedRegressor(by=X.city).fit(X, y)
    with pytest.raises(TypeError, match="use by='city'"):
        fr.GroupedRegressor().fit(X, y, groups="city")
    with pytest.raises(ValueError, match="'city' is in by"):
        fr.GroupedRegressor(fr.Ridge(formula="~ area + city"), by="city").fit(X, y)
    with pytest.raises(ValueError, match="Leave out group"):
        fr.GroupedRegressor(by="city").fit(X, y).predict_one(dict(X.iloc[0]), group="Oslo")


def shops(rng, n=240):
    """Return a table in which y follows a and the shop, but not b."""
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    table = table.assign(shop=np.arange(n) % 4, week=rng.integers(9, size=n))
    return table.assign(y=(3 + table.shop) * table.a + rng.normal(size=n))


@pytest.mark.parametrize("by", ["shop", ["shop", "half"]])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, lambda t: t.to_dict("records")])
@pytest.mark.parametrize("formula", ["y ~ . - week", "y ~ . - shop - week"])
def test_a_dot_leaves_out_the_groups_whether_or_not_the_formula_says_so(formula, form, by, rng):
    table = shops(rng)
    table = table if by == "shop" else table.assign(half=np.arange(240) // 120)
    model = fr.GroupedRegressor(fr.LinearRegression(formula=formula), by=by).fit(form(table))
    for coef, (_, rows) in zip(model.coef_, table.groupby(by), strict=True):
        assert_allclose(coef, linalg.lstsq(rows[["a", "b"]].assign(one=1), rows.y)[0][:2])
    assert_allclose(model.summary(form(table)).coef[:, 1:], model.coef_)


def test_one_row_needs_only_the_columns_that_its_groups_model_uses(rng):
    table = shops(rng).drop(columns="week")
    model = fr.GroupedRegressor(fr.Lasso(0.5, formula="y ~ ."), by="shop").fit(table)
    for shop, rows in (2, table[table.shop == 2]), (7, table):
        expected = linear_model.Lasso(0.5, tol=1e-12).fit(rows[["a", "b"]].to_numpy(), rows.y)
        assert_allclose(model.predict_one({"a": 2, "shop": shop}), expected.predict([[2, 0]]))
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        model.predict_one({"b": 2, "shop": 2})


@pytest.mark.parametrize("folds", [fr.model_selection.GroupKFold(3), GroupKFold(3)])
def test_a_splitter_gets_its_groups_in_the_pooled_fit_and_in_each_groups(folds, rng):
    table, alphas = shops(rng), np.geomspace(1e-3, 1, 30)

    def chosen(rows, groups):
        splits = list(GroupKFold(3).split(rows, groups=rows[groups]))
        peer = linear_model.LassoCV(alphas=alphas, cv=splits, tol=1e-12)
        return peer.fit(rows[["a", "b"]], rows.y)

    lasso = fr.LassoCV(formula="y ~ a + b", alphas=alphas, cv=folds)
    model = fr.GroupedRegressor(lasso, by="shop").fit(table, groups="week")
    assert_allclose(model.pooled_.mse_path_, chosen(table, "week").mse_path_)
    assert_allclose(
        model.alpha_, [chosen(rows, "week").alpha_ for _, rows in table.groupby("shop")]
    )
    with pytest.raises(ValueError, match="cannot split the rows of one group"):
        model.fit(table)
    model.set_params(shrink=True).fit(table)
    assert_allclose(model.pooled_.mse_path_, chosen(table, "shop").mse_path_)


@pytest.mark.parametrize(
    ("name", "options"), [("Ridge", {}), ("Lasso", {"alpha": 0.1, "tol": 1e-12})]
)
@pytest.mark.parametrize("targets", [["y"], ["y", "week"]])
def test_one_row_gets_its_groups_prediction_of_each_target(name, options, targets, rng):
    table, model = shops(rng), getattr(fr, name)(**options)
    grouped = fr.GroupedRegressor(model, by="shop").fit(table[["a", "b", "shop"]], table[targets])
    rows = table[table.shop == 1]
    peer = getattr(linear_model, name)(**options)
    expected = peer.fit(rows[["a", "b"]].to_numpy(), rows[targets]).predict([[1, 2]])
    prediction = grouped.predict_one({"a": 1, "b": 2, "shop": 1})
    assert prediction.shape == (len(targets),)
    assert_allclose(prediction, expected.ravel())


def test_shrinkage_is_finite_where_the_groups_determine_no_slope():
    X = public("HistData", "Cholera").drop(columns="district")
    for target in X.select_dtypes("number"):
        model = fr.GroupedRegressor(fr.LinearRegression(), by="region", shrink=True)
        assert np.isfinite(
            model.fit(X.drop(columns=target), X[target]).predict(X.drop(columns=target))
        ).all()


@pytest.mark.parametrize("p", [14, 15, 40])
def test_groups_of_few_rows_shrink_alike_by_their_rows_and_by_their_products(p, rng, monkeypatch):
    sizes = np.arange(1, 31)
    groups, X = np.repeat(sizes, sizes), rng.normal(size=(sizes.sum(), p))
    y = (X * rng.normal(1, 0.5, (31, p))[groups]).sum(axis=1) + rng.normal(size=len(X))
    weights, tables = rng.integers(1, 4, size=len(X)), []
    for many in 16, 99:
        monkeypatch.setattr("fastreg._solvers.shrinkage._MANY_FEATURES", many)
        model = fr.GroupedRegressor(shrink=True).fit(X, y, weights, groups=groups)
        tables.append([model.coef_, model.summary(X, y, weights, groups=groups).stderr[:, 1:]])
    assert_allclose(*tables, 1e-6, 1e-8)


@pytest.mark.parametrize(("p", "n_groups", "n_rows"), [(3, 12, 3), (10, 60, 4), (40, 30, 15)])
def test_groups_that_could_each_be_fitted_exactly_keep_their_noise(p, n_groups, n_rows, rng):
    groups, X = np.arange(n_groups).repeat(n_rows), rng.normal(size=(n_groups * n_rows, p))
    y = (X * rng.normal(1, 0.5, (n_groups, p))[groups]).sum(axis=1) + rng.normal(size=len(X))
    model = fr.GroupedRegressor(shrink=True).fit(X, y, groups=groups)
    assert 0.3 < model.residual_deviation_[0] < 2
    assert 0.25 < np.median(model.group_deviations_) < 1
