import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

import fastreg as fr
from tests.oracles import assert_same_fit, exact_lasso, make, relative_gap


@given(st.integers(0, 999), st.integers(1, 4), st.floats(1e-3, 3), st.sampled_from([1, 0.5, 0.1]))
def test_small_fits_match_exact_arithmetic(seed, p, alpha, l1_ratio):
    X, y = make(9, p, correlation=0.9, seed=seed)
    model = fr.ElasticNet(alpha, l1_ratio=l1_ratio).fit(X, y)
    assert_allclose(model.coef_, exact_lasso(X, y, alpha, l1_ratio), atol=1e-12)
    assert model.dual_gap_ <= 1e-10 * y.var()


PROBLEMS = {
    "tall": (make(3000, 40, 0.5), 1e-3),
    "square": (make(120, 120, 0.5), 1e-3),
    "near-collinear": (make(215, 100, 0.99999), 1e-4),
    "wide": (make(60, 1500, 0.5), 1e-2),
    "support as large as the rows": (make(20, 300), 1e-4),
    "sparse tall": (make(1500, 450, density=0.02), 1e-2),
    "sparse wide": (make(200, 3000, density=0.02), 1e-2),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("l1_ratio", [1, 0.3])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_gap_is_within_tol_at_every_alpha(name, l1_ratio, weighted, rng):
    (X, y), eps = PROBLEMS[name]
    weights = rng.integers(4, size=len(y)) if weighted else None
    alphas, coefs, gaps = fr.enet_path(
        sparse.csr_array(X) if "sparse" in name else X,
        y,
        l1_ratio=l1_ratio,
        eps=eps,
        alphas=25,
        sample_weight=weights,
        fit_intercept=weighted,
    )
    assert not coefs[:, 0].any()
    assert coefs[:, 1].any()
    for alpha, coef in zip(alphas, coefs.T, strict=True):
        assert relative_gap(X, y, coef, alpha, l1_ratio, weights, weighted) <= 1e-10
    assert (gaps <= 1e-10 * np.average(y**2, weights=weights)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_a_support_too_large_to_factor_still_converges(form):
    X, y = make(60, 2500, correlation=0.3, density=0.3)
    model = fr.ElasticNet(0.5, l1_ratio=0.002).fit(form(X), y)
    assert np.count_nonzero(model.coef_) > 1300
    assert relative_gap(X, y, model.coef_, 0.5, 0.002) <= 1e-10


@pytest.mark.parametrize("bounds", [None, (0, None), (-0.5, 0.5)])
def test_a_large_support_of_dependent_dummies_converges(bounds, rng):
    levels = [rng.integers(size, size=9000) for size in (1100, 700, 40, 5, 2)]
    X = sparse.hstack([sparse.eye_array(k.max() + 1, format="csr")[k] for k in levels])
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=9000)
    model = fr.Lasso(2e-5, bounds=bounds).fit(X, y)
    assert np.count_nonzero(model.coef_) > 1000
    moved = model.coef_ + X.T @ (y - model.predict(X)) / len(y)
    stepped = np.clip(moved - np.clip(moved, -2e-5, 2e-5), *bounds or (None, np.inf))
    assert_allclose(stepped, model.coef_, atol=1e-11)


def test_a_path_refuses_a_single_alpha():
    with pytest.raises(TypeError, match="alphas"):
        fr.lasso_path(*make(20, 3), alpha=0.5)


@pytest.mark.parametrize("positive", [False, True])
def test_paths_match_scikit_learn(positive):
    X, y = make(80, 6)
    ours = fr.lasso_path(X, y, positive=positive, return_n_iter=True)
    theirs = linear_model.lasso_path(X, y, alphas=100, positive=positive, tol=1e-14, max_iter=10**5)
    assert_allclose(ours[0], theirs[0], 1e-12)
    assert_allclose(ours[1], theirs[1], atol=1e-9)
    assert len(ours[3]) == 100


def test_several_targets_match_scikit_learn():
    X, y = make(60, 5)
    Y = np.column_stack([y, y**2])
    model = fr.ElasticNet(0.1).fit(X, Y)
    assert_same_fit(model, linear_model.ElasticNet(0.1, tol=1e-14).fit(X, Y))
    assert len(model.n_iter_) == len(model.dual_gap_) == 2


@pytest.mark.parametrize("shape", [(100, 8), (40, 300)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_factors_bounds_and_standardize_meet_the_optimality_conditions(shape, form, l1_ratio):
    X, y = make(*shape, correlation=0.3)
    p = shape[1]
    X, factor = X * (1 + np.arange(p) % 7), np.append([1, 1, 0], 1 + np.arange(p - 3) % 3)
    lower, upper = np.full(p, -np.inf), np.full(p, np.inf)
    upper[0], lower[1], lower[5], upper[6] = 1, -0.1, 0.2, 0
    model = fr.ElasticNet(
        0.1, l1_ratio=l1_ratio, penalty_factor=factor, bounds=(lower, upper), standardize=True
    ).fit(form(X), y)
    w, sd = model.coef_, X.std(axis=0)
    pull = X.T @ (y - model.predict(X)) / len(y) - 0.1 * (1 - l1_ratio) * factor * sd**2 * w
    threshold = 0.1 * l1_ratio * factor * sd
    stepped = w + pull - np.clip(w + pull, -threshold, threshold)
    assert_allclose(np.clip(stepped, lower, upper), w, atol=1e-9)
    assert w[5] >= 0.2


def test_the_grid_starts_where_the_last_penalised_coefficient_leaves():
    X, y = make(50, 4, correlation=0.5)
    _, coefs, _ = fr.lasso_path(X, y, penalty_factor=[0, 1, 1, 1], fit_intercept=True)
    assert_allclose(coefs[:, 0], [np.polyfit(X[:, 0], y, 1)[0], 0, 0, 0])
    assert coefs[1:, 1].any()


def test_a_warm_start_at_the_answer_takes_one_sweep():
    X, y = make(200, 30, correlation=0.95)
    model = fr.Lasso(0.001, warm_start=True)
    assert model.fit(X, y).n_iter_ > 1
    assert model.fit(X, y).n_iter_ == 1


def test_stopping_early_warns_with_a_remedy_and_an_honest_gap():
    X, y = make(200, 30, correlation=0.95)
    with pytest.warns(fr.ConvergenceWarning, match="Raise max_iter") as caught:
        model = fr.Lasso(0.001, max_iter=1).fit(X, y)
    assert caught[0].filename == __file__
    assert_allclose(model.dual_gap_, relative_gap(X, y, model.coef_, 0.001) * y.var(), 1e-6)


def test_the_rounding_floor_of_mixed_units_is_convergence():
    X, y = make(300, 6)
    model = fr.Lasso(1e-4).fit(X * [1e9, 1, 1, 1e-3, 1, 1e6], y)
    assert model.score(X * [1e9, 1, 1, 1e-3, 1, 1e6], y) > 0.97


def test_verbose_shows_a_progress_bar(capsys):
    fr.lasso_path(*make(50, 3), verbose=True)
    assert "100/100" in capsys.readouterr().err


@pytest.mark.parametrize("n_factors", [1, 100, 101])
def test_a_wide_frame_with_factors_fits_as_its_dummies_do(n_factors, rng):
    """Up to as many levels as numbers, the columns are joined densely."""
    X, y = make(30, 500)
    factors = {f"f{k}": rng.permutation([*"abcde"] * 6) for k in range(n_factors)}
    frame = pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(factors))
    dummies, y = pd.get_dummies(frame).to_numpy(float), y + 4 * (factors["f0"] == "b")
    assert relative_gap(dummies, y, fr.Lasso(0.1).fit(frame, y).coef_, 0.1) < 1e-10
    expected = linear_model.Ridge().fit(dummies, y).coef_
    assert_allclose(fr.Ridge().fit(frame, y).coef_, expected, atol=1e-10)
