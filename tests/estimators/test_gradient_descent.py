import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg as fr
from fastreg import GradientDescentRegressor as Descent
from fastreg._solvers.descent.stochastic import shuffled
from tests.oracles import assert_same_fit, make


def textbook(X, y, rate, n_iter, batch_size=None, momentum=0.0, l1=0.0, l2=0.0, power=0.0):
    X, history, step = np.column_stack([X, np.ones(len(y))]), [], 0
    w, velocity, penalised = np.zeros(X.shape[1]), 0, np.arange(X.shape[1]) < X.shape[1] - 1
    for _ in range(n_iter):
        for first in range(0, len(y), batch_size or len(y)):
            rows = slice(first, first + (batch_size or len(y)))
            eta = rate / (1 + step / 10) ** power
            new = w - eta * X[rows].T @ (X[rows] @ w - y[rows]) / len(y[rows]) + momentum * velocity
            new = (
                np.sign(new)
                * np.maximum(abs(new) - eta * l1 * penalised, 0)
                / (1 + eta * l2 * penalised)
            )
            w, velocity, step = new, new - w, step + 1
        history.append(w)
    return np.array(history)


@pytest.mark.parametrize("shape", [(50, 3), (20, 70)])
@pytest.mark.parametrize("batch_size", [None, 1, 7])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"momentum": 0.5}, {"momentum": 0.5}),
        ({"alpha": 0.4, "l1_ratio": 0.25}, {"l1": 0.1, "l2": 0.3}),
        ({"schedule": "inverse_sqrt", "decay_steps": 10}, {"power": 0.5}),
        ({"schedule": "inverse", "decay_steps": 10}, {"power": 1}),
    ],
)
def test_a_numeric_rate_gives_the_textbook_iterates(shape, batch_size, options, expected):
    X, y = make(*shape)
    model = Descent(
        0.003, batch_size=batch_size, max_iter=12, tol=0, shuffle=False, store_history=True
    )
    model.set_params(**options).fit(X, y)
    history = textbook(X, y, 0.003, 12, batch_size, **expected)
    assert model.n_iter_ == 12
    assert_allclose(
        np.column_stack([model.coef_history_, model.intercept_history_]), history, atol=1e-12
    )
    coefs = history[:, :-1]
    costs = ((coefs @ X.T + history[:, -1:] - y) ** 2).mean(axis=1) / 2
    costs += (
        expected.get("l1", 0) * abs(coefs).sum(axis=1)
        + expected.get("l2", 0) * (coefs**2).sum(axis=1) / 2
    )
    assert_allclose(model.cost_history_, costs, 1e-11)


@pytest.mark.parametrize("batch_size", [None, 1, 7])
def test_sparse_rows_take_the_dense_steps(batch_size):
    X, y = make(400, 300, density=0.05)
    X[:, 2] += 1
    model = Descent(0.01, batch_size=batch_size, max_iter=4, tol=0, shuffle=False)
    model.fit(sparse.csr_array(X), y)
    assert_allclose(
        [*model.coef_, model.intercept_], textbook(X, y, 0.01, 4, batch_size)[-1], atol=1e-12
    )


def test_averaging_weights_the_first_t_iterates_by_t_cubed():
    X, y = make(30, 2)
    model = Descent(0.05, batch_size=30, max_iter=9, tol=0, average=True).fit(X, y)
    expected = np.average(textbook(X, y, 0.05, 9), axis=0, weights=np.diff(np.arange(10) ** 3))
    assert_allclose([*model.coef_, model.intercept_], expected)


@pytest.mark.parametrize("shape", [(200, 6), (30, 80)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_full_batch_descent_reaches_the_elastic_net(shape, form, l1_ratio):
    X, y = make(*shape, correlation=0.7)
    X[:, 1] *= 1000
    model = Descent(alpha=0.1, l1_ratio=l1_ratio).fit(form(X), y)
    assert_same_fit(model, fr.ElasticNet(0.1, l1_ratio=l1_ratio).fit(X, y), 1e-6)


@pytest.mark.parametrize("batch_size", [1, 32])
@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_stochastic_defaults_need_no_tuning_on_raw_units(batch_size, momentum, form, rng):
    X = np.column_stack(
        [rng.uniform(50, 250, 2000), rng.normal(1e6, 1e3, 2000), rng.random((2000, 5)) < 0.05]
    )
    y = X @ [3, 0.1, 50, -40, 0, 9, 70] + 20 + 10 * rng.normal(size=2000)
    model = Descent(batch_size=batch_size, momentum=momentum, random_state=0).fit(form(X), y)
    assert model.score(X, y) > fr.LinearRegression().fit(X, y).score(X, y) - 1e-5


def test_a_stochastic_penalty_on_sparse_rows_nears_the_elastic_net():
    X, y = make(2000, 30, density=0.1)
    model = Descent(batch_size=1, alpha=0.02, random_state=0).fit(sparse.csr_array(X), y)
    assert_allclose(model.coef_, fr.ElasticNet(0.02).fit(X, y).coef_, atol=0.02)


@pytest.mark.parametrize("shape", [(100, 1), (20, 90)])
def test_divergence_names_the_largest_stable_rate(shape, rng):
    X = rng.uniform(50, 250, shape)
    y, ones = 3 * X[:, 0] + 20, np.column_stack([X, np.ones(len(X))])
    with pytest.raises(ValueError, match="largest stable rate") as caught:
        Descent(0.01).fit(X, y)
    named = float(re.search(r"rate is (\S+)\.", str(caught.value))[1])
    assert_allclose(named, 2 / np.linalg.eigvalsh(ones.T @ ones / len(y))[-1], 1e-3)
    assert (np.diff(Descent(named, max_iter=50, tol=0).fit(X, y).cost_history_) < 0).all()
    with pytest.raises(ValueError, match="largest stable rate"):
        Descent(0.01, batch_size=1).fit(X, y)


@pytest.mark.parametrize(
    "model", [Descent(1e-5, max_iter=20), Descent(max_iter=1), Descent(batch_size=50, max_iter=1)]
)
def test_stopping_short_warns(model):
    with pytest.warns(fr.ConvergenceWarning, match="max_iter"):
        model.fit(*make(100, 5, correlation=0.8))


def test_tol_zero_runs_every_step_even_at_the_optimum():
    model = Descent(0.05, max_iter=5000, tol=0).fit(
        [[1], [2], [3], [5], [6], [7]], [150, 200, 250, 350, 400, 450]
    )
    assert model.n_iter_ == len(model.cost_history_) == 5000
    assert_allclose([*model.coef_, model.intercept_], [50, 100], 1e-13)
    assert model.cost_history_[-1] < 1e-20


def test_a_seed_fixes_the_shuffle():
    X, y = make(200, 3)
    a, b, c = (
        Descent(batch_size=1, max_iter=2, tol=0, random_state=s).fit(X, y) for s in (1, 1, 2)
    )
    assert_array_equal(a.coef_, b.coef_)
    assert (a.coef_ != c.coef_).all()


def test_warm_starts_and_partial_fits_go_on_where_they_stopped():
    X, y = make(60, 3)
    warm, online = (
        Descent(0.02, max_iter=5, tol=0, warm_start=True),
        Descent(0.02, batch_size=1, shuffle=False),
    )
    assert_allclose(warm.fit(X, y).fit(X, y).coef_, textbook(X, y, 0.02, 10)[-1, :-1])
    for rows in np.split(np.arange(60), [1, 20, 20]):
        online.partial_fit(X[rows], y[rows])
    assert_allclose(online.coef_, textbook(X, y, 0.02, 1, 1)[-1, :-1])


def test_automatic_partial_fits_learn_from_a_stream_in_raw_units():
    X, y = make(20_000, 3)
    X, model = X * [1, 1e4, 1e-3] + 100, Descent(batch_size=1, random_state=0)
    for rows in np.array_split(np.arange(20_000), 100):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > fr.LinearRegression().fit(X, y).score(X, y) - 1e-4


@pytest.mark.parametrize("batch_size", [None, 5])
def test_early_stopping_keeps_the_best_held_out_iterate(batch_size):
    model = Descent(
        batch_size=batch_size, early_stopping=True, validation_fraction=0.3, random_state=0
    )
    model.set_params(store_history=True).fit(*make(100, 60, noise=8))
    best = model.validation_history_.argmin()
    assert model.n_iter_ == best + 6
    assert_array_equal(model.coef_, model.coef_history_[best])


def test_a_column_of_ones_gives_the_ridge_cost_that_penalises_the_intercept():
    (X, y), strength = make(40, 1), 0.3
    ones = np.column_stack([np.ones(40), X])
    expected = np.linalg.solve(ones.T @ ones / 40 + 2 * strength * np.eye(2), ones.T @ y / 40)
    model = Descent(0.1, alpha=2 * strength, l1_ratio=0, fit_intercept=False).fit(ones, y)
    assert_allclose(model.coef_, expected, 1e-8)
    cost = np.mean((ones @ expected - y) ** 2) / 2 + strength * expected @ expected
    assert_allclose(model.cost_history_[-1], cost)
    assert_allclose(fr.Ridge(2 * 40 * strength, fit_intercept=False).fit(ones, y).coef_, expected)


@pytest.mark.parametrize("shape", [(20, 50), (60, 4), (5, 9)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0, 1e7, 1.7e12])
@pytest.mark.parametrize("tol", [None, 0])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_automatic_descent_stops_at_the_rounding_floor(shape, form, offset, tol, alpha):
    X, y = make(*shape)
    X[:, 0] = np.round(X[:, 0] * 100) + offset
    model = Descent(tol=tol, alpha=alpha, l1_ratio=0).fit(form(X), y)
    assert_allclose(model.coef_, fr.Ridge(alpha * len(y)).fit(X, y).coef_, atol=1e-6)


def test_partial_fit_refuses_a_rate_that_diverges():
    with pytest.raises(ValueError, match="largest stable rate"):
        Descent(1.5).partial_fit(*make(60, 4))


def test_a_large_shuffle_visits_each_row_once_and_mixes_sorted_rows(rng):
    n = 300_007
    order = shuffled(n, rng)
    assert_array_equal(np.sort(order), np.arange(n))
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.02
    x = np.linspace(0, 1, n)[:, None]
    y = x[:, 0] ** 2 + rng.normal(size=n) / 10
    model = Descent(batch_size=1, max_iter=1, tol=0, random_state=0).fit(x, y)
    assert model.score(x, y) > fr.LinearRegression().fit(x, y).score(x, y) - 1e-3


def test_rows_of_no_weight_do_not_count_towards_a_batch():
    X, y = make(50, 3)
    model = Descent(batch_size=32, max_iter=3, tol=0, shuffle=False)
    expected = model.fit(X[:10], y[:10]).coef_
    assert_allclose(model.fit(X, y, np.arange(50) < 10).coef_, expected, rtol=1e-12)


def test_descent_reaches_ridge_on_wide_columns_of_any_scale():
    X, y = make(60, 900)
    X = X * np.geomspace(1e-3, 1e3, 900)
    expected = fr.Ridge(1e-3 * 60).fit(X, y).coef_
    model = Descent(alpha=1e-3, l1_ratio=0).fit(X, y)
    assert_allclose(model.coef_, expected, 0, 1e-8 * np.abs(expected).max())


@pytest.mark.parametrize(("n", "p"), [(230, 400), (250, 400), (600, 700)])
@pytest.mark.parametrize(("share", "momentum"), [(0.05, 0.0), (1.0, 0.0), (1.5, 0.9)])
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_steps_on_wide_rows_match_a_plain_loop(n, p, share, momentum, alpha, rng):
    X = rng.normal(0.02, size=(n, p)) * np.geomspace(0.3, 1, p)
    X[:, 0], y = 1, rng.normal(2, size=n)
    A, penalised = np.column_stack([X, np.ones(n)]), np.arange(p + 1) < p
    rate, w, costs = share * n / np.linalg.norm(A, 2) ** 2, np.zeros(p + 1), []
    previous = w
    for _ in range(400):
        ahead = w + momentum * (w - previous) - rate / n * (A @ w - y) @ A
        previous, w = w, ahead / (1 + rate * alpha * penalised)
        costs.append(np.mean((A @ w - y) ** 2) / 2 + alpha * w[:p] @ w[:p] / 2)
    model = fr.GradientDescentRegressor(
        rate, max_iter=400, tol=0, momentum=momentum, alpha=alpha, l1_ratio=0
    ).fit(X, y)
    assert_allclose(np.append(model.coef_, model.intercept_), w, 0, 1e-12 * np.abs(w).max())
    assert_allclose(model.cost_history_, costs, 1e-6, 1e-24)
