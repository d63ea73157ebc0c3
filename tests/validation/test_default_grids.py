"""Default grids of alphas go on while that helps, and a user's grid says when it should."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.model_selection import LeaveOneOut

import fastreg as fr
from fastreg.model_selection import KFold, train_test_split
from tests.oracles import assert_same_fit, make, refit_errors
from tests.tables import public

FOLDS = KFold(shuffle=True, random_state=0)


def meats():
    table = public("modeldata", "meats")
    return table.filter(like="x_"), table.fat


def ames():
    table = public("modeldata", "ames")[::3]
    return table.drop(columns="Sale_Price").select_dtypes("number"), np.log(table.Sale_Price)


def hitters():
    table = public("ISLR", "Hitters").dropna()
    return table.drop(columns="Salary"), table.Salary


def hidden_by_units(n=300, p=4):
    """A column in huge units sets the grid, and a long flat stretch hides the others."""
    X, y = make(n, p)
    X[:, 0] *= 1e9
    return X, y


def hidden_by_cancellation():
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0, 1e9, 300), rng.uniform(0, 100, 300)
    return np.column_stack([start, start + duration]), duration + start / 1e7 + rng.normal(size=300)


def noise():
    rng = np.random.default_rng(0)
    return 100 * rng.normal(size=(60, 30)), rng.normal(size=60)


def small_units():
    X, y = make(200, 4)
    return X * [1, 1e-6, 1, 1], y


TABLES = [meats, ames, hitters, hidden_by_units, hidden_by_cancellation, noise, small_units]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "new",
    [
        lambda **grid: fr.LassoCV(cv=FOLDS, **grid),
        lambda **grid: fr.ElasticNetCV(cv=FOLDS, **grid),
        lambda **grid: fr.RidgeCV(cv=FOLDS, scoring="neg_mean_squared_error", **grid),
        fr.RidgeCV,
    ],
    ids=["lasso", "net", "ridge folds", "ridge"],
)
def test_no_alpha_beyond_the_default_grid_is_better(table, new):
    X, y = table()
    model = new().fit(X, y)
    reach = 15 if table is meats else 70  # its fits are slow where rounding sets in
    least, most, steps = model.alphas_.min(), model.alphas_.max(), 10 ** (np.arange(1, 70) / 5)
    beyond = new(alphas=np.concatenate([most * steps[:40], [model.alpha_], least / steps[:reach]]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)  # the least alphas need not converge
        beyond.fit(X, y)
    assert beyond.mse_path_.mean(axis=1).min() > 0.99 * model.mse_path_.mean(axis=1).min()
    assert model.coef_path_.shape[1] == len(model.mse_path_) == len(model.alphas_)


@pytest.mark.parametrize("new", [fr.LassoCV, fr.RidgeCV])
def test_the_spectra_of_meat_are_predicted_well(new):
    X, X_test, y, y_test = train_test_split(*meats(), random_state=0)
    assert fr.metrics.root_mean_squared_error(y_test, new().fit(X, y).predict(X_test)) < 2.6


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_wide_data_sees_past_a_flat_stretch(form):
    X, y = hidden_by_units(100, 500)
    assert fr.LassoCV().fit(form(X), y).mse_path_.mean(axis=1).min() < 1


@pytest.mark.parametrize("name", ["LassoCV", "RidgeCV"])
def test_where_nothing_beyond_is_better_the_result_is_scikit_learns(name):
    X, y = make(200, 8, noise=2)
    theirs = getattr(linear_model, name)(**{"tol": 1e-13} if name == "LassoCV" else {}).fit(X, y)
    ours = getattr(fr, name)().fit(X, y)
    assert_allclose(ours.alpha_, theirs.alpha_)
    assert len(ours.alphas_) == (100 if name == "LassoCV" else 3)
    assert_same_fit(ours, theirs, 1e-7)


@pytest.mark.parametrize(
    ("model", "table", "end"),
    [
        (fr.LassoCV(alphas=[1e3, 1e2, 10]), hidden_by_units, "smallest"),
        (fr.LassoCV(eps=1e-5), hidden_by_units, "smallest"),
        (fr.LassoCV(alphas=[1e-9, 1e-8]), noise, "largest"),
        (fr.RidgeCV((0.1, 1.0, 10.0)), small_units, "smallest"),
        (fr.RidgeCV([1e-6, 1e-5], cv=5), noise, "largest"),
    ],
)
def test_a_users_grid_is_kept_with_a_warning_that_sees_past_a_flat_stretch(model, table, end):
    with pytest.warns(UserWarning, match=f"edge of the grid, whose {end}"):
        model.fit(*table())
    assert len(model.alphas_) == (100 if np.ndim(model.alphas) == 0 else len(model.alphas))


def test_a_stream_and_each_target_get_the_longer_grid():
    X, y = small_units()
    for model in fr.LassoCV(), fr.RidgeCV(cv=5):
        assert model.fit_batches([(X, y)]).score(X, y) > 0.98
    Y = np.column_stack([y, X[:, 0] + np.sin(np.arange(200))])
    for model in fr.LassoCV(), fr.RidgeCV(alpha_per_target=True):
        assert_allclose(model.fit(X, Y).alpha_, [model.fit(X, one).alpha_ for one in Y.T])


@pytest.mark.filterwarnings("ignore:.*edge of the grid")
@pytest.mark.parametrize("cv", [None, 4])
def test_a_scorer_sees_all_the_targets_at_once(cv, rng):
    (X, y), alphas = make(60, 8, noise=3), [0.1, 10, 100, 1000]
    Y = np.column_stack([y, 10 * rng.normal(size=60)])
    scorer = metrics.make_scorer(lambda a, b: -np.abs(a - b).sum(axis=1).max())
    ours, theirs = (m.RidgeCV(alphas, cv=cv, scoring=scorer).fit(X, Y) for m in (fr, linear_model))
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_])


@pytest.mark.parametrize("cv", [LeaveOneOut(), 30])
def test_folds_of_one_row_choose_as_leave_one_out_does(cv):
    (X, y), alphas = make(30, 8, noise=4), np.geomspace(0.01, 1000, 11)
    ours, theirs = fr.RidgeCV(alphas, cv=cv).fit(X, y), linear_model.RidgeCV(alphas).fit(X, y)
    assert_allclose(
        [ours.alpha_, ours.best_score_], [theirs.alpha_, 1 + theirs.best_score_ / y.var()]
    )


@pytest.mark.filterwarnings("ignore:.*edge of the grid")
@pytest.mark.parametrize("shape", [(30, 4), (12, 11), (12, 30)])
@pytest.mark.parametrize("kind", ["plain", "dependent", "standardize", "factor"])
def test_leave_one_out_takes_an_alpha_of_zero(shape, kind):
    X, y = make(*shape)
    options = {"standardize": kind == "standardize"}
    if kind == "dependent":
        X[:, 1] = X[:, 0]
        X[1] = X[0]
    elif kind == "factor":
        options["penalty_factor"] = np.arange(shape[1])
    model, splits = fr.RidgeCV([0, 1], **options).fit(X, y), list(LeaveOneOut().split(X))
    expected = refit_errors(lambda a: fr.Ridge(a, **options), [0, 1], X, y, splits)
    if kind == "standardize":  # the deviations are learnt once, and at zero play no part
        expected[1] = refit_errors(fr.Ridge, [1], X / X.std(axis=0), y, splits)
    assert_allclose(model.mse_path_[:, 0], expected.mean(axis=1), 1e-6)


def test_a_polynomials_folds_interleave(rng):
    x = np.linspace(-3, 3, 300)[:, None]
    y = np.exp(-(x[:, 0] ** 2)) + 0.1 * rng.normal(size=300)
    model, streamed = (
        fr.PolynomialRegressionCV().fit(x, y),
        fr.PolynomialRegressionCV().fit_batches([(x, y)]),
    )
    assert model.degree_ >= 4
    assert_allclose(model.mse_path_, streamed.mse_path_)


@pytest.mark.parametrize("values", [[False, True], [0, 1], [1, 2], [-1, 0, 1]])
@pytest.mark.parametrize("way", ["memory", "stream", "file", "cv"])
def test_powers_that_add_nothing_stay_at_zero(values, way, rng, tmp_path):
    frame = pd.DataFrame({"flag": rng.choice(values, 400), "x": rng.normal(size=400)})
    y = 10 * frame.flag + frame.x**3 + rng.normal(size=400)
    model = fr.PolynomialRegressionCV([3]) if way == "cv" else fr.PolynomialRegression(3)
    model = (
        model.fit_batches([(frame[:9], y[:9]), (frame[9:], y[9:])])
        if way == "stream"
        else model.fit(frame, y)
    )
    if way == "file":
        model.save(tmp_path / "m")
        model = fr.load(tmp_path / "m")
    powers = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0), (2, 1), (1, 2), (0, 3)]
    kept = np.array([a < len(values) for a, _ in powers])
    terms = np.transpose([frame.flag.astype(float) ** a * frame.x**b for a, b in powers])[:, kept]
    expected = fr.LinearRegression().fit(terms, y)
    assert not model.coef_[~kept].any()
    assert_allclose(model.coef_[kept], np.linalg.lstsq(terms - terms.mean(axis=0), y)[0], atol=1e-9)
    for cov in "classical", "HC3":
        errors = model.summary(frame, y, cov=cov).stderr[1:]
        assert_allclose(errors[kept], expected.summary(terms, y, cov=cov).stderr[1:])
        assert np.isnan(errors[~kept]).all()


def test_the_default_grid_stays_the_default_in_a_pickle_or_a_file(tmp_path):
    fr.RidgeCV().fit(*make(20, 2)).save(tmp_path / "m")
    for model in pickle.loads(pickle.dumps(fr.RidgeCV())), fr.load(tmp_path / "m"):
        assert model.fit(*small_units()).alpha_ < 1e-6


def test_the_documented_conversion_gives_glmnets_ridge():
    """The coefficients are those of An Introduction to Statistical Learning's ridge lab."""
    X, y = hitters()
    X, strength = pd.get_dummies(X, drop_first=True), 11497.57
    ridge = fr.Ridge(len(y) * strength / np.std(y), standardize=True).fit(X, y)
    net = fr.ElasticNet(strength / np.std(y), l1_ratio=0, standardize=True).fit(X, y)
    for model in ridge, net:
        assert_allclose([model.intercept_, *model.coef_[:3]], [407.356, 0.037, 0.138, 0.525], 2e-3)


@pytest.mark.parametrize(("n", "p"), [(60, 4), (900, 4), (150, 90), (300, 127), (300, 128)])
def test_scores_past_the_grid_are_those_of_the_hat_matrix(n, p):
    rng = np.random.default_rng(0)
    X = 1e-3 * rng.standard_normal((n, p))
    y = 1e3 * X @ rng.standard_normal(p) + rng.standard_normal(n)
    model, X, y = fr.RidgeCV().fit(X, y), X - X.mean(axis=0), y - y.mean()
    assert model.alpha_ < 0.01
    for alpha, error in zip(model.alphas_, model.mse_path_.ravel(), strict=True):
        hat = X @ np.linalg.solve(X.T @ X + alpha * np.eye(p), X.T) + 1 / n
        assert error == pytest.approx(np.mean(((y - hat @ y) / (1 - hat.diagonal())) ** 2), 1e-9)
