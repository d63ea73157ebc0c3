import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

import fastreg as fr
from tests import nist
from tests.oracles import make
from tests.tables import dummies, flats, public

SAME = {
    "coef": "params",
    "stderr": "bse",
    "t": "tvalues",
    "p": "pvalues",
    "r2": "rsquared",
    "adjusted_r2": "rsquared_adj",
    "f": "fvalue",
    "f_p": "f_pvalue",
    "log_likelihood": "llf",
    "aic": "aic",
    "bic": "bic",
    "df_model": "df_model",
    "df_residual": "df_resid",
    "n_rows": "nobs",
}


def assert_agrees(ours, theirs):
    for name, their_name in SAME.items():
        assert_allclose(
            getattr(ours, name), getattr(theirs, their_name), 1e-7, 1e-200, err_msg=name
        )
    assert_allclose(np.transpose([ours.lower, ours.upper]), theirs.conf_int(1 - ours.level), 1e-8)
    assert_allclose(ours.covariance, theirs.cov_params(), 1e-7, 1e-14)
    assert_allclose(ours.residual_stderr**2, theirs.scale)


@pytest.mark.parametrize("name", nist.NAMES)
def test_standard_errors_have_the_certified_digits(name):
    data = nist.read(name)
    model = fr.LinearRegression(fit_intercept=data.has_intercept).fit(data.X, data.y)
    assert nist.digits(model.summary().stderr, data.errors) >= (6 if name == "Filip" else 10)
    if data.has_intercept and data.x.shape[1] == 1:
        model = fr.PolynomialRegression(data.X.shape[1]).fit(data.x, data.y)
        assert nist.digits(model.summary().stderr, data.errors) >= 10


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"])
@pytest.mark.parametrize(
    "kind", ["plain", "weighted", "no intercept", "polynomial", "sparse", "large", "frame"]
)
def test_every_statistic_agrees_with_statsmodels(cov, kind, rng):
    X, y = (
        flats()
        if kind == "frame"
        else make(90_000 if kind == "large" else 150, 3, noise=9, density=0.8)
    )
    weights, groups = (
        rng.random(len(y)) + 0.1 if kind == "weighted" else None,
        rng.integers(25, size=len(y)),
    )
    model, terms = fr.LinearRegression(fit_intercept=kind != "no intercept"), X
    if kind == "polynomial":
        model, terms = fr.PolynomialRegression(), PolynomialFeatures().fit_transform(X)
    elif kind != "no intercept":
        terms = sm.add_constant(dummies(X, True) if kind == "frame" else X)
    ours, theirs = {"cluster": ({"groups": groups},) * 2, "HAC": ({"lags": 3}, {"maxlags": 3})}.get(
        cov, ({}, {})
    )
    expected = sm.WLS(y, terms, 1.0 if weights is None else weights)
    expected = expected.fit(
        cov_type=cov.replace("classical", "nonrobust"), cov_kwds=theirs, use_t=True
    )
    X = sparse.csc_array(X) if kind == "sparse" else X
    assert_agrees(
        model.fit(X, y, weights).summary(X, y, weights, cov=cov, level=0.9, **ours), expected
    )


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster", "HAC"])
def test_rows_of_weight_zero_are_absent(cov):
    (X, y), kept, groups = make(40, 2), np.arange(40) % 4 == 1, np.arange(40) // 3
    first, second = ({"groups": g} if cov == "cluster" else {} for g in (groups, groups[kept]))
    ours = fr.LinearRegression().fit(X, y, kept).summary(X, y, kept, cov=cov, **first)
    expected = (
        fr.LinearRegression().fit(X[kept], y[kept]).summary(X[kept], y[kept], cov=cov, **second)
    )
    for name in SAME:
        assert_allclose(getattr(ours, name), getattr(expected, name))


def test_robust_errors_survive_offsets_and_raw_powers(rng):
    t, y = np.arange(31.0), rng.normal(size=31)
    cubes = [x[:, None] ** [1, 2, 3] for x in (t - 15, t + 1990)]
    for cov in "HC3", "HAC":
        plain, raw = (
            fr.LinearRegression().fit(X, y).summary(X, y, cov=cov).stderr[-1] for X in cubes
        )
        assert_allclose(raw, plain, 1e-8)


def test_a_summary_needs_no_data_after_a_stream_or_a_file(tmp_path):
    X, y = make(100, 3)
    model = fr.LinearRegression().fit_batches([(X[:40], y[:40]), (X[40:], y[40:])])
    model.save(tmp_path / "m")
    assert_agrees(fr.load(tmp_path / "m").summary(), sm.OLS(y, sm.add_constant(X)).fit())
    assert_array_equal(fr.load(tmp_path / "m").predict_interval(X), model.predict_interval(X))


def test_aliased_terms_are_not_estimable(rng):
    flag, x = np.arange(60) % 2, rng.normal(size=60)
    X, y = np.column_stack([flag, 1 - flag, x]), 100 + x + rng.normal(size=60)
    model = fr.LinearRegression().fit(X, y)
    summary = model.summary()
    assert list(summary.estimable) == [False, False, False, True]
    assert np.isnan(summary.p[:3]).all()
    assert str(summary).count("not estimable") == 3
    assert_allclose(summary.stderr[3], fr.LinearRegression().fit(X[:, 1:], y).summary().stderr[2])
    assert list(np.isfinite(model.predict_interval([[1, 0, 5], [1, 1, 5]])[0])) == [True, False]
    assert list(fr.LinearRegression().fit(X[:, [2, 2, 0]], y).summary().estimable) == [
        True,
        False,
        False,
        True,
    ]
    squared = fr.PolynomialRegression().fit(X[:, 1:], y).summary()
    assert list(squared.estimable) == [True, True, True, False, True, True]


@pytest.mark.parametrize(
    "model",
    [
        fr.Ridge(),
        fr.LassoCV(),
        fr.LinearRegression(positive=True),
        fr.PolynomialRegression(alpha=1),
    ],
    ids=repr,
)
def test_penalised_models_give_no_p_values(model):
    with pytest.raises((AttributeError, ValueError), match="would mislead"):
        model.fit(*make(50, 2)).summary()


def test_other_data_and_too_few_rows_are_refused():
    X, y = make(30, 2)
    with pytest.raises(ValueError, match="not the data"):
        fr.LinearRegression().fit(X, y).summary(X, y[::-1], cov="HC3")
    with pytest.raises(ValueError, match="too few"):
        fr.LinearRegression().fit(X[:3], y[:3]).summary()


@pytest.mark.parametrize("degree", [1, 3])
def test_intervals_agree_with_statsmodels_for_each_target(degree, rng):
    (X, y), new, weights = make(50, 2), rng.normal(size=(7, 2)), rng.random(50) + 0.5
    terms = PolynomialFeatures(degree).fit_transform
    expected = sm.WLS(y, terms(X), weights).fit().get_prediction(terms(new), weights=weights[:7])
    model = fr.PolynomialRegression(degree).fit(X, np.column_stack([-y, y]), weights)
    for kind in "prediction", "confidence":
        bounds = np.array(model.predict_interval(new, 0.8, kind, weights[:7]))[:, :, 1]
        assert_allclose(bounds.T, expected.conf_int(kind == "prediction", 0.2))
    assert_allclose(model.summary(target=0).t, -model.summary(target=1).t)


def test_intervals_cover_at_their_stated_rate(rng):
    hits, x = [], np.linspace(0, 1, 12)[:, None]
    for noise in rng.normal(size=(1500, 13)):
        model = fr.LinearRegression().fit(x, 1 + 2 * x[:, 0] + noise[1:])
        summary, mean, new = (
            model.summary(level=0.9),
            *(model.predict_interval([[1.5]], 0.9, k) for k in ("confidence", "prediction")),
        )
        hits.append(
            [
                summary.lower[1] < 2 < summary.upper[1],
                *(mean[0] < 4) & (mean[1] > 4),
                *(new[0] < 4 + noise[0]) & (4 + noise[0] < new[1]),
            ]
        )
    assert_allclose(np.mean(hits, axis=0), 0.9, atol=3 * np.sqrt(0.9 * 0.1 / 1500))


def test_names_stay_text():
    X, y = make(20, 2)
    summary = fr.LinearRegression().fit(pd.DataFrame(X, columns=["<script>", "a\nb"]), y).summary()
    assert "<script>" not in summary._repr_html_()
    assert "a\\nb" in str(summary)
    assert list(summary.to_frame().term) == ["intercept", "<script>", "a\nb"]


def test_a_level_with_one_row_is_not_falsely_significant(rng):
    X = pd.DataFrame({"c": ["a"] * 99 + ["z"]})
    p = [
        fr.LinearRegression().fit(X, y).summary(X, y, cov="HC3").p[1]
        for y in rng.normal(size=(200, 100))
    ]
    assert np.mean(np.less(p, 0.05)) < 0.1


def test_a_clusters_own_level_has_no_clustered_error():
    frame, y = flats()
    summary = (
        fr.LinearRegression()
        .fit(frame[["city"]], y)
        .summary(frame, y, cov="cluster", groups="city")
    )
    assert np.isnan(summary.p).all()


def test_features_that_add_up_to_a_constant_count_as_an_intercept():
    frame, y = flats()
    X = dummies(frame[["area", "city"]], False)
    assert_agrees(fr.LinearRegression(fit_intercept=False).fit(X, y).summary(), sm.OLS(y, X).fit())


def test_a_target_that_is_no_integer_is_refused(rng):
    model = fr.LinearRegression().fit(*rng.normal(size=(2, 20, 2)))
    with pytest.raises(TypeError, match="target must be an integer"):
        model.summary(target=1.0)


@pytest.mark.parametrize("form", ["text", "dummies", "no intercept"])
def test_effects_nested_in_the_clusters_do_not_count(form):
    table = public("AER", "Fatalities")
    X, y = (
        table[["beertax", "state", "year"]].astype({"year": "category"}),
        table.fatal / table["pop"] * 1e4,
    )
    X = dummies(X, True) if form == "dummies" else X
    model = fr.LinearRegression(fit_intercept=form != "no intercept").fit(X, y)
    summary = model.summary(X, y, cov="cluster", groups=table.state)
    first = int(model.fit_intercept)
    assert_allclose([summary.coef[first], summary.stderr[first]], [-0.639980, 0.357078], atol=1e-6)
    assert np.isnan(summary.p[first + 1 : -6]).all()
    assert np.isfinite(summary.p[-6:]).all()


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_rows_or_weights_other_than_the_fits_are_refused(cov, rng):
    (X, y), weights = make(30, 2), rng.random(30)
    model = fr.LinearRegression().fit(X, y, weights)
    for rows in (X, y), (X, y, weights[::-1]), (X[1:], y[1:], weights[1:]), (X[::-1], y, weights):
        with pytest.raises(ValueError, match="not the data"):
            model.summary(*rows, cov=cov)
    with pytest.raises(ValueError, match="needs the training rows"):
        model.summary(sample_weight=weights, cov=cov)


@pytest.mark.parametrize("model", [fr.LinearRegression(), fr.PolynomialRegressionCV([1, 2])])
def test_rows_on_dask_are_checked_too(model):
    frame, y = flats()
    lazy = dd.from_pandas(frame.assign(y=y)[["y", "rooms", "lift", "area"]], 3)
    with dask.config.set(scheduler="sync"):
        model.fit(lazy[["area", "lift", "rooms"]], lazy.y)
        assert_array_equal(model.summary(lazy, lazy.y).stderr, model.summary().stderr)
        with pytest.raises(ValueError, match="not the data"):
            model.summary(lazy, lazy.y + 1)


@pytest.mark.parametrize("n", [30, 30_000])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_an_exact_fit_has_no_test_of_a_coefficient_that_is_rounding(n, offset, rng):
    X = rng.normal(size=(n, 2)) * 10 + offset
    summary = fr.LinearRegression().fit(X, 1.8 * X[:, 0] + 32).summary()
    assert summary.exact
    assert "fit is exact" in str(summary)
    assert (summary.p[:2] < 1e-9).all()
    assert np.isnan([summary.t[2], summary.p[2]]).all()
    noisy = fr.LinearRegression().fit(X, 1.8 * X[:, 0] + 1e-7 * rng.normal(size=n)).summary()
    assert not noisy.exact
    assert np.isfinite(noisy.t).all()


def test_hac_errors_follow_the_given_order(rng):
    X, y = np.cumsum(rng.normal(size=(200, 1)), axis=0), np.cumsum(rng.normal(size=200))
    expected = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HAC", cov_kwds={"maxlags": 4}).bse
    frame = pd.DataFrame({"x": X[:, 0], "t": range(200), "y": y}).sample(frac=1, random_state=0)
    model = fr.LinearRegression().fit(frame[["x"]], frame.y)
    for order in "t", frame.t, frame.t.to_numpy():
        assert_allclose(model.summary(frame, frame.y, cov="HAC", order=order).stderr, expected)
    with pytest.raises(ValueError, match='order with cov="HAC"'):
        model.summary(frame, frame.y, order="t")


def test_r2_without_a_constant_is_labelled_uncentred():
    X, y = make(50, 2)
    assert "uncentred R2" in str(fr.LinearRegression(fit_intercept=False).fit(X, y).summary())
    with_ones = fr.LinearRegression(fit_intercept=False).fit(sm.add_constant(X), y)
    assert "uncentred" not in str(with_ones.summary())
