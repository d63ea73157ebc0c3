"""Rolling fits against fresh ones: in exact arithmetic, by lstsq, and by statsmodels."""

import datetime
import doctest
import pickle

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.regression.rolling import RollingOLS, RollingWLS

import fastreg as fr
from fastreg._runtime.backend import available_backends, load_backend
from fastreg._solvers import rolling as solver
from tests.oracles import exact, exact_ridge, make

matplotlib.use("Agg")
compiled = pytest.mark.skipif(fr.backend() == "numpy", reason="too many windows to fit afresh")
DAY = np.timedelta64(1, "D")
KINDS = ["plain", "outliers", "level", "timestamps", "collinear", "dependent", "units", "exact"]
WINDOWS = [{"window": 12}, {"window": "9D"}, {}, {"half_life": 4}, {"half_life": "3D"}]


def series(kind, n=48, seed=0):
    """Return three features and a y that are hard in one way, and times with ties and jumps."""
    rng = np.random.default_rng(seed)
    X, noise = rng.normal(size=(n, 3)), rng.normal(size=n)
    if kind == "level":
        X[n // 3 :, 0] += 1e9
    elif kind == "collinear":
        X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    elif kind == "dependent":  # by turns constant, zero, a sum of the others, and free
        X, q = np.rint(8 * X), n // 4
        X[:q, 2], X[q : 2 * q, 1], X[2 * q : 3 * q + 4, 2] = 0.1, 0, X[2 * q : 3 * q + 4, :2].sum(1)
    y = X @ [1, -2, 0.5] + 3 + noise * (kind != "exact")
    if kind == "outliers":
        X[n // 6, 0], y[n // 2] = 1e12, -1e12
    elif kind == "timestamps":
        X[:, 0] = 1.7e12 + 1000 * np.arange(n)
    elif kind == "units":
        X *= [1e-9, 1, 1e9]
    return (
        X,
        y,
        np.datetime64("2024-01-01") + np.cumsum(rng.choice([0, 1, 1, 3], n)).astype("m8[D]"),
    )


def window_weights(i, X, y, window=None, half_life=None, time=None, by=None, sample_weight=None):
    """Return every row's weight in the window of row i, from the definition."""
    rows = np.arange(len(y))
    is_own = (rows <= i) & (True if by is None else by == by[i])
    length = half_life if window is None else window
    age = np.cumsum(is_own[::-1])[::-1] - 1
    if isinstance(length, str):
        age, length = np.abs(time[i] - time) / DAY, float(length[:-1])
    weights = 1.0 * is_own if sample_weight is None else is_own * np.nan_to_num(sample_weight)
    weights *= ~np.isnan(X).any(axis=1) & ~np.isnan(y)
    if length is None:
        return weights
    return weights * (0.5 ** (age / length) if window is None else age < length)


def assert_exact(X, y, alpha=0.0, fit_intercept=True, min_rows=5, rows=None, **options):
    """Check eleven digits of the largest standardised coefficient, and of the forecasts."""
    r = fr.rolling(X, y, alpha=alpha, fit_intercept=fit_intercept, min_rows=min_rows, **options)
    by = options.get("by", np.zeros(len(y)))
    assert np.isnan(r.forecast[np.unique(by, return_index=True)[1]]).all()
    for i in range(len(y)) if rows is None else rows:
        weights = window_weights(i, X, y, **options)
        following, used = i + 1 + np.flatnonzero(by[i + 1 :] == by[i])[:1], weights > 0
        if used.sum() < min_rows:
            assert np.isnan([*r.coef[i], r.intercept[i], *r.forecast[following]]).all()
            continue
        A, s = X[used], weights[used]
        coef, intercept = exact_ridge(A, y[used], alpha, s, fit_intercept)
        mean = np.average(A, 0, s) * fit_intercept
        spread = np.sqrt(np.average((A - mean) ** 2, 0, s))
        spread[np.ptp(A, axis=0) == 0] = 1
        error = 1e-11 * max((np.abs(coef) * spread).max(), 1e-3) / spread
        assert (np.abs(r.coef[i] - coef) <= error).all(), (i, r.coef[i], coef)
        level = 1e-11 * np.abs(y[used]).max()
        assert abs(r.intercept[i] - intercept) <= error @ np.abs(mean) + level
        for k in following:
            if np.isnan(X[k]).any():
                assert np.isnan(r.forecast[k])
                continue
            centre = exact(s) @ exact(np.c_[A, y[used]]) / exact(s).sum() * fit_intercept
            expected = float(centre[-1] + (exact(X[k]) - centre[:-1]) @ exact(coef))
            assert abs(r.forecast[k] - expected) <= error @ np.abs(X[k] - mean) + level


def results(r):
    errors = () if r.stderr is None else (r.stderr, r.intercept_stderr)
    return np.column_stack([r.coef, r.intercept, r.forecast, *errors])


@pytest.fixture
def short_spans(monkeypatch):
    """Cut series as long ones are cut."""
    monkeypatch.setattr(solver, "_SPAN_ROWS", 17)


@pytest.mark.usefixtures("short_spans")
@pytest.mark.parametrize("options", WINDOWS, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_every_window_is_exact(kind, options):
    X, y, time = series(kind)
    assert_exact(X, y, time=time, **options)


@pytest.mark.parametrize(("alpha", "fit_intercept"), [(2.5, True), (0, False), (1e-9, False)])
@pytest.mark.parametrize("kind", KINDS)
def test_ridge_and_fits_through_the_origin_are_exact(kind, alpha, fit_intercept):
    X, y, _ = series(kind, seed=1)
    assert_exact(X, y, alpha, fit_intercept, window=10)


@pytest.mark.parametrize("alpha", [0, 1e-30, 1e-20, 1])
def test_dependent_columns_share_as_in_a_fresh_fit(alpha, rng):
    start, length = 1.7e9 + rng.integers(10**6, size=40), rng.integers(100, size=40)
    X = np.c_[start, length, start + length, np.eye(3)[rng.integers(3, size=40)]]
    assert_exact(X, 0.1 * length + X[:, 3] + rng.normal(size=40), alpha, window=15, min_rows=8)


def test_windows_with_fewer_rows_than_columns_interpolate_with_least_norm():
    assert_exact(*make(20, 7), window=4, min_rows=1)


def test_short_windows_of_timestamps_have_the_least_norm():
    X, y, _ = series("timestamps")
    assert_exact(X, y, window=3, min_rows=2)


def test_float32_columns_are_dependent_within_their_own_rounding(rng):
    start, length = rng.uniform(1990, 2020, 60), rng.uniform(0, 9, 60)
    X, y = np.c_[start, length, start + length].astype(np.float32), length + rng.normal(size=60)
    fresh = fr.LinearRegression().fit(X[-30:], y[-30:])
    assert fresh.rank_ == 2
    assert_allclose(fr.rolling(X, y, 30).coef[-1], fresh.coef_, rtol=1e-6)


def test_an_outlier_of_little_weight_does_not_blur_the_rest():
    X, y, _ = series("outliers")
    weights = np.where((np.abs(X[:, 0]) > 1e9) | (np.abs(y) > 1e9), 1e-30, 1)
    assert_exact(X, y, window=9, sample_weight=weights)


@given(
    st.integers(0, 10**6),
    st.sampled_from(KINDS),
    st.sampled_from(WINDOWS),
    st.integers(1, 3),
    st.sampled_from([0, 0.5]),
    st.booleans(),
)
def test_any_mix_of_groups_weights_and_gaps_is_exact(seed, kind, options, n_groups, alpha, centre):
    rng, (X, y, time) = np.random.default_rng(seed), series(kind, 30, seed)
    weights = rng.choice([0, 0.3, 1, 4, np.nan], 30, p=[0.1, 0.25, 0.3, 0.3, 0.05])
    X[rng.random(X.shape) < 0.02], y[rng.random(30) < 0.05] = np.nan, np.nan
    by = rng.integers(n_groups, size=30)
    assert_exact(X, y, alpha, centre, time=time, by=by, sample_weight=weights, **options)


@compiled
@pytest.mark.parametrize(
    "options",
    [{"window": w} for w in (255, 256, 257, 513, 40_000, "700D")]
    + [{}, {"half_life": 3000}, {"half_life": "900D"}],
    ids=str,
)
@pytest.mark.parametrize("correlation", [0, 0.9999])
def test_long_series_match_lstsq_for_any_number_of_threads(options, correlation, rng):
    X, y = make(80_000, 3, correlation)
    time = np.cumsum(rng.integers(3, size=len(y))).astype("M8[D]")
    options = options | {"time": time, "by": rng.random(len(y)) < 0.1}
    r = fr.rolling(X, y, n_jobs=1, **options)
    assert_array_equal(results(fr.rolling(X, y, n_jobs=3, **options)), results(r))
    seams = np.flatnonzero(~options["by"])[[2**15 - 1, 2**15, 2**16, 2**16 + 1]]
    for i in [*seams, *rng.integers(200, len(y), 8), len(y) - 1]:
        roots = np.sqrt(window_weights(i, X, y, **options))
        A, b = (np.c_[X, np.ones(len(y))] * roots[:, None])[roots > 0], (y * roots)[roots > 0]
        assert_allclose(results(r)[i, :4], np.linalg.lstsq(A, b)[0], rtol=0, atol=1e-10)
    own = np.flatnonzero(~options["by"])[10:]
    expected = (X[own[1:]] * r.coef[own[:-1]]).sum(axis=1) + r.intercept[own[:-1]]
    assert_allclose(r.forecast[own[1:]], expected, rtol=0, atol=1e-10)


@pytest.mark.usefixtures("short_spans")
@pytest.mark.parametrize("options", WINDOWS, ids=str)
@pytest.mark.parametrize("kind", ["plain", "outliers", "collinear", "dependent"])
def test_no_result_depends_on_a_later_row(kind, options, rng):
    X, y, time = series(kind, 90)
    by, weights = rng.integers(2, size=90), rng.random(90)

    def fit(X, y, time, by, weights):
        return results(
            fr.rolling(X, y, time=time, by=by, sample_weight=weights, stderr=True, **options)
        )

    whole = fit(X, y, time, by, weights)
    for i in 20, 47, 71:
        assert_array_equal(fit(X[:i], y[:i], time[:i], by[:i], weights[:i]), whole[:i])
        late = np.arange(90) >= i
        delayed = time + late * np.timedelta64(99, "D")
        others = np.where(late, 1e15, y), delayed, by, np.where(late, 1e9, weights)
        assert_array_equal(fit(X, *others)[i, 4], whole[i, 4])  # the forecast
        changed = fit(X + 1e13 * late[:, None], *others[:2], by * ~late, others[3])
        assert_array_equal(changed[:i], whole[:i])


@pytest.mark.usefixtures("short_spans")
@pytest.mark.parametrize("options", WINDOWS, ids=str)
def test_a_group_has_the_results_that_it_has_alone(options, rng):
    X, y, time = series("collinear", 100)
    by = rng.choice(["a", "b", "c"], 100, p=[0.6, 0.3, 0.1])
    together = results(fr.rolling(X, y, time=time, by=by, **options))
    for own in (by == label for label in "abc"):
        alone = fr.rolling(X[own], y[own], time=time[own], **options)
        assert_array_equal(together[own], results(alone))


@pytest.mark.parametrize("correlation", [0, 0.9999])
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("is_weighted", [True, False])
def test_fits_and_standard_errors_match_statsmodels(correlation, centre, is_weighted, rng):
    X, y = make(90, 3, correlation)
    X[40, 1], weights = np.nan, rng.uniform(0.5, 2, 90) if is_weighted else None
    A = np.c_[X, np.ones(90)] if centre else X
    model = RollingWLS(y, A, 25, weights=weights) if is_weighted else RollingOLS(y, A, 25)
    theirs = model.fit(reset=1)
    r = fr.rolling(X, y, 25, sample_weight=weights, fit_intercept=centre, stderr=True)
    assert_allclose(np.c_[r.coef, r.intercept][24:, : 3 + centre], theirs.params[24:], rtol=1e-6)
    errors = np.c_[r.stderr, r.intercept_stderr]
    assert_allclose(errors[24:, : 3 + centre], theirs.bse[24:], rtol=1e-6)


@pytest.mark.usefixtures("short_spans")
@pytest.mark.parametrize("centre", [True, False])
def test_standard_errors_under_a_half_life_are_those_of_the_linear_estimator(centre, rng):
    (X, y), weights = make(60, 2), rng.uniform(0.5, 2, 60)
    r = fr.rolling(X, y, half_life=7, sample_weight=weights, fit_intercept=centre, stderr=True)
    A, s = np.c_[X, np.ones(60)][:, : 2 + centre], weights * 0.5 ** (np.arange(60)[::-1] / 7)
    estimator = np.linalg.solve(A.T * s @ A, A.T * s)
    to_residuals = np.eye(60) - A @ estimator
    variance = s @ (to_residuals @ y) ** 2 / (s @ to_residuals**2 @ (1 / weights))
    errors = np.append(r.stderr[-1], r.intercept_stderr[-1])[: 2 + centre]
    assert_allclose(errors, np.sqrt(variance * estimator**2 @ (1 / weights)), rtol=1e-11)


def test_terms_that_a_window_leaves_open_have_no_standard_error(rng):
    x, flag, y = rng.normal(size=30), np.arange(30) % 2, rng.normal(size=30)
    alone = fr.rolling(np.c_[x, flag], y, 20, stderr=True)
    for other, is_open in (1 - flag, [1, 1, 1]), (2 * flag, [1, 1, 0]), (0 * x + 5, [0, 1, 1]):
        r = fr.rolling(np.c_[x, flag, other], y, 20, stderr=True)
        assert_allclose(r.stderr[-1, 0], alone.stderr[-1, 0], rtol=1e-12)
        assert_array_equal(np.isnan([*r.stderr[-1, 1:], r.intercept_stderr[-1]]), is_open)
    assert np.isnan(fr.rolling(x[:, None], y, 2, stderr=True).stderr).all()


@compiled
def test_what_has_decayed_to_nothing_is_forgotten(rng):
    X, y = make(3000, 2)
    X[10:, 1] = 0
    r = fr.rolling(X, y, half_life=2)
    assert np.isfinite(r.coef[4:]).all()
    assert_allclose(r.coef[-1], [fr.rolling(X[:, :1], y, half_life=2).coef[-1, 0], 0], rtol=1e-12)
    time = (np.arange(3000) + 10**5 * (np.arange(3000) >= 100)).astype("M8[D]")
    coef = fr.rolling(X, y, half_life="2D", time=time).coef[99:104, 0]
    assert_array_equal(np.isnan(coef), [False, True, True, True, False])


@pytest.mark.usefixtures("short_spans")
@pytest.mark.parametrize("p", [1, 3, 4, 7, 8, 17])
@pytest.mark.parametrize(
    "options", [{"window": 30}, {"window": "40D"}, {}, {"half_life": 20}], ids=str
)
def test_every_build_matches_the_reference(p, options, monkeypatch, rng):
    X, y = make(70, p)
    X[35:, -1], y[9] = X[35:, 0] * (p > 1) + 1, np.nan
    X = np.rint(X * 1024)
    options = options | {"time": np.arange(70).astype("M8[D]"), "sample_weight": rng.random(70)}
    options["by"], answers = rng.random(70) < 0.1, []
    for name in reversed(available_backends()):
        for module in "_solvers.rolling", "_data.design":
            monkeypatch.setattr(f"fastreg.{module}.kernels", load_backend(name))
        answers.append(results(fr.rolling(X, y, stderr=True, **options)))
        assert_allclose(answers[-1], answers[0], rtol=1e-9, atol=1e-12)


def test_windows_with_too_few_rows_are_nan():
    X, y = make(12, 2)
    y[5] = np.nan

    def fitted(*window, **options):
        return np.flatnonzero(~np.isnan(fr.rolling(X, y, *window, **options).intercept)).tolist()

    assert fitted() == list(range(3, 12))
    assert fitted(4) == [3, 4, 9, 10, 11]
    assert fitted(3) == [2, 3, 4, 8, 9, 10, 11]
    assert fitted(10**30, min_rows=10) == [10, 11]
    assert fitted(min_rows=10**30) == []


def table():
    X, y, time = series("plain", 60)
    columns = {"a": X[:, 0], "b": np.rint(9 * X[:, 1]), "y": y, "w": 1 + X[:, 2] ** 2}
    keys = {"shop": ["x", "y", "y"] * 20, "item": [1, 2] * 30, "day": time.astype("M8[ms]")}
    return columns | keys


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_name_their_columns(library):
    data = table()
    X = np.c_[data["a"], data["b"]]
    X[7, 1], data["b"] = np.nan, [None if k == 7 else int(b) for k, b in enumerate(data["b"])]
    labels = [f"{shop}{item}" for shop, item in zip(data["shop"], data["item"], strict=True)]
    expected = fr.rolling(X, data["y"], "40D", time=data["day"], by=labels, sample_weight=data["w"])
    r = fr.rolling(library(data), "y", "40D", time="day", by=["shop", "item"], sample_weight="w")
    assert r.terms == ["a", "b"]
    assert r.groups == [("x", 1), ("x", 2), ("y", 1), ("y", 2)]
    assert_array_equal(results(r), results(expected))
    for name in "pandas", "polars", "pyarrow":
        frame = pa.table(r.to_frame(name))
        assert frame.column_names == ["shop", "item", "time", "intercept", "a", "b", "forecast"]
        assert frame["shop"].to_pylist() == data["shop"]
        assert_array_equal(frame["b"].to_numpy(), r.coef[:, 1])


def test_other_forms_of_x_give_the_same_fits():
    X, y = make(40, 3, density=0.6)
    X[5, 0], by = np.nan, np.arange(40) % 2
    masked = np.ma.array(np.nan_to_num(X, nan=9), mask=np.isnan(X))
    expected = results(fr.rolling(X, y, 9, by=by))
    forms = np.asfortranarray(X), X.astype(">f8"), X.tolist(), masked, pd.DataFrame(X)
    for form in *forms, sparse.csr_array(X), sparse.csc_array(X):
        assert_array_equal(results(fr.rolling(form, y[:, None], 9, by=by)), expected)


def test_forms_of_times_and_durations_agree():
    X, y, time = series("plain")
    expected = results(fr.rolling(X, y, "9D", time=time))
    lengths = datetime.timedelta(9), pd.Timedelta("8D1ns"), 9 * DAY, "1w 2d", "8.5D", "12960min"
    for window in lengths:
        assert_array_equal(results(fr.rolling(X, y, window, time=time)), expected)
    index = pd.DatetimeIndex(time.astype("M8[ns]"))
    zoned = index.tz_localize("UTC").tz_convert("Asia/Tokyo")
    forms = time.tolist(), time - time[0], index, zoned, zoned.tolist(), index.to_period("D")
    for form in *forms, pl.Series(time), pl.Series(zoned), pa.array(time), pa.array(zoned):
        assert_array_equal(results(fr.rolling(X, y, "9D", time=form)), expected)


@pytest.mark.parametrize("wrap", [np.asarray, pd.Series, pl.Series, pa.array])
def test_nanoseconds_count(wrap):
    X, y = make(30, 2)
    time = wrap(np.datetime64("2024-01-01", "ns") + np.arange(30).astype("m8[ns]"))
    assert_array_equal(fr.rolling(X, y, "8ns", time=time).coef, fr.rolling(X, y, 8).coef)


def test_unsorted_times_are_refused_by_row():
    (X, y), time = make(6, 1), np.array([5, 1, 6, 2, 7, 0], "M8[D]")
    with pytest.raises(ValueError, match="row 1 has 1970-01-02, .* of row 0\\."):
        fr.rolling(X, y, "2D", time=time)
    with pytest.raises(ValueError, match="row 5 has .* of row 3 of the same group"):
        fr.rolling(X, y, 3, time=time, by=[0, 1] * 3)


def spoil(values, at, value):
    values = np.array(values)
    values[at] = value
    return values


X6, Y6 = make(6, 2)
T6 = np.arange(6).astype("M8[D]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 0}, "window must be at least 1"),
        ({"window": 2.5}, "window must be an integer"),
        ({"half_life": 0}, "half_life must be"),
        ({"window": 3, "half_life": 3}, "not both"),
        ({"window": "3D"}, "needs dates"),
        ({"window": "3D", "time": np.arange(6)}, "needs dates"),
        ({"window": "1M", "time": T6}, "months and years vary"),
        ({"window": np.timedelta64(1, "Y"), "time": T6}, "months and years vary"),
        ({"window": -DAY, "time": T6}, "positive"),
        ({"time": spoil(T6, 2, "NaT")}, "time is missing at row 2"),
        ({"time": T6[:5]}, "there are 6 rows"),
        ({"time": list("abcdef")}, "must hold dates"),
        ({"window": 3, "min_rows": 4}, "only 3 rows"),
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": 1, "stderr": True}, "biased"),
        ({"by": [1, 2]}, "6 rows but by has 2"),
        ({"by": "shop"}, "must be a data frame"),
        ({"sample_weight": -np.ones(6)}, "negative"),
        ({"sample_weight": np.zeros(6)}, "zero for every row"),
        ({"sample_weight": np.full(6, np.nan)}, "zero or missing"),
        ({"y": X6}, "one target"),
        ({"y": spoil(Y6, 4, np.inf)}, "infinity in y, at row 4"),
        ({"X": spoil(X6, (3, 1), -np.inf), "by": [1, 0] * 3}, "column 'x1', at row 3"),
        ({"X": X6 * [1, 1e200]}, "column 'x1' reach"),
        ({"X": X6 * [1e-200, 1]}, "column 'x0' reach"),
        ({"X": X6[:0], "y": []}, "needs a row"),
        ({"X": pd.DataFrame({"a": list("abcabc")})}, "'a' holds text"),
        ({"X": np.broadcast_to(1.0, (6, 10**6))}, "memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.rolling(**{"X": X6, "y": Y6} | options)


def test_a_result_prints_and_converts():
    frame = pd.DataFrame(table(), index=np.arange(60) + 100).rename(columns={"b": "forecast"})
    r = fr.rolling(frame.drop(columns="item"), "y", 20, time="day", by="shop", stderr=True)
    lines = repr(pickle.loads(pickle.dumps(r))).splitlines()
    assert lines[1].split()[:3] == ["0", "x", str(r.time[0])[:10]]
    assert len(lines) == 14
    assert lines[-1] == "Window of 20 rows, in 2 groups: 52 of 60 rows have a fit."
    assert r._repr_html_().count("<tr>") == 12
    assert r.to_frame().index.equals(frame.index)
    assert_array_equal(r.to_frame()[["forecast", "forecast_"]], np.c_[r.coef[:, 1], r.forecast])
    (example,) = doctest.DocTestFinder().find(fr.rolling, globs={})
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_plot_has_a_line_and_a_band_for_each_term_and_group():
    frame = pd.DataFrame(table()).drop(columns=["item", "w"])
    r = fr.rolling(frame, "y", 20, time="day", by="shop", stderr=True)
    assert len(fr.plot.rolling(r).collections) == 4
    ax = fr.plot.rolling(r, "b", group="y")
    assert_array_equal(ax.lines[0].get_ydata(), r.coef[frame["shop"] == "y", 1])
    with pytest.raises(ValueError, match="no group 'z'"):
        fr.plot.rolling(r, group="z")
    with pytest.raises(ValueError, match="no term 'c'"):
        fr.plot.rolling(r, "c")
    pyplot.close("all")
