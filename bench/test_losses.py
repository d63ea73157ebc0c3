"""Huber, quantile and Poisson regression, also on rows that a sample could misjudge."""

import numpy as np
import pytest

import fastreg as fr
from bench import data, peers
from tests.losses import huber_violation, pinball_objective, quantile_violation, tweedie_violation

CASES = [(10_000, 10, "plain")] + [
    (1_000_000, 20, kind) for kind in ("plain", "skewed", "unequal", "sorted", "rare")
]
every_case = pytest.mark.parametrize(
    ("n", "p", "kind"),
    [*CASES[:2], *(pytest.param(*case, marks=pytest.mark.long) for case in CASES[2:])],
)


def label(name, n, p, kind):
    return f"{name}, {n:,} x {p}" + f", {kind}" * (kind != "plain")


@every_case
def test_huber(race, n, p, kind):
    X, y, _ = data.heavy_tailed(n, p, kind)
    race(
        label("Huber", n, p, kind),
        lambda: fr.HuberRegressor().fit(X, y),
        {"scikit-learn": lambda: peers.sklearn("HuberRegressor")(alpha=0, max_iter=1000).fit(X, y)},
        lambda model: huber_violation(model, X, y) < 1e-2,
        {"scikit-learn": 40 if n > 10_000 else 5},
        lambda model: huber_violation(model, X, y) < 1e-10,
    )


@pytest.mark.parametrize(
    ("n", "p", "kind"),
    [CASES[0], *(pytest.param(*case, marks=pytest.mark.long) for case in CASES[1:])],
)
def test_quantile(race, n, p, kind):
    X, y, _ = data.heavy_tailed(n, p, kind)
    optimum = fr.QuantileRegressor().fit(X, y)
    assert quantile_violation(optimum, X, y) < 1e-8

    def statsmodels():
        model, fit = (
            fr.QuantileRegressor(),
            peers.find("statsmodels.api.QuantReg")(y, np.c_[X, np.ones(n)]).fit(),
        )
        model.coef_, model.intercept_ = fit.params[:-1], fit.params[-1]
        return model

    least = pinball_objective(optimum, X, y)
    race(
        label("median", n, p, kind),
        lambda: fr.QuantileRegressor().fit(X, y),
        {"statsmodels": statsmodels},
        lambda model: pinball_objective(model, X, y) <= least * (1 + 1e-6),
        {"statsmodels": 250 if n > 10_000 else 15},
    )


@every_case
def test_poisson(race, n, p, kind):
    X, _, y = data.heavy_tailed(n, p, kind)

    def glum():
        fit, model = (
            peers.find("glum.GeneralizedLinearRegressor")(family="poisson", alpha=0).fit(X, y),
            fr.PoissonRegressor(),
        )
        model.coef_, model.intercept_ = fit.coef_, fit.intercept_
        return model

    race(
        label("Poisson", n, p, kind),
        lambda: fr.PoissonRegressor().fit(X, y),
        {
            "scikit-learn": lambda: peers.sklearn("PoissonRegressor")(
                alpha=0, solver="newton-cholesky"
            ).fit(X, y),
            "glum": glum,
        },
        lambda model: tweedie_violation(model, X, y) < 0.1,
        {"fastest": 5 if n > 10_000 else 2},
        lambda model: tweedie_violation(model, X, y) < 1e-10,
    )
