import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

import fastreg as fr
from tests.oracles import assert_same_fit, exact_ridge, make
from tests.tables import LIBRARIES, flats

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")
MODELS = [
    fr.LinearRegression(),
    fr.LinearRegression(fit_intercept=False),
    fr.Ridge(standardize=True),
    fr.Lasso(0.1),
    fr.ElasticNet(0.1),
    fr.PolynomialRegression(3),
    fr.PolynomialRegression(alpha=0.1, l1_ratio=0.5),
]
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)
ENCODERS = [None, fr.Encoder(missing="impute"), fr.Encoder(missing="impute", min_count=8)]


@given(st.lists(st.integers(0, 60), max_size=8), st.randoms(), st.sampled_from(MODELS))
def test_any_batches_in_any_order_give_the_fit_in_memory(cuts, random, model):
    X, y = make(60, 3)
    X, weights = X * [1, 1e4, 1] + [0, 0, 1e6], np.arange(60) % 4
    pieces = np.split(np.arange(60), sorted(cuts))
    random.shuffle(pieces)
    batches = [(X[rows], y[rows], weights[rows]) for rows in pieces]
    expected, online = clone(model).fit(X, y, weights), clone(model)
    for batch in batches:
        online.partial_fit(*batch)
    assert_same_fit(online, expected)
    assert_same_fit(clone(model).fit_batches(iter(batches)), expected)


def test_large_batches_of_ill_conditioned_rows_stay_exact(rng):
    X = np.arange(1990.0, 2021)[:, None] ** [1, 2, 3]
    y = rng.normal(size=31)
    model = fr.LinearRegression().fit_batches([(np.tile(X, (2000, 1)), np.tile(y, 2000))] * 2)
    assert_allclose(model.coef_, exact_ridge(X, y)[0], 1e-13)


@every_model
@pytest.mark.parametrize("encoder", ENCODERS, ids=["plain", "impute", "pool"])
@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_late_levels_and_late_gaps_give_the_fit_in_memory(model, encoder, library):
    frame, y = flats(200, gaps=encoder is not None)
    table = frame.assign(price=y).sort_values(["city", "area"], na_position="first")
    batches = [
        table[:1],
        table[:0],
        table[1:30].astype({"rooms": float}),
        table[30:][table.columns[::-1]],
    ]
    streamed = clone(model).set_params(encoder=encoder).fit_batches(map(library, batches), "price")
    expected = clone(streamed).fit(frame, y)
    assert streamed.coef_table().terms == expected.coef_table().terms
    assert_allclose(streamed.predict(frame), expected.predict(frame), 1e-8)


@every_model
@pytest.mark.parametrize("encoder", ENCODERS[:2], ids=["plain", "impute"])
def test_partial_fit_goes_on_from_fit(model, encoder):
    frame, y = flats(200, gaps=encoder is not None)
    model, early = clone(model).set_params(encoder=encoder), (frame.city != "Bern").to_numpy()
    model.fit(frame[early], y[early]).partial_fit(frame[~early], y[~early])
    assert_allclose(model.predict(frame), clone(model).fit(frame, y).predict(frame), 1e-8)


@pytest.mark.parametrize(
    "model",
    [
        fr.LassoCV(),
        fr.ElasticNetCV(),
        fr.RidgeCV(cv=5),
        fr.PolynomialRegressionCV([1, 2], alpha=0.01),
    ],
    ids=repr,
)
@pytest.mark.parametrize("encoder", ENCODERS[::2], ids=["plain", "pool"])
def test_a_streams_row_i_is_in_fold_i_mod_k(model, encoder):
    frame, y = flats(203, gaps=encoder is not None)
    model = clone(model).set_params(encoder=encoder)
    model.fit_batches(pa.Table.from_pandas(frame.assign(y=y)).to_batches(37), target="y")
    expected = clone(model).set_params(cv=PredefinedSplit(np.arange(203) % 5)).fit(frame, y)
    assert_allclose(model.mse_path_, expected.mse_path_, 1e-8)
    assert_same_fit(model, expected, 1e-8)


@pytest.mark.parametrize("model", [fr.Ridge(), fr.LassoCV(), fr.PolynomialRegression()], ids=repr)
def test_a_bad_batch_is_named_and_changes_nothing(model):
    X, y = make(40, 3)
    before, bad = model.fit(X, y).predict(X), np.where(X[13, 1] == X, np.nan, X)
    with pytest.raises(ValueError, match="batch 2 .* column 1 .* row 13"):
        model.fit_batches([(X, y), (X, y), (bad, y)])
    with pytest.raises(ValueError, match="batch 1 .* 2 features"):
        model.fit_batches([(X, y), (X[:, :2], y)])
    with pytest.raises(ValueError, match="no rows"):
        model.fit_batches([])
    assert_array_equal(model.predict(X), before)


def test_a_refused_partial_fit_is_forgotten():
    frame, y = flats()
    model = fr.Ridge().partial_fit(frame[:60], y[:60])
    for bad in frame.assign(area=np.nan), frame.assign(city=1.5), frame.drop(columns="lift"):
        with pytest.raises(ValueError, match="area|city|lift"):
            model.partial_fit(bad, y)
    assert_same_fit(model.partial_fit(frame[60:], y[60:]), fr.Ridge().fit(frame, y))


def test_moments_pickle_small_merge_and_fit():
    X, y = make(30_000, 4, density=0.5)
    parts = [
        fr.Moments().update(form(X[k::3]), y[k::3])
        for k, form in enumerate([np.array, sparse.csr_array, np.asfortranarray])
    ]
    assert len(pickle.dumps(parts[0])) < 2000
    total = sum(pickle.loads(pickle.dumps(parts)))
    assert (total.n_rows, total.weight, parts[0].n_rows) == (30_000, 30_000, 10_000)
    assert_allclose(total.covariance, np.cov(X, y, rowvar=False, bias=True), 1e-12)
    assert_allclose(total.means, [*X.mean(axis=0), y.mean()])
    for model in MODELS[:5]:
        assert_same_fit(clone(model).fit(total), clone(model).fit(X, y))


def test_frames_can_carry_several_targets_and_weights():
    frame, y = flats()
    table = frame.assign(a=y, b=y**2, w=np.arange(len(y)))
    model = fr.Ridge().fit_batches([table[:50], table[50:]], ["a", "b"], sample_weight="w")
    assert_same_fit(model, fr.Ridge().fit(frame, table[["a", "b"]], table.w))


def test_an_id_column_is_refused_before_it_fills_memory():
    batches = (
        pd.DataFrame({"id": [f"u{k}-{i}" for i in range(300)], "y": 1.0}) for k in range(10**6)
    )
    with pytest.raises(ValueError, match="looks like an id"):
        fr.Ridge().fit_batches(batches, "y")


@pytest.mark.parametrize("seed", range(5))
def test_an_undetermined_polynomial_extrapolates_the_same_after_any_batches(seed):
    x, y = make(60, 1, seed=seed)
    X, new = (
        pd.DataFrame({"a": 1.1 * x[:, 0], "c": ["p"] * 59 + ["q"]}),
        pd.DataFrame({"a": [5], "c": "q"}),
    )
    streamed = fr.PolynomialRegression().fit_batches(
        (X[i : i + 5], y[i : i + 5]) for i in range(0, 60, 5)
    )
    assert_allclose(streamed.predict(new), fr.PolynomialRegression().fit(X, y).predict(new))


def test_an_unrepresentative_first_batch_is_accepted():
    X, y = pd.DataFrame({"c": ["4", "4", "two", "two", "more"]}), np.arange(5)
    model = fr.LinearRegression().partial_fit(X[:2], y[:2]).partial_fit(X[2:], y[2:])
    assert_same_fit(model, fr.LinearRegression().fit(X, y))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "width", "first"),
    [
        (fr.LinearRegression(), 4, 3),
        (fr.LinearRegression(), 4, 1),
        (fr.LinearRegression(positive=True), 4, 3),
        (fr.Ridge(), 64, 5),
        (fr.Lasso(0.1), 4, 3),
        (fr.PolynomialRegression(4), 2, 10),
    ],
    ids=repr,
)
def test_partial_fit_goes_on_from_a_small_wide_fit(model, width, first, weighted):
    (X, y), weights = make(80, width), np.arange(80.0) * weighted + 1
    resumed = clone(model).fit(X[:first], y[:first], weights[:first] if weighted else None)
    resumed.partial_fit(X[first:], y[first:], weights[first:])
    assert_same_fit(resumed, clone(model).fit(X, y, weights))


def test_a_wide_fit_allows_no_inference():
    with pytest.raises(ValueError, match="more rows than columns"):
        fr.LinearRegression().fit(*make(3, 4)).summary()
