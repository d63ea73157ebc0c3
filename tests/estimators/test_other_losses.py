"""What Huber, quantile and generalised linear models share: inputs, routes, files and errors."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import fastreg as fr
from fastreg._solvers import plan
from fastreg._solvers.reweighted import quantile, rows

MODELS = [
    fr.HuberRegressor(),
    fr.QuantileRegressor(),
    fr.QuantileRegressor(0.85),
    fr.PoissonRegressor(),
    fr.GammaRegressor(),
    fr.TweedieRegressor(power=1.4),
]
PENALISED = [clone(model).set_params(alpha=0.02) for model in MODELS]


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.fixture(params=MODELS + PENALISED, ids=repr)
def any_model(request):
    return clone(request.param)


def positive(n, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, np.exp(0.3 * X[:, :3].sum(axis=1)) * rng.gamma(4, 1, n)


def table(n=600, n_shops=6, seed=0):
    (X, y), rng = positive(n, seed=seed), np.random.default_rng(seed)
    shop = np.arange(n) % n_shops
    frame = pd.DataFrame(X, columns=list("abc")).assign(
        shop=[f"s{k:04}" for k in shop], day=rng.choice(["mon", "tue", "wed"], n)
    )
    return frame, y * np.exp(np.sin(shop))


@pytest.mark.parametrize("n", [80, 6000])
def test_units_and_offsets_change_no_fit(model, n):
    X, y = positive(n)
    X = np.round(X * 1024) / 1024  # so that the offsets round nothing
    scales, offsets = np.array([2.0**-30, 1, 2.0**24]), np.array([0, 1e9, 2.0**60])
    plain, moved = clone(model).fit(X, y), model.fit(X * scales + offsets, y)
    assert_allclose(moved.coef_ * scales, plain.coef_, 1e-9)


@pytest.mark.parametrize("unit", [1e-12, 1e15])
def test_the_unit_of_y_changes_no_fit(model, unit):
    X, y = positive(300)
    assert_allclose(
        clone(model).fit(X, y * unit).predict(X), model.fit(X, y).predict(X) * unit, 1e-9
    )


@pytest.mark.parametrize("model", MODELS[:3], ids=repr)
@pytest.mark.parametrize("n", [101, 5000])
def test_neither_an_offset_nor_the_size_of_an_outlier_in_y_changes_the_slopes(model, n):
    X, y = positive(n)
    y, is_wild = np.round(y * 1024) / 1024, np.arange(n) % 50 == 7
    expected = clone(model).fit(X, np.where(is_wild, 1e3, y)).coef_
    assert_allclose(clone(model).fit(X, np.where(is_wild, 1e3, y) + 1e9).coef_, expected, 1e-6)
    assert_allclose(clone(model).fit(X, np.where(is_wild, 1e30, y)).coef_, expected, 1e-9)


def test_a_cubic_in_raw_years_fits_as_in_centred_ones(model):
    years, y = np.tile(np.arange(1990.0, 2021), 3), positive(93)[1]
    raw, centred = (np.vander(x, 4)[:, :3] for x in (years, years - 2005))
    assert_allclose(
        clone(model).fit(raw, y).predict(raw), model.fit(centred, y).predict(centred), 1e-6
    )


@pytest.mark.parametrize("n", [90, 4000])
def test_dependent_columns_get_the_slopes_of_least_norm(model, n):
    X, y = positive(n)
    X = np.round(X * 64) / 64
    a, b, c = clone(model).fit(X, y).coef_
    model.fit(np.c_[X, X[:, 0] + 2, np.full(n, 0.1)], y)
    assert_allclose(model.coef_, [a / 2, b, c, a / 2, 0], 1e-8, 1e-12)


def test_more_columns_than_rows_are_fitted_exactly(model):
    X, y = positive(4, 7)
    assert_allclose(model.fit(X, y).predict(X), y, 1e-9)
    linear = np.log(y) if hasattr(model, "verbose") else y
    assert_allclose(model.coef_, np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ linear, 1e-7, 1e-10)


@pytest.mark.parametrize("n", [60, 4000])
def test_whole_weights_repeat_rows(any_model, n):
    (frame, y), weights = table(n, 2), np.random.default_rng(1).integers(0, 5, n)
    repeated = np.repeat(np.arange(n), weights)
    expected = clone(any_model).fit(frame.iloc[repeated], y[repeated]).predict(frame)
    y = np.where(weights > 0, y, np.where(np.arange(n) % 2, np.nan, -1))
    assert_allclose(any_model.fit(frame, y, weights).predict(frame), expected, 1e-8)


@pytest.mark.parametrize(
    "form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, np.asfortranarray, pl.DataFrame]
)
def test_every_form_of_x_gives_the_dense_answer(any_model, form):
    X, y = positive(500, 6)
    X = np.c_[X[:, 0] * 1e5 + 3e5, X[:, 1], X[:, 2:] > 1]
    assert_allclose(clone(any_model).fit(form(X), y).coef_, any_model.fit(X, y).coef_, 1e-8, 1e-14)


def test_float32_is_fitted_as_its_own_values(model):
    X, y = (values.astype(np.float32) for values in positive(3000))
    assert_allclose(
        clone(model).fit(X, y).coef_, model.fit(X.astype(float), y.astype(float)).coef_, 1e-9
    )


def test_text_formulas_absorbed_effects_and_dummies_agree(model):
    frame, y = table()
    dummies = pd.get_dummies(frame, dtype=float).to_numpy()
    expected, whole = clone(model).fit(dummies, y).predict(dummies), frame.assign(y=y)
    assert_allclose(clone(model).fit(frame, y).predict(frame), expected, 1e-8)
    for formula in "y ~ a + b + c + shop + day", "y ~ a + b + c + day | shop", "y ~ 0 + .":
        assert_allclose(model.set_params(formula=formula).fit(whole).predict(frame), expected, 1e-8)
        assert model.predict_one(frame.iloc[3].to_dict()) == pytest.approx(expected[3])
    effects = model.set_params(formula="y ~ a | shop").fit(whole).effects_["shop"]
    assert abs(sum(effects.values())) < 1e-12


@pytest.mark.parametrize("route", [plan.ELIMINATION, plan.CONJUGATE_GRADIENT])
def test_each_route_gives_the_same_fit(any_model, route):
    frame, y = table(603, 9)
    frame = frame.drop(columns="day") if isinstance(any_model, fr.QuantileRegressor) else frame
    expected = clone(any_model).fit(frame, y).predict(frame)
    with plan.forcing(route):
        assert_allclose(any_model.fit(frame, y).predict(frame), expected, 1e-7)


def test_a_start_from_a_sample_or_a_band_changes_no_answer(any_model, monkeypatch):
    frame, y = table(24_000, 4)
    frame = frame.assign(rare=(np.arange(len(y)) % 3501 == 5) * 1.0, c=np.exp(frame.c))
    y = y * (1 + 20 * frame.rare.to_numpy())
    monkeypatch.setattr(rows, "_SAMPLED_VALUES", 0)
    quick = clone(any_model).fit(frame, y)
    monkeypatch.setattr(rows, "_SAMPLED_VALUES", np.inf)
    monkeypatch.setattr(quantile, "_BANDED_ROWS", np.inf)
    assert_allclose(quick.coef_, any_model.fit(frame, y).coef_, 1e-8, 1e-12)


@pytest.mark.parametrize("copied", [0, np.inf])
def test_a_heavy_penalty_does_not_stall_the_interior_point(copied, monkeypatch):
    frame, y = table(24_000, 4)
    frame = frame.assign(rare=(np.arange(len(y)) % 3501 == 5) * 1.0, c=np.exp(frame.c))
    y = y * (1 + 20 * frame.rare.to_numpy())
    monkeypatch.setattr(quantile, "_BANDED_ROWS", np.inf)
    monkeypatch.setattr(rows, "_COPIED_VALUES", copied)
    model = fr.QuantileRegressor(alpha=0.02, quantile=0.85).fit(frame, y)
    assert model.n_iter_ < 50
    assert model.coef_[3:7].all()  # the middle of the optimal edge, where HiGHS would give an end


@pytest.mark.parametrize("copied", [0, np.inf])
def test_writing_indicators_out_changes_no_answer(any_model, copied, monkeypatch):
    frame, y = table(900, 4)
    expected = clone(any_model).fit(frame, y).predict(frame)
    monkeypatch.setattr(rows, "_COPIED_WIDTH", copied)
    assert_allclose(any_model.fit(frame, y).predict(frame), expected, 1e-8)


def test_threads_change_nothing(model):
    X, y = positive(150_000, 5)
    one, two = (clone(model).set_params(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert_array_equal(one.coef_, two.coef_)


@pytest.mark.parametrize(("n", "n_shops"), [(300, 6), (6000, 4), (4200, 600)])
@pytest.mark.filterwarnings("ignore:Only .* lie beyond quantile")
def test_dask_frames_give_the_fit_and_the_summary_in_memory(model, n, n_shops):
    frame, y = table(n, n_shops)
    frame = frame.assign(y=y, w=np.arange(n) % 11 * 1.0).sort_values("shop", ignore_index=True)
    lazy, model.formula = (
        dd.from_pandas(frame, 3),
        f"y ~ a + b + c {'+' if n_shops == 6 else '|'} shop",
    )
    expected = clone(model).fit(frame, sample_weight=frame.w)
    model.fit(lazy, sample_weight=lazy.w)
    assert_allclose(model.predict(lazy).compute(), expected.predict(frame), 1e-7)
    for options in [{}, {"cov": "cluster", "groups": "shop"}][: 1 + (n_shops > 6)]:
        ours = model.summary(lazy, sample_weight=lazy.w, **options)
        assert_allclose(ours.stderr, expected.summary(frame, None, frame.w, **options).stderr, 1e-6)


def test_dask_arrays_are_read_a_few_times(any_model):
    (X, y), reads = positive(80_000, 4), []
    lazy = da.from_array(X + 1e4, chunks=(20_000, 4))
    lazy = lazy.map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    assert_allclose(clone(any_model).fit(lazy, y).coef_, any_model.fit(X + 1e4, y).coef_, 1e-8)
    assert len(reads) <= 4 * 14


def test_files_and_pickles_keep_predictions_and_summaries(model, tmp_path):
    frame, y = table()
    model.set_params(encoder=fr.Encoder(missing="impute")).fit(
        frame := frame.mask(frame == frame.a[0]), y
    )
    model.save(tmp_path / "model.json")
    for twin in fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.predict(frame), model.predict(frame))
        assert_array_equal(twin.summary(frame, y).stderr, model.summary(frame, y).stderr)
        assert twin.score(frame, y) == model.score(frame, y)


def test_incomplete_rows_can_be_dropped(model):
    frame, y = table()
    expected = clone(model).fit(frame[5:], y[5:])
    frame.loc[:2, "a"], y[3:5] = np.nan, np.nan
    model.set_params(encoder=fr.Encoder(missing="drop")).fit(frame, y)
    assert_allclose(model.coef_, expected.coef_, 1e-8)
    assert_allclose(model.summary(frame, y).stderr, expected.summary(frame[5:], y[5:]).stderr, 1e-6)
    assert model.score(frame, y) == pytest.approx(expected.score(frame[5:], y[5:]))


@pytest.mark.filterwarnings("ignore:A column-vector")
def test_several_targets_are_fitted_one_by_one(model):
    X, y = positive(100)
    both = clone(model).fit(X, np.c_[y, y[::-1]])
    assert_allclose(both.predict(X)[:, 1], model.fit(X, y[::-1]).predict(X))
    assert_allclose(
        both.summary(X, np.c_[y, y[::-1]], target=1).stderr, model.summary(X, y[::-1]).stderr
    )
    assert model.fit(X, y[:, None]).predict(X).shape == (100, 1)


def test_cross_validation_uses_each_models_own_score(any_model):
    X, y = positive(90)
    first = clone(any_model).fit(X[30:], y[30:]).score(X[:30], y[:30])
    assert fr.model_selection.cross_validate(any_model, X, y, cv=3)["test_score"][
        0
    ] == pytest.approx(first)


@pytest.mark.parametrize("n", [50, 100_000])
def test_bad_values_are_named_and_the_model_stays(model, n):
    X, y = positive(n)
    before = model.fit(X, y).coef_
    with pytest.raises(ValueError, match="column 1 of X.*row 17|row 17.*column 1"):
        model.fit(np.where(np.arange(X.size).reshape(X.shape) == 52, np.nan, X), y)
    with pytest.raises(ValueError, match="y.*row 9"):
        model.fit(X, np.where(np.arange(n) == 9, np.inf, y))
    with pytest.raises(ValueError, match="alpha"):
        model.set_params(alpha=-1).fit(X, y)
    assert model.coef_ is before


def test_moments_and_other_rows_are_refused(model):
    X, y = positive(60)
    with pytest.raises(TypeError, match="needs the rows"):
        model.fit(fr.Moments().update(X, y))
    with pytest.raises(ValueError, match="not the data"):
        model.fit(X, y).summary(X, y[::-1])
    with pytest.raises(ValueError, match="training rows"):
        model.summary()
    with pytest.raises(ValueError, match="penalised"):
        model.set_params(alpha=1).fit(X, y).summary(X, y)


def test_what_needs_least_squares_or_one_quantile_says_so():
    X, y = positive(100)
    with pytest.raises(ValueError, match="needs a fit by least squares"):
        fr.anova(fr.HuberRegressor().fit(X, y))
    with pytest.raises(ValueError, match="one target or quantile"):
        fr.diagnose(fr.QuantileRegressor([0.1, 0.9]).fit(X, y), X, y)
