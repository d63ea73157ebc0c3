"""Each term's share of each prediction."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr
from tests.oracles import make
from tests.tables import flats


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_columns_share_is_its_coefficient_times_its_distance_from_the_mean(form):
    (X, y), weights = make(60, 3), np.arange(60.0)
    model, means = fr.Ridge().fit(form(X), np.c_[y, -y], weights), np.average(X, 0, weights)
    expected = np.c_[(X - means) * model.coef_[1], np.full(60, -np.average(y, 0, weights))]
    assert_allclose(model.contributions(form(X), target=1), expected)


@pytest.mark.parametrize(
    "model",
    [
        fr.LinearRegression(absorb="city"),
        fr.LassoCV(),
        fr.PolynomialRegression(2),
        fr.GradientDescentRegressor(),
        fr.QuantileRegressor(),
        fr.GammaRegressor(formula="spline(area, df=3) + city * lift"),
    ],
    ids=repr,
)
def test_shares_average_zero_in_training_and_add_up_before_the_link(model, tmp_path):
    frame, y = flats(300)
    frame.index += 7
    model.fit(frame, np.abs(np.asarray(y)) + 1).save(tmp_path / "model.json")
    shares, predictions = (
        fr.load(tmp_path / "model.json").contributions(frame),
        model.predict(frame),
    )
    assert shares.index.equals(frame.index)
    assert shares.columns[-1] == "baseline"
    assert_allclose(shares.sum(axis=1), np.log(predictions) if model.formula else predictions)
    assert_allclose(shares.mean()[:-1], 0, atol=1e-7)


def test_frames_keep_their_library_and_an_exposure_has_a_column():
    frame, y = flats(100)
    table = pl.from_pandas(
        frame[["area", "city"]].rename(columns={"area": "baseline"}).assign(years=2.0)
    )
    model = fr.PoissonRegressor(exposure="years").fit(table, np.abs(y))
    shares = model.contributions(table)
    assert shares.columns == ["baseline", "city", "log(years)", "baseline (2)"]
    assert_allclose(shares.sum_horizontal().exp(), model.predict(table))
