import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, ShuffleSplit, TimeSeriesSplit

import fastreg as fr
from tests.oracles import assert_same_fit, make, refit_errors

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


@pytest.mark.parametrize(
    "cv",
    [
        4,
        KFold(3, shuffle=True, random_state=0),
        TimeSeriesSplit(3),
        ShuffleSplit(3, random_state=0),
    ],
)
@pytest.mark.parametrize("shape", [(90, 4), (9001, 12), (45, 120)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_errors_equal_those_of_refitting_each_fold(cv, shape, form, rng):
    X, y = make(*shape, correlation=0.3, density=0.6)
    X, weights = X * (1 + np.arange(shape[1]) % 9), rng.random(len(y))
    splits, alphas = list((KFold(cv) if cv == 4 else cv).split(X)), [1.0, 0.3, 0.05]
    for validated, single in (fr.ElasticNetCV, fr.ElasticNet), (fr.RidgeCV, fr.Ridge):
        model = validated(alphas=alphas, cv=cv, standardize=True).fit(form(X), y, weights)
        expected = refit_errors(
            lambda a, new=single: new(a, standardize=True), alphas, X, y, splits, weights
        )
        assert_allclose(model.mse_path_, expected, 1e-8)
        assert_same_fit(model, single(model.alpha_, standardize=True).fit(X, y, weights), 1e-8)
        assert_allclose(model.coef_path_[:, alphas.index(model.alpha_)], model.coef_, atol=1e-8)


def scaled_once(X, weights=None):
    """Return X in units of its deviations. Leave-one-out learns those once."""
    return X / np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal())


def test_groups_reach_the_splitter():
    (X, y), groups = make(60, 3), np.arange(60) % 7
    splits = list(GroupKFold(3).split(X, y, groups))
    model = fr.LassoCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
    assert_allclose(model.mse_path_, fr.LassoCV(cv=splits).fit(X, y).mse_path_)


def test_elastic_net_cv_matches_scikit_learn():
    X, y = make(103, 8, correlation=0.5, noise=3)
    ours = fr.ElasticNetCV(l1_ratio=[0.2, 0.9, 1]).fit(X, y)
    theirs = linear_model.ElasticNetCV(l1_ratio=[0.2, 0.9, 1], tol=1e-13, max_iter=10**5).fit(X, y)
    for name in "alphas_", "mse_path_", "alpha_", "l1_ratio_", "coef_", "intercept_":
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-8, strict=True)


@pytest.mark.parametrize("n", [200, 30_000])
def test_errors_of_a_nearly_perfect_fit_stay_accurate(n):
    X, y = make(n, 5, noise=1e-8)
    alphas, splits = [1e-8, 1e-10], list(KFold(5).split(X))
    model = fr.LassoCV(alphas=alphas).fit(X, y)
    assert_allclose(model.mse_path_, refit_errors(fr.Lasso, alphas, X, y, splits), 1e-5)


@pytest.mark.parametrize("shape", [(25, 4), (12, 11), (12, 30)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "option", ["plain", "fit_intercept", "standardize", "positive", "penalty_factor", "units"]
)
def test_leave_one_out_equals_refitting_without_each_row(shape, form, option, rng):
    (X, y), weights, alphas = make(*shape), rng.random(shape[0]), [1e-4, 1, 30]
    values = {"fit_intercept": False, "standardize": True, "positive": True}
    values["penalty_factor"] = np.append(0, 1 + np.arange(shape[1] - 1))
    options = {option: values[option]} if option in values else {}
    X[:, 1] *= 1e7 if option == "units" else 1
    model = fr.RidgeCV(alphas, store_cv_results=True, **options).fit(form(X), y, weights)
    if option == "standardize":
        X, options = scaled_once(X, weights), {}
    errors = refit_errors(
        lambda a: fr.Ridge(a, **options), alphas, X, y, list(LeaveOneOut().split(X)), weights
    )
    assert_allclose(model.cv_results_, errors.T * weights[:, None], 1e-6)


@pytest.mark.parametrize("unit", [1, 1e6, 1e9])
def test_leave_one_out_survives_duplicate_rows_in_large_units(unit):
    (X, y), alphas = make(30, 100), [0.1, 1, 10]
    X[1] = X[0]
    model = fr.RidgeCV(alphas, store_cv_results=True).fit(X * unit, y)
    errors = refit_errors(fr.Ridge, alphas, X * unit, y, list(LeaveOneOut().split(X)))
    assert_allclose(model.cv_results_, errors.T, 1e-6)


@pytest.mark.parametrize("shape", [(150, 130), (40, 300)])
@pytest.mark.parametrize("n_alphas", [3, 20])
def test_leave_one_out_on_the_rows_products_equals_refitting(shape, n_alphas):
    (X, y), alphas, rows = make(*shape), np.geomspace(1e-3, 1e4, n_alphas), [0, 17, 39]
    model = fr.RidgeCV(alphas, store_cv_results=True).fit(X, y)
    splits = [(np.delete(np.arange(len(y)), row), [row]) for row in rows]
    assert_allclose(model.cv_results_[rows], refit_errors(fr.Ridge, alphas, X, y, splits).T, 1e-8)
    assert_allclose(model.coef_, fr.Ridge(model.alpha_).fit(X, y).coef_, atol=1e-11)


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize(
    "scoring", [None, "r2", "neg_mean_absolute_error", "neg_median_absolute_error"]
)
def test_ridge_cv_matches_scikit_learn(cv, scoring):
    (X, y), alphas = make(60, 8, noise=4), np.geomspace(0.01, 1000, 11)
    ours = fr.RidgeCV(alphas, cv=cv, scoring=scoring).fit(X, y)
    theirs = linear_model.RidgeCV(alphas, cv=cv, scoring=scoring).fit(X, y)
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_], 1e-10)
    assert_same_fit(ours, theirs)


def test_each_target_can_choose_its_own_alpha(rng):
    (X, y), alphas = make(60, 8), np.geomspace(0.01, 1000, 11)
    Y = np.column_stack([y, y + 9 * rng.normal(size=60)])
    ours, theirs = (m.RidgeCV(alphas, alpha_per_target=True).fit(X, Y) for m in (fr, linear_model))
    assert ours.alpha_[0] < ours.alpha_[1]
    assert_allclose([ours.alpha_, ours.best_score_], [theirs.alpha_, theirs.best_score_])
    assert_same_fit(ours, theirs)


def test_the_one_standard_error_rule_takes_the_largest_alpha_within_it():
    X, y = make(100, 20, noise=3)
    model = fr.LassoCV(rule="1se").fit(X, y)
    mean = model.mse_path_.mean(axis=1)
    limit = mean.min() + model.mse_path_[mean.argmin()].std(ddof=1) / np.sqrt(5)
    assert model.alpha_ == model.alphas_[mean <= limit].max() > model.alphas_[mean.argmin()]
    for cv in None, 5:
        least, simplest = (
            fr.RidgeCV(np.geomspace(0.1, 1e3, 30), cv=cv, rule=r).fit(X, y) for r in ("min", "1se")
        )
        assert simplest.alpha_ > least.alpha_


@pytest.mark.parametrize(
    ("model", "noise"),
    [
        (fr.LassoCV(eps=0.3), 0.5),
        (fr.LassoCV(alphas=[1e3, 1e4]), 0.5),
        (fr.LassoCV(alphas=[0.3, 0.1]), 30),
        (fr.RidgeCV([1e5, 1e6]), 0.5),
        (fr.RidgeCV([1e-3, 1e-2], cv=5), 30),
    ],
)
def test_an_edge_that_matters_is_reported(model, noise):
    with pytest.warns(UserWarning, match="edge"):
        model.fit(*make(80, 30, noise=noise))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("new", [fr.LassoCV, fr.RidgeCV])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_an_edge_that_does_not_matter_is_not(new, noise):
    model = new().fit(*make(5000, 5, noise=noise))
    assert model.alpha_ == model.alphas_.min()


@pytest.mark.parametrize("shape", [(40, 4), (20, 50)])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("size", "factor"), [(1, 0), (1e7, 1)])
def test_leave_one_out_is_exact_for_a_row_with_a_column_of_its_own(
    shape, standardize, size, factor
):
    X, y = make(*shape)
    X[:, 0] = size * (np.arange(len(y)) == 7)
    options = {"penalty_factor": [factor] + [1] * (shape[1] - 1), "standardize": standardize}
    model = fr.RidgeCV([0.1], **options).fit(X, y)
    if standardize:
        X, options["standardize"] = scaled_once(X), False
    errors = refit_errors(
        lambda a: fr.Ridge(a, **options), [0.1], X, y, list(LeaveOneOut().split(X))
    )
    assert_allclose(model.best_score_, -errors.mean())


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("bounds", [(0, np.inf), (-0.2, 0.3), (5, 6)])
def test_bounded_leave_one_out_is_that_of_refits(centre, bounds, rng):
    X, weights, alphas = rng.normal(size=(40, 6)) + 1, rng.integers(4, size=40) / 2, [0.1, 30]
    X[:, 0] = np.arange(40) == weights.argmax()
    y = X @ np.linspace(-0.5, 0.5, 6) + rng.normal(size=40)
    model = fr.RidgeCV(alphas, bounds=bounds, fit_intercept=centre, store_cv_results=True)
    model.fit(X, y, weights)
    for a, alpha in enumerate(alphas):
        ridge = np.sqrt(alpha) * np.eye(6)
        for i in range(40):
            own = weights * (np.arange(40) != i)
            rows = np.c_[X, y] - centre * np.average(np.c_[X, y], axis=0, weights=own)
            scaled = rows * np.sqrt(own)[:, None]
            system = np.vstack([scaled[:, :-1], ridge]), np.append(scaled[:, -1], np.zeros(6))
            coef = lsq_linear(*system, bounds, "bvls").x
            expected = weights[i] * (rows[i, -1] - rows[i, :-1] @ coef) ** 2
            assert_allclose(model.cv_results_[i, a], expected, 1e-8, 1e-12)
