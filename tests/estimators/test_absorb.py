"""Absorbed effects, against the fit on explicit dummies."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from sklearn import linear_model

import fastreg as fr
from tests.panels import Dummies, Panel, panels
from tests.tables import LIBRARIES, public

few_clusters = pytest.mark.filterwarnings("ignore:The term .* rests on too few clusters")


def fitted(panel, **parameters):
    X, y, weights, clusters = panel.data()
    model = fr.LinearRegression(absorb=panel.factors, **parameters).fit(X, y, weights)
    return model, (X, y, weights), clusters, Dummies(X, y, weights, panel.factors)


@given(panel=panels())
def test_the_fit_is_that_on_dummies(panel):
    model, (X, _, _), _, exact = fitted(panel)
    summary, X = model.summary(), X[exact.rows]
    assert summary.terms == ["a", "b", *["c"] * panel.explained]
    assert_allclose(model.coef_, [*exact.coef[:2], *[0] * panel.explained], 1e-9)
    assert_allclose(model.predict(X), exact.fitted, 0, 1e-9)
    assert summary.estimable.tolist() == [True, True, *[False] * panel.explained]
    assert (model.rank_ + 1, summary.df_residual) == (exact.rank, exact.n - exact.rank)
    assert_allclose(summary.stderr[:2], exact.stderr("classical"), 1e-9)
    assert_allclose(summary.within_r2, exact.within_r2, 1e-9)
    assert_allclose(
        summary.f, exact.within_r2 / (1 - exact.within_r2) * summary.df_residual / 2, 1e-9
    )
    assert (
        summary.n_levels == model.n_levels_ == {name: X[name].nunique() for name in panel.factors}
    )


@given(panel=panels())
def test_a_prediction_adds_up_from_the_effects_whose_mean_is_zero(panel):
    model, (X, _, weights), _, exact = fitted(panel)
    X, weights = X[exact.rows], None if weights is None else weights[exact.rows]
    effects = [X[name].map(model.effects_[name]) for name in panel.factors]
    slopes = X.drop(columns=panel.factors) @ model.coef_
    assert_allclose(slopes + model.intercept_ + sum(effects), exact.fitted, 0, 1e-9)
    assert_allclose(np.average(effects, axis=1, weights=weights), 0, 0, 1e-12)
    assert_allclose(model.predict_one(X.iloc[7].to_dict()), exact.fitted[7], 0, 1e-9)


@few_clusters
@given(panel=panels())
def test_every_covariance_is_that_on_dummies(panel):
    model, data, clusters, exact = fitted(panel)
    for cov in "HC0", "HC1", "HC2", "HC3":
        assert_allclose(model.summary(*data, cov=cov).stderr[:2], exact.stderr(cov), 1e-9)
    assert_allclose(
        model.summary(*data, cov="HAC", lags=3).stderr[:2], exact.stderr("HAC", lags=3), 1e-9
    )
    for groups in clusters[:1], clusters[1:], clusters:
        ours = model.summary(*data, cov="cluster", groups=list(groups))
        assert_allclose(ours.stderr[:2], exact.stderr("cluster", groups), 1e-9)
    named = model.summary(*data, cov="cluster", groups=panel.factors)
    assert_allclose(
        named.stderr[:2], exact.stderr("cluster", data[0][panel.factors].to_numpy().T), 1e-9
    )
    for groups in clusters:
        ours = model.summary(*data, cov="CR2", groups=groups)
        assert_allclose([ours.stderr[:2], ours.df[:2]], exact.cr2(groups), 1e-8)


@given(panel=panels(explained=st.just(False)))
def test_leverages_and_intervals_are_those_on_dummies(panel):
    model, (X, y, weights), _, exact = fitted(panel)
    assert_allclose(
        fr.diagnose(model, X, y, weights).leverage[exact.rows], exact.hat.diagonal(), 0, 1e-9
    )
    explicit = fr.LinearRegression().fit(panel.as_text(X), y, weights)
    new = X[exact.rows][:20]
    assert_allclose(
        model.predict_interval(new), explicit.predict_interval(panel.as_text(new)), 1e-9
    )


@few_clusters
@given(panel=panels())
def test_streams_files_and_pickles_give_the_fit_in_memory(panel, tmp_path_factory):
    model, (X, y, weights), clusters, exact = fitted(panel)
    parts = [
        (X[rows], y[rows], None if weights is None else weights[rows])
        for rows in np.eye(4, dtype=bool)[:, X.firm % 4]
    ]
    continued = fr.LinearRegression(absorb=panel.factors).fit(*parts[0])
    for part in parts[1:]:
        continued.partial_fit(*part)
    model.save(path := tmp_path_factory.mktemp("files") / "model.json")
    streamed = fr.LinearRegression(absorb=panel.factors).fit_batches(parts[::-1])
    for other in continued, streamed, fr.load(path), pickle.loads(pickle.dumps(model)):
        assert_allclose(other.predict(X[exact.rows]), exact.fitted, 0, 1e-9)
        assert_allclose(*(list(one.effects_["firm"].values()) for one in (other, model)), 0, 1e-9)
        summary = pickle.loads(
            pickle.dumps(other.summary(X, y, weights, cov="cluster", groups=clusters[0]))
        )
        assert_allclose(
            summary.covariance.diagonal()[:2] ** 0.5, exact.stderr("cluster", clusters[:1]), 1e-9
        )


@few_clusters
@pytest.mark.parametrize("absorbs", [True, False])
def test_dask_gives_every_covariance_in_one_more_pass(absorbs):
    panel, reads = Panel(3, 2, weighted=True, singletons=True), []
    X, y, weights, (region, other) = panel.data()
    table = X.assign(y=y, w=weights, region=region, other=[f"g{k}" for k in other])
    table = table if absorbs else panel.as_text(table)
    pieces = [table[a:b] for a, b in [(0, 2), (2, 2), (2, 70), (70, 160)]]
    lazy = dd.from_map(lambda k: reads.append(k) or pieces[k], range(4), meta=table[:0])
    model = fr.LinearRegression(absorb=panel.factors if absorbs else None).fit(
        lazy[list(X)], lazy.y, lazy.w
    )
    exact = Dummies(X, y, weights, panel.factors)
    for arguments, expected in [
        ({"cov": "HC3"}, exact.stderr("HC3")),
        ({"cov": "HAC", "lags": 4}, exact.stderr("HAC", lags=4)),
        ({"cov": "cluster", "groups": "other"}, exact.stderr("cluster", [other])),
        ({"cov": "cluster", "groups": lazy.region}, exact.stderr("cluster", [region])),
        (
            {"cov": "cluster", "groups": ["region", "other"]},
            exact.stderr("cluster", [region, other]),
        ),
        ({"cov": "CR2", "groups": "region"}, exact.cr2(region)[0]),
        ({"cov": "cluster", "groups": other}, exact.stderr("cluster", [other])),
    ]:
        reads.clear()
        summary = model.summary(lazy, lazy.y, lazy.w, **arguments)
        assert_allclose([summary["a"].stderr, summary["b"].stderr], expected, 1e-8)
        if absorbs and arguments["cov"] != "CR2" and arguments.get("groups") is not other:
            assert sorted(reads) == [0, 1, 2, 3]


def test_the_beer_tax_has_its_published_effect_and_error():
    table = public("AER", "Fatalities")
    X, y = table[["beertax", "state", "year"]], 1e4 * table.fatal / table["pop"]
    model = fr.LinearRegression(absorb=["state", "year"]).fit(X, y)
    summary = model.summary(X, y, cov="cluster", groups="state")
    assert_allclose(
        [summary["beertax"].coef, summary["beertax"].stderr], [-0.639980, 0.357078], 0, 5e-7
    )
    assert "from 48 clusters, on 47 degrees of freedom" in str(summary)
    assert "Absorbed: state (48 levels), year (7 levels); within R2 0.036" in str(summary)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x * 10**15,
        lambda x: x / 4,
        lambda x: -x.astype("Int16"),
        lambda x: x.astype(str),
        lambda x: x.map(lambda k: datetime.date(2020, 1, 1) + datetime.timedelta(k)),
        lambda x: pd.to_datetime(x, unit="D"),
        lambda x: x.astype("category"),
    ],
)
def test_a_column_of_any_type_is_absorbed(library, convert):
    X, y, _, _ = Panel().data()
    frame = LIBRARIES[library](X.assign(firm=convert(X.firm)))
    model = fr.LinearRegression(absorb=["firm", "year"]).fit(frame, y)
    assert_allclose(model.predict(frame), Dummies(X, y, None, ["firm", "year"]).fitted, 0, 1e-9)


def test_an_arrays_columns_are_absorbed_by_position():
    X, y, _, _ = Panel().data()
    model = fr.LinearRegression(absorb=[1, 2]).fit(X.to_numpy(), y)
    assert_allclose(
        model.predict(X.to_numpy()), Dummies(X, y, None, ["firm", "year"]).fitted, 0, 1e-9
    )


def test_effects_alone_are_the_groups_means():
    X, y, _, _ = Panel().data()
    model = fr.LinearRegression(absorb="firm", fit_intercept=False).fit(X[["firm"]], np.c_[y, -y])
    means = pd.Series(y).groupby(X.firm).mean()
    assert_allclose(list(model.effects_["firm"].values()), np.c_[means, -means], 0, 1e-12)
    assert model.coef_.shape == (2, 0)
    assert model.summary(target=1).terms == []


def test_other_text_columns_keep_their_rows():
    X, y, _, (region, _) = (panel := Panel(n_factors=3)).data()
    X = panel.as_text(X).assign(size=np.where(X.firm < 9, "large", "small"))
    ours = fr.LinearRegression(absorb="firm").fit(X, y).summary(X, y, cov="CR2", groups=region)
    X = X.drop(columns="size")
    explicit = fr.LinearRegression().fit(X, y).summary(X, y, cov="CR2", groups=region)
    assert (ours["size=small"].coef, ours.estimable[-1]) == (0, False)
    for term in ours.terms[:-1]:
        assert_allclose(
            *([one[term].coef, one[term].stderr, one[term].df] for one in (ours, explicit)), 1e-8
        )


def test_positive_bounds_the_slopes_and_not_the_effects():
    X, y, _, _ = Panel().data()
    X, exact = X.assign(b=-X.b), Dummies(X.assign(b=-X.b), y, None, ["firm", "year"])
    lower = np.r_[0, 0, np.full(exact.X.shape[1] - 2, -np.inf)]
    model = fr.LinearRegression(absorb=["firm", "year"], positive=True).fit(X, y)
    assert_allclose(
        model.predict(X), exact.X @ lsq_linear(exact.X, y, (lower, np.inf), "bvls").x, 0, 1e-8
    )


def test_an_unseen_level_is_refused_or_gets_the_mean_effect():
    X, y, _, _ = Panel().data()
    new = X[:3].assign(firm=99)
    with pytest.raises(ValueError, match="'firm' .* never saw"):
        fr.LinearRegression(absorb="firm").fit(X, y).predict(new)
    encoder = fr.Encoder(unseen="ignore")
    model = fr.LinearRegression(absorb=["firm", "year"], encoder=encoder).fit(X, y)
    explicit = fr.LinearRegression(encoder=encoder).fit(Panel().as_text(X), y)
    assert_allclose(
        model.predict_interval(new), explicit.predict_interval(Panel().as_text(new)), 1e-9
    )


def test_timestamps_that_the_effects_nearly_explain_keep_their_slope():
    X, y, _, _ = Panel().data()
    steps = np.round(X.a * 100)
    expected = Dummies(X.assign(a=steps), y, None, ["firm", "year"]).coef[:2]
    X = X.assign(a=1.7e12 + 1e9 * X.firm + steps)
    assert_allclose(fr.LinearRegression(absorb=["firm", "year"]).fit(X, y).coef_, expected, 1e-9)


def test_cross_validation_takes_a_model_with_effects():
    X, y, _, _ = Panel(n=600).data()
    scores = [
        fr.model_selection.cross_validate(model, frame, y)["test_score"]
        for model, frame in [
            (fr.LinearRegression(absorb=["firm", "year"]), X),
            (fr.LinearRegression(), Panel().as_text(X)),
        ]
    ]
    assert_allclose(*scores, 1e-9)


@pytest.mark.parametrize(
    ("absorb", "error", "message"),
    [("frim", ValueError, "lacks the column.*frim"), (1.5, TypeError, "list of column names")],
)
def test_a_wrong_absorb_is_named(absorb, error, message):
    with pytest.raises(error, match=message):
        fr.LinearRegression(absorb=absorb).fit(*Panel().data()[:2])


@pytest.mark.parametrize("absorb", [None, "firm"])
def test_a_factor_of_one_level_changes_nothing(rng, absorb):
    firm = np.arange(1200) % 400
    X = pd.DataFrame({"x": rng.normal(size=1200), "firm": pd.Categorical(firm), "country": "US"})
    y = rng.normal(size=1200)
    summary = fr.LinearRegression(absorb=absorb).fit(X, y).summary(X, y, cov="HC1")
    x = X.x - X.x.groupby(firm).transform("mean")
    assert_allclose(summary["x"].coef, x @ y / (x @ x))
    assert "x" in summary
    assert "z" not in summary


@pytest.mark.parametrize("library", LIBRARIES)
def test_times_a_nanosecond_apart_are_different_levels(rng, library):
    codes = np.arange(200) % 20
    time = pd.Timestamp("2020-01-01").as_unit("ns") + pd.to_timedelta(codes, "ns")
    X = LIBRARIES[library](pd.DataFrame({"x": rng.normal(size=200), "time": time}))
    model = fr.LinearRegression(absorb="time").fit(X, codes)
    assert_allclose(model.predict(X), codes, atol=1e-10)


def test_a_variance_outside_float64_is_refused(rng):
    X = pd.DataFrame({"x": rng.normal(size=50) * 1e100})
    model = fr.LinearRegression().fit(X, rng.normal(size=50) * 1e-100)
    with pytest.raises(ValueError, match="coefficient of 'x' is outside the range"):
        model.summary()


def test_partial_fit_refuses_other_effects_than_the_fits(rng):
    X = pd.DataFrame({"x": rng.normal(size=60), "f": np.arange(60) % 4, "g": np.arange(60) % 5})
    model = fr.LinearRegression(absorb=["f", "g"]).fit(X, X.x).set_params(absorb="f")
    with pytest.raises(ValueError, match="absorb changed"):
        model.partial_fit(X, X.x)


@pytest.mark.parametrize("formula", ["y ~ 1 | firm", "y ~ 1 | firm + year", "y ~ year | firm"])
def test_factors_alone_give_the_fit_on_their_dummies(formula):
    X, y, _, _ = (panel := Panel()).data()
    table = panel.as_text(X).assign(y=y)
    dummies = pd.get_dummies(
        table[[name for name in panel.factors if name in formula]], dtype=float
    )
    expected = linear_model.QuantileRegressor(alpha=0).fit(dummies, y).predict(dummies)
    median = fr.QuantileRegressor(formula=formula).fit(table).predict(table)
    assert_allclose(np.abs(y - median).sum(), np.abs(y - expected).sum(), 1e-9)
    expected = linear_model.LinearRegression().fit(dummies, y).predict(dummies)
    assert_allclose(fr.Lasso(1e-12, formula=formula).fit(table).predict(table), expected, 0, 1e-8)
