"""Inputs that break other libraries, for each estimator and form that they apply to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg as fr
from tests.oracles import assert_same_fit, exact_lasso, exact_ridge, make, relative_gap

LEAST_SQUARES = {
    "ols": fr.LinearRegression,
    "ridge": lambda: fr.Ridge(0),
    "lasso": lambda: fr.Lasso(0),
    "descent": fr.GradientDescentRegressor,
}
ALL = {
    "ols": fr.LinearRegression,
    "ridge": fr.Ridge,
    "lasso": lambda: fr.Lasso(0.01),
    "net": lambda: fr.ElasticNet(0.01),
    "descent": fr.GradientDescentRegressor,
    "ridge_cv": lambda: fr.RidgeCV([1.0]),
    "lasso_cv": lambda: fr.LassoCV(alphas=[0.01], cv=fr.model_selection.KFold()),
    "polynomial": lambda: fr.PolynomialRegression(1),
}
least_squares = pytest.mark.parametrize("new", LEAST_SQUARES.values(), ids=LEAST_SQUARES)
every_model = pytest.mark.parametrize("new", ALL.values(), ids=ALL)
every_form = pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
# Repeating the rows keeps the answer, but takes the float64 pass and the threads.
both_sizes = pytest.mark.parametrize("repeats", [1, 2000])


def fit(new, form, repeats, X, y):
    return new().fit(form(np.tile(X, (repeats, 1))), np.tile(y, repeats))


@pytest.mark.parametrize("new", [fr.LinearRegression, fr.GradientDescentRegressor])
def test_four_rooms_cost_300(new):
    model = new().fit([[1], [2], [3], [5], [6], [7]], [150, 200, 250, 350, 400, 450])
    assert_allclose([*model.coef_, model.intercept_, *model.predict([[4]])], [50, 100, 300], 1e-14)


@least_squares
@every_form
@both_sizes
def test_rescaling_a_column_only_rescales_its_coefficient(new, form, repeats, rng):
    X = np.column_stack([rng.normal(size=50) * 1e7, rng.integers(2, size=50)])
    y = X @ [2e-7, 3] + rng.normal(size=50)
    for units in [1, 1], [1e9, 1e-9]:
        model = fit(new, form, repeats, X * units, y)
        assert_allclose(model.coef_ * units, exact_ridge(X, y)[0], 1e-11)
        assert getattr(model, "rank_", 2) == 2


@every_model
@every_form
@both_sizes
def test_shifting_a_column_leaves_its_slope_alone(new, form, repeats, rng):
    hours = np.arange(48.0)[:, None] * 3.6e6
    y = 0.5 * np.arange(48) + rng.normal(size=48)
    shifted, plain = (fit(new, form, repeats, X, y) for X in (hours + 1.7e12, hours))
    assert_allclose(shifted.coef_, plain.coef_, 1e-11)
    assert_allclose(shifted.predict(hours + 1.7e12), plain.predict(hours), atol=1e-6)


@least_squares
@every_form
@both_sizes
def test_a_cubic_in_calendar_years_is_the_least_squares_cubic(new, form, repeats, rng):
    X = np.arange(1990.0, 2021)[:, None] ** [1, 2, 3]
    y = (np.arange(31) - 12) ** 3 / 100 + rng.normal(size=31)
    coef, intercept = exact_ridge(X, y)
    model = fit(new, form, repeats, X, y)
    assert_allclose(model.predict(X), X @ coef + intercept, atol=1e-3)
    assert_allclose(model.coef_, coef, 1e-5 if new is fr.GradientDescentRegressor else 1e-14)


@least_squares
@every_form
@both_sizes
def test_dependent_columns_get_the_minimum_norm_slopes(new, form, repeats, rng):
    x, small = rng.integers(100, size=30), rng.normal(size=30) * 1e-8
    X = np.column_stack([np.eye(3)[np.arange(30) % 3], x, x + 2, small])
    y = X @ [1, 2, 3, 4, 0, 1e8] + rng.normal(size=30)
    model = fit(new, form, repeats, X, y)
    assert_allclose(model.coef_, exact_ridge(X, y)[0], 1e-8)
    assert getattr(model, "rank_", 4) == 4


@least_squares
@every_form
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rounded_sum_of_columns_is_still_dependent(new, form, dtype, rng):
    start, duration = (
        rng.uniform(1990, 2020, 200).astype(dtype),
        rng.uniform(0, 5, 200).astype(dtype),
    )
    X, y = (
        np.column_stack([start, start + duration, duration]),
        3.0 * duration + rng.normal(size=200),
    )
    model = new().fit(form(X), y)
    assert getattr(model, "rank_", 2) == 2
    assert_allclose(model.coef_, [-1, 1, 2], atol=0.1)


@least_squares
def test_float32_sums_do_not_drift(new, rng):
    X = rng.integers(1000, 10_000, size=(1_000_000, 2)).astype(np.float32)
    model = new().fit(X, 2 * X[:, 0] - X[:, 1] + 7)
    assert_allclose([*model.coef_, model.intercept_], [2, -1, 7], 1e-11)


@every_model
@every_form
@both_sizes
def test_a_constant_column_gets_no_coefficient(new, form, repeats, rng):
    y = rng.normal(size=30)
    model = fit(new, form, repeats, np.full((30, 1), 0.1), y)
    assert model.coef_[0] == 0
    assert_allclose(model.intercept_, y.mean(), 1e-13)


@least_squares
@every_form
def test_more_columns_than_rows_gives_the_minimum_norm_interpolant(new, form, rng):
    X, y = rng.normal(size=(4, 7)), rng.normal(size=4)
    assert_allclose(new().fit(form(X), y).coef_, exact_ridge(X, y)[0], 1e-9)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("spread", [1e3, 1e7, 1e13])
@pytest.mark.parametrize("repeat_a_row", [False, True])
def test_wide_data_in_mixed_units_is_solved_column_by_column(alpha, spread, repeat_a_row, rng):
    X, y = rng.normal(size=(6, 9)) * [1, 1, spread, 1, 1, 1, spread, 1, 1], rng.normal(size=6)
    X[:, 0] += 1e6
    X[5] = X[4] if repeat_a_row else X[5]
    model = fr.Ridge(alpha).fit(X, y)
    assert_allclose(model.coef_, exact_ridge(X, y, alpha)[0], 1e-7)
    assert model.rank_ == 5 - repeat_a_row or alpha


def houses(rng, n=200):
    X = np.column_stack(
        [rng.normal(3e5, 1e5, n), rng.integers(80, size=n), rng.random((n, 4)) < 0.1]
    )
    return X, X @ [1e-5, -0.1, 2, -1, 3, 0] + rng.normal(size=n)


@every_model
def test_sparse_input_gives_the_dense_answer(new, rng):
    X, y = houses(rng)
    assert_same_fit(new().fit(sparse.csr_matrix(X), y), new().fit(X, y))


def sparse_forms(X):
    coo, wide, backwards = sparse.coo_array(X), sparse.csr_array(X), sparse.csr_array(X[:, ::-1])
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    halves = np.tile(coo.data / 2, 2), (np.tile(coo.row, 2), np.tile(coo.col, 2))
    unsorted = backwards.data, X.shape[1] - 1 - backwards.indices, backwards.indptr
    rows = sparse.csr_array(X)
    doubled = np.repeat(rows.data / 2, 2), np.repeat(rows.indices, 2), 2 * rows.indptr
    zeros = sparse.csr_array(np.ones(X.shape))
    zeros.data[:] = X.ravel()
    yield from (
        wide,
        zeros,
        sparse.coo_array(halves),
        sparse.csr_array(unsorted),
        sparse.csr_array(doubled),
    )
    yield from (sparse.csr_matrix(X).asformat(name) for name in ("csc", "lil", "dok", "bsr"))


@every_model
def test_every_sparse_form_gives_the_same_answer_and_is_left_alone(new, rng):
    X, y = houses(rng)
    dense = new().fit(X, y)
    for matrix in sparse_forms(X):
        stored = matrix.nnz
        assert_allclose(new().fit(matrix, y).predict(matrix), dense.predict(X), 1e-9, 1e-9)
        assert matrix.nnz == stored


@pytest.mark.parametrize("new", [ALL[name] for name in ALL if "cv" not in name])
@every_form
@pytest.mark.parametrize("shape", [(60, 5), (20, 50), (9000, 12)])
def test_integer_weights_repeat_rows(new, form, shape, rng):
    (X, y), weights = (
        make(*shape, density=0.12 if shape[0] > 99 else 1),
        rng.integers(5, size=shape[0]),
    )
    if new is ALL["polynomial"] and shape[0] < shape[1]:
        X = X[:, :10]
    repeated = new().fit(form(X.repeat(weights, axis=0)), y.repeat(weights))
    assert_same_fit(new().fit(form(X), y, weights), repeated, 1e-8)


def test_integer_weights_repeat_rows_for_the_alpha_grid(rng):
    (X, y), weights = make(40, 4), rng.integers(5, size=40)
    weighted = fr.lasso_path(X, y, sample_weight=weights, fit_intercept=True)
    repeated = fr.lasso_path(X.repeat(weights, axis=0), y.repeat(weights), fit_intercept=True)
    assert_allclose(weighted[0], repeated[0], 1e-13)
    assert_allclose(weighted[1], repeated[1], atol=1e-12)


@both_sizes
def test_wild_weights_and_wild_ignored_rows_lose_nothing(repeats, rng):
    X, y = make(40, 3)
    weights = 10.0 ** rng.integers(-6, 7, size=40)
    X[::4], weights[::4] = 1e40, 0
    model = fr.LinearRegression().fit(*(np.concatenate([a] * repeats) for a in (X, y, weights)))
    assert_allclose(model.coef_, exact_ridge(X, y, weights=weights)[0], 1e-11)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
@both_sizes
def test_a_correlated_lasso_has_one_answer_in_any_column_order(order, repeats):
    X, y = make(50, 3, correlation=0.9999)
    model = fit(lambda: fr.Lasso(0.01), np.asarray, repeats, X[:, order], y)
    assert_allclose(model.coef_, exact_lasso(X, y, 0.01)[order], 1e-9)


def test_a_lasso_on_raw_powers_is_exact(rng):
    X = np.arange(1990.0, 2021)[:, None] ** [1, 2, 3]
    y = (np.arange(31) - 12) ** 3 / 100 + rng.normal(size=31)
    assert_allclose(fr.Lasso(1e-9).fit(X, y).coef_, exact_lasso(X, y, 1e-9), 1e-9)


@every_form
@pytest.mark.parametrize("shape", [(50, 3), (10, 40), (30, 300)])
def test_duplicate_columns_reach_the_optimal_objective(form, shape):
    X, y = make(*shape)
    twice = fr.Lasso(1e-3).fit(form(np.hstack([X, X, -X])), y).coef_
    assert relative_gap(np.hstack([X, X, -X]), y, twice, 1e-3) < 1e-10
    assert_allclose([1, 1, -1] @ twice.reshape(3, -1), fr.Lasso(1e-3).fit(X, y).coef_, atol=1e-8)


@every_model
def test_a_column_vector_y_gives_column_vector_predictions(new):
    X, y = make(30, 2)
    model = new().fit(X, y[:, None])
    assert model.predict(X).shape == (30, 1)
    assert model.score(X, y) == model.score(X, y[:, None]) == new().fit(X, y).score(X, y)


def held_forms(X, folder):
    np.save(folder / "X.npy", X)
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3]
    yield X[::-1, ::-1].copy()[::-1, ::-1]
    yield np.frombuffer(b"?" + X.tobytes(), offset=1).reshape(X.shape)
    yield X.astype(">f8")
    yield X.astype(object)
    yield np.ma.masked_array(X)


@every_model
def test_any_memory_is_accepted_and_never_written(new, tmp_path):
    X, y = make(40, 5)
    expected = new().fit(X, y).predict(X)
    y.setflags(write=False)
    for held in held_forms(X, tmp_path):
        assert_allclose(new().fit(held, y).predict(held), expected, 1e-12)
        assert_array_equal(held, X)


@every_model
def test_a_masked_cell_is_missing(new):
    X, y = make(20, 3)
    masked = np.ma.masked_array(X, X[7, 1] == X)
    with pytest.raises(ValueError, match="missing .* column 1 .* row 7"):
        new().fit(masked, y)
    with pytest.raises(ValueError, match="y contains NaN at row 3"):
        new().fit(X, np.ma.masked_array(y, y == y[3]))


def spoiled(array, where, value):
    array = array.copy()
    array[where] = value
    return array


X0, Y0 = make(20, 3)
BAD = {
    "NaN.* column 2 .* row 4": (spoiled(X0, (4, 2), np.nan), Y0, None),
    "NaN.* column 2 of X, .* row 4": (sparse.csc_array(spoiled(X0, (4, 2), np.nan)), Y0, None),
    "infinity in column 0 .* row 19": (spoiled(X0, (19, 0), -np.inf), Y0, None),
    "y contains infinity at row 1": (X0, spoiled(Y0, 1, np.inf), None),
    "20 rows but y has 19": (X0, Y0[1:], None),
    "0 sample": (X0[:0], Y0[:0], None),
    "Reshape": (X0[:, 0], Y0, None),
    "different lengths": ([[1, 2], [3]], [1, 2], None),
    "must hold numbers": (np.full((20, 3), "a"), Y0, None),
    "negative at row 5": (X0, Y0, spoiled(np.ones(20), 5, -1)),
    "zero for every row": (X0, Y0, np.zeros(20)),
    "sample_weight contains NaN at row 2": (X0, Y0, spoiled(np.ones(20), 2, np.nan)),
    "one weight per row": (X0, Y0, np.ones(3)),
    "column 1 of X overflow": (X0 * [1, 1e200, 1], Y0, None),
    "column 2 of X underflow": (X0 * [1, 1, 1e-200], Y0, None),
    "y underflow": (X0, Y0 * 1e-200, None),
}


@every_model
@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named_and_changes_nothing(new, message):
    model = new().fit(X0, Y0)
    before = model.predict(X0)
    with pytest.raises(ValueError, match=message):
        model.fit(*BAD[message])
    assert_array_equal(model.predict(X0), before)


@every_model
@pytest.mark.parametrize("shape", [(100_000, 8), (30, 600)])
def test_a_nan_is_found_in_large_and_wide_data(new, shape):
    X, y = make(*shape)
    X[-3, 5] = np.nan
    with pytest.raises(ValueError, match=f"column 5 .* row {len(X) - 3}"):
        new().fit(X, y)


@pytest.mark.parametrize("units", [1e-110, 1e110])
def test_extreme_units_within_the_limits_are_exact(units):
    model = fr.LinearRegression().fit(X0 * [units, 1, 1], Y0)
    assert_allclose(model.coef_ * [units, 1, 1], exact_ridge(X0, Y0)[0], 1e-14)


@every_model
def test_predict_checks_its_input(new):
    with pytest.raises(fr.NotFittedError):
        new().predict(X0)
    model = new().fit(X0, Y0)
    with pytest.raises(ValueError, match="NaN.* column 2 .* row 4"):
        model.predict(spoiled(X0, (4, 2), np.nan))
    with pytest.raises(ValueError, match="2 features"):
        model.predict(X0[:, :2])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fr.Ridge(-1), "alpha"),
        (fr.Ridge([1, 2]), "alpha has 2"),
        (fr.Lasso(np.nan), "alpha"),
        (fr.Lasso("1"), "alpha"),
        (fr.ElasticNet(l1_ratio=2), "l1_ratio"),
        (fr.Lasso(max_iter=0), "max_iter"),
        (fr.LinearRegression(n_jobs=0), "n_jobs"),
        (fr.LinearRegression(fit_intercept="no"), "fit_intercept"),
        (fr.Lasso(bounds=(1, 0)), "bounds"),
        (fr.Lasso(penalty_factor=[1, 1]), "penalty_factor"),
        (fr.LassoCV(cv=1), "cv"),
        (fr.LassoCV(rule="best"), "rule"),
        (fr.RidgeCV([-1, 1]), "alphas"),
        (fr.GradientDescentRegressor(0), "learning_rate"),
        (fr.GradientDescentRegressor(momentum=1), "momentum"),
        (fr.PolynomialRegression(1.5), "degree"),
        (fr.Ridge(encoder=fr.Encoder(missing="skip")), "missing"),
    ],
)
def test_a_parameter_out_of_range_is_named(model, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X0, Y0)


def test_a_request_beyond_memory_is_refused_before_allocating():
    huge = np.broadcast_to(1.0, (3_000_000, 2_000_000))
    with pytest.raises(ValueError, match="GB of memory"):
        fr.LinearRegression().fit(huge, huge[:, 0])


@pytest.mark.parametrize(("name", "value"), [("indices", 3), ("indices", -1), ("indptr", 1000)])
def test_malformed_sparse_indices_are_refused(name, value):
    matrix = sparse.csr_array(X0)
    getattr(matrix, name)[4] = value
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        fr.Ridge().fit(matrix, Y0)
