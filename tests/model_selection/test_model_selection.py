import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn import model_selection as theirs

import fastreg as fr
from fastreg import model_selection as ours
from fastreg._moments import stream, training
from tests.oracles import make
from tests.tables import LIBRARIES, flats

SPLITTERS = [
    4,
    theirs.KFold(3, shuffle=True, random_state=0),
    theirs.TimeSeriesSplit(3),
    theirs.ShuffleSplit(3, random_state=0),
]
MODELS = [
    fr.LinearRegression(),
    fr.Lasso(0.1, standardize=True),
    fr.PolynomialRegression(alpha=0.1),
    fr.GradientDescentRegressor(),
    linear_model.Ridge(),
]
every_splitter = pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
every_model = pytest.mark.parametrize("model", MODELS, ids=repr)


@pytest.mark.parametrize(
    "sizes", [{}, {"test_size": 7}, {"train_size": 0.5}, {"test_size": 0.1, "shuffle": False}]
)
def test_a_seed_gives_scikit_learns_split(sizes):
    X, y = make(33, 2)
    for a, b in zip(
        *(m.train_test_split(X, y, random_state=3, **sizes) for m in (ours, theirs)), strict=True
    ):
        assert_array_equal(a, b)


def test_splits_keep_each_container():
    frame, y = flats(20)
    inputs = [
        *(library(frame) for library in LIBRARIES.values()),
        pd.Series(y),
        list(y),
        sparse.csc_array(y[:, None]),
    ]
    parts = ours.train_test_split(*inputs, random_state=0)
    assert list(map(type, parts[1::2])) == list(map(type, inputs))
    for test in parts[1:6:2]:
        assert_array_equal(test["area"], frame.area[parts[7].index])


@every_model
@every_splitter
@pytest.mark.parametrize(
    "scoring", [None, ["neg_root_mean_squared_error", "neg_mean_absolute_error"]]
)
def test_cross_validate_matches_scikit_learn(model, cv, scoring):
    X, y = make(200, 3)
    a, b = (
        m.cross_validate(model, X, np.c_[y, y**2], cv=cv, scoring=scoring, return_train_score=True)
        for m in (ours, theirs)
    )
    assert a.keys() == b.keys()
    for name in a.keys() - {"fit_time", "score_time"}:
        assert_allclose(a[name], b[name], 1e-9)


@every_model
@every_splitter
def test_learning_curves_match_scikit_learn(model, cv):
    X, y = make(1000, 3)
    curves = (
        m.learning_curve(model, X, y, cv=cv, train_sizes=[30, 100, 240]) for m in (ours, theirs)
    )
    for a, b in zip(*curves, strict=True):
        assert_allclose(a, b, 1e-9)


def test_validation_curves_match_scikit_learn_on_frames():
    frame, y = flats(300, gaps=True)
    model = fr.PolynomialRegression(
        alpha=0.01, encoder=fr.Encoder(missing="impute", unseen="ignore", min_count=9)
    )
    curves = (
        m.validation_curve(model, frame, y, param_name="degree", param_range=[1, 2])
        for m in (ours, theirs)
    )
    assert_allclose(*map(list, curves), 1e-9)


def test_linear_models_read_each_row_once(monkeypatch):
    rows, measure = [], stream.Problem.trusted_products
    monkeypatch.setattr(
        stream.Problem, "trusted_products", lambda p: rows.append(p.design.n_rows) or measure(p)
    )
    monkeypatch.setattr(training.Recipe, "read", None)
    X, y = make(2000, 3)
    ours.validation_curve(
        fr.Ridge(), X, y, param_name="alpha", param_range=[1, 2, 3], sample_weight=y**2
    )
    ours.learning_curve(fr.Ridge(), X, y)
    assert sum(rows) == 2 * 2000


def test_a_model_does_not_take_the_encoder_of_one_compared_before_it():
    frame, y = flats(600)
    pooling = fr.Ridge(encoder=fr.Encoder(min_count=1000))
    result = ours.compare({"pooling": pooling, "plain": fr.Ridge()}, frame, y)
    plain = result.scores[result.names.index("plain")]
    assert_allclose(plain, theirs.cross_val_score(fr.Ridge(), frame, y))


def test_compare_pairs_the_folds():
    X, y = make(300, 3)
    y = y + X[:, 0] ** 2
    models = {
        "line": fr.LinearRegression(),
        "curve": fr.PolynomialRegression(),
        "forest": fr.RandomForestRegressor(9, random_state=0),
    }
    result = ours.compare(models, X, y)
    line, curve = (theirs.cross_val_score(models[name], X, y) for name in ("line", "curve"))
    row = result.names.index("line")
    assert result.best == "curve"
    assert_allclose(
        [result.difference[row], result.difference_stderr[row]],
        [np.mean(line - curve), np.std(line - curve, ddof=1) / np.sqrt(5)],
    )


def test_bias_and_noise_separate_only_with_the_truth(rng):
    x = rng.uniform(-1, 1, (4400, 1))
    y = x[:, 0] ** 2 + 0.3 * rng.normal(size=4400)
    data, options = (
        (x[:400], y[:400], x[400:], y[400:]),
        {"param_name": "degree", "param_range": [1, 2, 8], "random_state": 0},
    )
    known = ours.bias_variance(fr.PolynomialRegression(), *data, truth=lambda x: x**2, **options)
    assert_allclose(known.noise, 0.09, 0.05)
    assert_allclose(known.bias_squared[:2], [4 / 45, 0], 0.05, 0.002)
    assert_allclose(known.variance[1:], [0.09 * 3 / 400, 0.09 * 9 / 400], 0.3)
    assert_allclose(known.error, known.variance + known.bias_squared_plus_noise)
    unknown = ours.bias_variance(linear_model.LinearRegression(), *data, random_state=0)
    assert (unknown.noise, unknown.bias_squared) == (None, None)
    assert_allclose([unknown.error, unknown.variance], [known.error[0], known.variance[0]])


def test_r2_on_single_rows_is_refused():
    with pytest.raises(ValueError, match="two test rows"):
        ours.cross_validate(fr.Ridge(), *make(9, 1), cv=theirs.LeaveOneOut())


@pytest.mark.parametrize("state", [lambda: None, lambda: np.random.RandomState(1)])
def test_numpys_global_and_legacy_states_give_scikit_learns_split(state):
    splits = []
    for library in ours, theirs:
        np.random.seed(0)  # noqa: NPY002
        splits.append(library.train_test_split(list(range(20)), random_state=state()))
    assert splits[0] == splits[1]


@pytest.mark.parametrize(
    "model", [fr.RandomForestRegressor(3), fr.GradientDescentRegressor(batch_size=4)], ids=repr
)
def test_numpys_global_seed_decides_an_unseeded_fit(model):
    (X, y), predictions = make(40, 2), []
    for seed in 0, 0, 1:
        np.random.seed(seed)  # noqa: NPY002
        predictions.append(model.fit(X, y).predict(X).tolist())
    assert predictions[0] == predictions[1] != predictions[2]


def test_another_librarys_estimator_is_scored_by_its_own_score():
    (X, y), model = make(90, 2), linear_model.LogisticRegression()
    data, cv = (model, X, np.where(y > np.median(y), "high", "low")), theirs.KFold(3)
    for run in (
        lambda library: library.cross_validate(*data, cv=cv)["test_score"],
        lambda library: library.learning_curve(*data, cv=cv, train_sizes=[30, 60])[2],
        lambda library: library.validation_curve(*data, cv=cv, param_name="tol", param_range=[1])[
            1
        ],
    ):
        assert_allclose(run(ours), run(theirs))


def test_a_regressor_whose_score_takes_no_weights_gets_weighted_r2():
    (X, y), weights = make(90, 2), np.arange(90.0) + 1
    search = theirs.GridSearchCV(linear_model.Ridge(), {"alpha": [1.0]})
    scores = [
        ours.cross_validate(model, X, y, sample_weight=weights)["test_score"]
        for model in (search, fr.Ridge())
    ]
    assert_allclose(*scores)


def test_a_range_without_its_parameter_is_refused():
    with pytest.raises(ValueError, match="needs param_name"):
        ours.bias_variance(fr.Ridge(), *make(20, 2), param_range=[1, 2])


@pytest.mark.parametrize("container", [np.array, list, pd.Series])
def test_params_reach_fit_alone_and_indices_come_back(container, capsys):
    X, y = make(90, 2)
    params = {"sample_weight": container(np.arange(90.0) ** 2), "check_input": True}
    options = {"params": params, "return_indices": True, "cv": 3}
    result = ours.cross_validate(fr.Lasso(0.1), X, y, verbose=1, **options)
    assert "fold" in capsys.readouterr().err
    expected = theirs.cross_validate(linear_model.Lasso(0.1, tol=1e-12), X, y, **options)
    assert_allclose(result["test_score"], expected["test_score"])
    for part in "train", "test":
        assert_array_equal(result["indices"][part], expected["indices"][part])


def test_a_learning_curve_gives_times_on_request(capsys):
    data = fr.Ridge(), *make(90, 2)
    *curve, fit_times, score_times = ours.learning_curve(*data, return_times=True, verbose=1)
    assert "fit" in capsys.readouterr().err
    assert fit_times.shape == score_times.shape == (5, 5)
    for timed, plain in zip(curve, ours.learning_curve(*data), strict=True):
        assert_array_equal(timed, plain)


def test_the_curves_pass_params_to_fit():
    (X, y), params = make(90, 2), {"sample_weight": np.arange(90.0) ** 2 + 1}
    for name, options in {
        "learning_curve": {"train_sizes": [20, 60]},
        "validation_curve": {"param_name": "alpha", "param_range": [1, 1e5]},
    }.items():
        result = getattr(ours, name)(fr.Ridge(), X, y, params=params, **options)
        expected = getattr(theirs, name)(linear_model.Ridge(), X, y, params=params, **options)
        assert_allclose(result[-1], expected[-1])
