"""Effects past the limits of the dense methods, against a dummy for every level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr
from fastreg._solvers.effects import leverages, reduced, sparse_factor
from fastreg.inference import clustered


def indicators(X, names):
    return np.hstack([np.eye(X[name].max() + 1)[X[name]] for name in names])


def dense_cr2(x, hat, y, groups):
    """Return the error of one coefficient, given what the other columns' `hat` matrix explains."""
    z = x - hat @ x
    left = np.eye(len(y)) - hat - np.outer(z, z) / (z @ z)
    residuals, total = left @ y, 0
    for rows in (np.flatnonzero(groups == g) for g in np.unique(groups)):
        values, vectors = np.linalg.eigh(left[np.ix_(rows, rows)])
        gains = np.where(values > 1e-8, values.clip(1e-8) ** -0.5, 0)
        total += (z[rows] @ vectors * gains @ vectors.T @ residuals[rows]) ** 2
    return np.sqrt(total) / (z @ z)


@pytest.mark.parametrize("n_levels", [1000, 1002])
@pytest.mark.parametrize("moved", [1, 0.05])
def test_cr2_allows_for_crossed_levels_on_both_sides_of_its_limit(n_levels, moved):
    rng, f = np.random.default_rng(0), np.repeat(np.arange(n_levels), 2)
    x, y = rng.normal(size=(2, len(f)))
    groups = np.where(rng.random(len(f)) < moved, rng.integers(0, 50, len(f)), f % 50)
    X = pd.DataFrame({"x": x, "f": f})
    summary = fr.LinearRegression(absorb="f").fit(X, y).summary(X, y, cov="CR2", groups=groups)
    assert bool(summary.notes) == (n_levels > 1000)
    expected = dense_cr2(x, (f[:, None] == f) / 2, y, groups)
    assert_allclose(summary["x"].stderr, expected, 0.03 if summary.notes else 1e-8)


@pytest.mark.parametrize("n_features", [2, 20])
def test_approximate_cr2_is_close_with_weights_and_two_factors(monkeypatch, n_features):
    monkeypatch.setattr(clustered, "_MOST_CROSSED_LEVELS", 0)
    rng, n = np.random.default_rng(1), 900
    values, y, weights = rng.normal(size=(n, n_features)), rng.normal(size=n), rng.uniform(1, 3, n)
    X = pd.DataFrame(values).add_prefix("x").assign(f=np.arange(n) // 3, g=rng.integers(0, 90, n))
    groups, roots = rng.integers(0, 60, n), np.sqrt(weights)
    model = fr.LinearRegression(absorb=["f", "g"]).fit(X, y, weights)
    others = np.hstack([values[:, 1:], indicators(X, "fg")]) * roots[:, None]
    hat = others @ np.linalg.pinv(others.T @ others, 1e-10, hermitian=True) @ others.T
    assert_allclose(
        model.summary(X, y, weights, cov="CR2", groups=groups)["x0"].stderr,
        dense_cr2(values[:, 0] * roots, hat, y * roots, groups),
        0.05,
    )


def hard_factors(kind):
    rng, n = np.random.default_rng(2), 1000
    worker = np.arange(n) // 4
    if kind == "gravity":
        i, j, t = np.indices((10, 10, 9)).reshape(3, -1)[:, rng.random(900) < 0.6]
        return [i * 10 + j, i * 9 + t, j * 9 + t]
    if kind == "sparse":
        return [rng.integers(0, size, 600) for size in (240, 210, 180)]
    if kind == "match":
        firm = np.where(rng.random(n) < 0.1, rng.integers(0, 40, n), worker % 40)
        return [worker, firm, worker * 40 + firm, np.arange(n) % 4]
    firm = worker + (np.arange(n) % 4 == 3)  # a chain
    return [worker, firm, rng.integers(0, 3, n)]


@pytest.mark.parametrize("kind", ["gravity", "sparse", "match", "chain"])
@pytest.mark.parametrize("iterates", [False, True])
def test_dependent_factors_get_their_rank_and_the_effects_of_least_norm(
    monkeypatch, kind, iterates
):
    monkeypatch.setattr(reduced, "_ALWAYS_DENSE", 0)
    monkeypatch.setattr(reduced, "_MOST_DENSE", 0)
    if iterates:
        monkeypatch.setattr(sparse_factor, "_QUICK", 0)
        monkeypatch.setattr(sparse_factor, "_ENTRY", 1)
    X = pd.DataFrame(
        {f"f{k}": np.unique(f, return_inverse=True)[1] for k, f in enumerate(hard_factors(kind))}
    )
    names, (x, y) = list(X), np.random.default_rng(3).normal(size=(2, len(X)))
    model = fr.LinearRegression(absorb=names).fit(X.assign(x=x), y)
    dummies = indicators(X, names)
    scaled = dummies / np.sqrt(dummies.sum(axis=0))
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    vectors, values = vectors[:, values > 1e-10], values[values > 1e-10]
    solver = vectors / values @ (scaled @ vectors).T
    z = x - scaled @ (solver @ x)
    assert model.summary().df_residual == len(y) - len(values) - 1
    assert_allclose(model.coef_, [slope := z @ y / (z @ z)], 1e-9)
    effects = solver @ (y - slope * x) / np.sqrt(dummies.sum(axis=0))
    for name, own in zip(names, np.split(effects, np.cumsum(X.nunique())[:-1]), strict=True):
        ours = [model.effects_[name][level] for level in range(len(own))]
        assert_allclose(ours, own - own[X[name]].mean(), 0, 1e-7)


def test_dense_rows_are_a_border_of_the_sparse_factor():
    rng, n = np.random.default_rng(4), 600
    dense = 3 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    dense[[5, 300]] += rng.uniform(0, 0.01, (2, n))
    dense = dense + dense.T
    factor = sparse_factor.SparseFactor(sparse.csr_array(dense), 0)
    root = factor.root_times(np.eye(n))
    assert_allclose(factor.solve(dense), np.eye(n), 0, 1e-12)
    assert_allclose(root @ root.T, dense, 0, 1e-12)
    assert sparse_factor.factor_cost(sparse.csr_array(dense)) < 10 * 200 * np.count_nonzero(dense)


def movers(n_factors, is_weighted, monkeypatch, *, is_factored=False):
    """Return a fit past the size that is inverted, and the exact leverages of any rows."""
    for module in reduced, leverages:
        monkeypatch.setattr(module, "MOST_INVERTED", 50)
    monkeypatch.setattr(reduced, "_ALWAYS_DENSE", 0)
    monkeypatch.setattr(reduced, "_MOST_DENSE", 0)
    monkeypatch.setattr(reduced.ReducedSystem, "_is_worth_factoring", lambda *_: is_factored)
    rng, n = np.random.default_rng(5), 1600
    worker, year = np.divmod(np.arange(n), 4)
    firm = np.where(rng.random(n) < 0.15, rng.integers(0, 200, n), worker % 200)
    X = pd.DataFrame({"x": rng.normal(size=n), "worker": worker, "firm": firm, "year": year})
    X, y = X.iloc[:, : 1 + n_factors], rng.normal(size=n)
    weights = rng.uniform(0.2, 3, n) if is_weighted else np.ones(n)
    model = fr.LinearRegression(absorb=list(X)[1:]).fit(X, y, weights)
    rows = np.c_[X.x, indicators(X, list(X)[1:])]
    inverse = np.linalg.pinv(rows.T * weights @ rows, 1e-11, hermitian=True)

    def exact(new):
        rows = np.c_[new.x, indicators(new, list(X)[1:])]
        return np.einsum("ij,ij->i", rows @ inverse, rows)

    return model, X, y, weights, exact


@pytest.mark.parametrize("n_factors", [2, 3])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_estimated_leverages_are_at_most_one(monkeypatch, n_factors, is_weighted):
    model, X, y, weights, exact = movers(n_factors, is_weighted, monkeypatch)
    report, expected = fr.diagnose(model, X, y, weights), weights * exact(X)
    assert "leverages are approximate" in str(report)
    assert report.leverage.max() <= 1 + 1e-9
    assert_allclose(report.leverage[expected > 1 - 1e-9], 1, 1e-6)
    assert_allclose(report.leverage, expected, 0, 0.15)
    assert_allclose(report.leverage.sum(), expected.sum(), 0.01)


@pytest.mark.filterwarnings("ignore:The leverages are approximate")
@pytest.mark.parametrize("n_factors", [2, 3])
@pytest.mark.parametrize("is_factored", [False, True])
@pytest.mark.parametrize("is_solved", [False, True])
def test_intervals_for_new_pairs_are_wide_enough(monkeypatch, n_factors, is_factored, is_solved):
    model, X, _, _, exact = movers(n_factors, True, monkeypatch, is_factored=is_factored)
    monkeypatch.setattr(leverages, "_BUDGET", 1e12 * is_solved)
    new = X.assign(firm=np.random.default_rng(6).permutation(X.firm))
    lower, upper = model.predict_interval(new[:300], kind="confidence")
    first = np.subtract(*model.predict_interval(X[:1], kind="confidence")) ** 2 / exact(X)[0]
    ratios = ((upper - lower) ** 2 / first / exact(new)[:300])[np.isfinite(upper)]
    assert len(ratios) > 200
    assert_allclose(ratios, 1, 0.4 if not is_solved else 1e-8)
    assert_allclose(ratios.mean(), 1, 0.03)


@pytest.mark.parametrize("kind", ["gravity", "sparse", "match", "chain"])
@pytest.mark.parametrize("most_dense", [0, 2000])
def test_newton_steps_reach_the_optimum_beside_dependent_factors(
    monkeypatch, kind, most_dense, rng
):
    monkeypatch.setattr(reduced, "_ALWAYS_DENSE", 0)
    monkeypatch.setattr(reduced, "_MOST_DENSE", most_dense)
    X = pd.DataFrame(np.transpose(hard_factors(kind))).add_prefix("f")
    x, names = rng.normal(size=len(X)), list(X)
    table = X.assign(x=x, y=rng.gamma(3, np.exp(x / 2)))
    model = fr.PoissonRegressor(formula=f"y ~ x | {' + '.join(names)}").fit(table)
    scores = (table.y - model.predict(table)) @ np.column_stack([x, indicators(X, names)])
    assert_allclose(scores, 0, 0, 1e-9)
