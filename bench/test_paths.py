"""Paths, cross-validation, and wide and sparse fits. Peers stop at a gap of 1e-4, ours at 1e-10."""

import numpy as np
import pytest

import fastreg as fr
from bench import data, exact, peers
from bench.exact import PEER_GAP
from tests.tables import public

LONG = pytest.mark.long


def race_paths(race, name, X, y, eps, target):
    alphas = data.alpha_max(X, y) * np.geomspace(1, eps, 100)

    def worst_gap(coefs):
        pairs = zip(coefs.T[9::10], alphas[9::10], strict=True)
        return max(data.relative_gap(X, y, coef, alpha) for coef, alpha in pairs)

    assert worst_gap(fr.lasso_path(X, y, alphas=alphas)[1]) < 1e-10
    rivals = {
        "scikit-learn": lambda: peers.sklearn("lasso_path")(X, y, alphas=alphas, max_iter=10**5)[1],
        "celer": lambda: peers.find("celer.celer_path")(X, y, "lasso", alphas=alphas, tol=1e-4)[1],
    }
    if X.size > 10**6:  # where one of them takes over ten times as long as the other
        del rivals["celer" if len(X) > X.shape[1] else "scikit-learn"]
    race(
        name,
        lambda: fr.lasso_path(X, y, alphas=alphas)[1],
        rivals,
        lambda coefs: worst_gap(coefs) < PEER_GAP,
        {"fastest": target},
    )


@pytest.mark.parametrize(
    ("n", "p", "correlation", "eps", "target"),
    [
        pytest.param(500, 20_000, 0.5, 1e-2, 10, marks=LONG),
        pytest.param(1000, 5000, 0.95, 1e-3, 10, marks=LONG),
        pytest.param(5000, 2000, 0.8, 1e-3, 3.5, marks=LONG),
        (100_000, 200, 0.5, 1e-3, 3.5),
    ],
)
def test_lasso_path(race, n, p, correlation, eps, target):
    X, y = data.dense(n, p, correlation, n_active=50, order="F")
    X, y = X - X.mean(axis=0), y - y.mean()
    race_paths(race, f"lasso_path, {n:,} x {p:,}", X, y, eps, target)


@pytest.mark.parametrize(
    ("n", "p", "eps", "target"),
    [
        (1_000_000, 20, 1e-3, 50),
        (100, 5, 1e-3, 20),
        pytest.param(200_000, 200, 1e-3, 15, marks=LONG),
        pytest.param(300, 5000, 1e-2, 1, marks=LONG),
    ],
)
def test_lasso_cv(race, n, p, eps, target):
    X, y = data.dense(n, p, 0.5, n_active=min(p // 2, 30))

    def theirs():
        return peers.sklearn("LassoCV")(eps=eps, n_jobs=None if n < 200 else 2).fit(X, y)

    is_near, is_optimal = data.close_to(theirs().mse_path_, 2), exact.has_gap_under(1e-10, X, y)
    race(
        f"LassoCV, {n:,} x {p:,}",
        lambda: fr.LassoCV(eps=eps).fit(X, y),
        {"scikit-learn": theirs},
        lambda model: is_near(model.mse_path_[:100]),
        {"scikit-learn": target},
        is_optimal,
    )


@LONG
def test_ridge_cv(race):
    X, y = data.dense(1_000_000, 20)
    alphas = np.geomspace(1e-3, 1e5, 50)
    race(
        "RidgeCV, 50 alphas, 1,000,000 x 20",
        lambda: fr.RidgeCV(alphas).fit(X, y).best_score_,
        {"scikit-learn": lambda: peers.sklearn("RidgeCV")(alphas).fit(X, y).best_score_},
        data.close_to(peers.sklearn("RidgeCV")(alphas).fit(X, y).best_score_),
        {"scikit-learn": 30},
    )


FITS = {
    "one-hot 73,000 x 4,100": (data.one_hot, 7e-3, 1.0, 5),
    "the same, 3,200 non-zeros": (data.one_hot, 3.2e-4, 1.0, 5),
    "500 x 20,000": (lambda: data.dense(500, 20_000, 0.5, 50, order="F"), 0.05, 1.0, 4),
    "500 x 20,000, C order": (lambda: data.dense(500, 20_000, 0.5, 50), 0.05, 1.0, 4),
    "500 x 5,000, dense solution": (lambda: data.dense(500, 5000, 0.5), 0.01, 0.02, 1.5),
    "sparse 20,000 x 500,000": (lambda: data.scattered(20_000, 500_000, 5_000_000), 0.05, 1.0, 4),
}


@LONG
@pytest.mark.parametrize("name", FITS)
def test_one_fit(race, name):
    make, share, l1_ratio, target = FITS[name]
    X, y = make()
    alpha = share * data.alpha_max(X, y) / l1_ratio
    model = fr.ElasticNet(alpha, l1_ratio=l1_ratio)
    assert data.relative_gap(X, y, model.fit(X, y).coef_, alpha, l1_ratio) < 1e-10
    rivals = peers.lasso_fits(X, y, alpha, l1_ratio)
    if "3,200" in name:  # skglm needs all its iterations, and the others take minutes
        columns, options = X.tocsc(), {"alpha": alpha, "tol": 1e-2 * alpha}
        rivals = {"skglm": lambda: peers.find("skglm.Lasso")(**options).fit(columns, y).coef_}
    race(
        f"{'Lasso' if l1_ratio == 1 else 'ElasticNet'}, {name}",
        lambda: model.fit(X, y).coef_,
        rivals,
        lambda coef: data.relative_gap(X, y, coef, alpha, l1_ratio) < PEER_GAP,
        {"fastest": target},
    )


@pytest.mark.parametrize(
    ("form", "target"), [("one-hot", 2), pytest.param("sparse", 1.5, marks=LONG)]
)
def test_sparse_ridge(race, form, target):
    X, y = data.one_hot() if form == "one-hot" else data.scattered(20_000, 500_000, 5_000_000)

    def is_stationary(coef):
        residuals = y - X @ coef
        gradient = X.T @ (residuals - residuals.mean()) - coef
        return np.linalg.norm(gradient) < 1e-7 * np.linalg.norm(X.T @ (y - y.mean()))

    race(
        f"Ridge, {form} {X.shape[0]:,} x {X.shape[1]:,}",
        lambda: fr.Ridge().fit(X, y).coef_,
        {"scikit-learn": lambda: peers.sklearn("Ridge")(tol=1e-10).fit(X, y).coef_},
        is_stationary,
        {"scikit-learn": target},
    )


@LONG
def test_lasso_path_on_a_real_table(race):
    table = public("ISLR", "NCI60").filter(like="data.").to_numpy()
    X, y = np.asfortranarray(table[:, 1:] - table[:, 1:].mean(axis=0)), table[:, 0]
    race_paths(race, "lasso_path, NCI60, 64 x 6,829", X, y - y.mean(), 1e-2, 6)
