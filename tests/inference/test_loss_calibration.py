"""The intervals of Huber, quantile and generalised linear models cover at their level."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastreg as fr

SLOPES, ROUNDS = np.array([0.4, -0.3]), 400


def _covers(model, draw, truth, n=600, **options):
    rng, hits = np.random.default_rng(0), []
    for _ in range(ROUNDS):
        X = rng.uniform(-1, 1, (n, 2))
        y = draw(rng, X)
        summary = model.fit(X, y).summary(X, y, **options)
        hits.append((summary.lower <= truth) & (truth <= summary.upper))
    assert (np.abs(np.mean(hits, axis=0) - 0.95) < 0.035).all(), np.mean(hits, axis=0)


@pytest.mark.parametrize(
    "model", [fr.PoissonRegressor(), fr.GammaRegressor(), fr.TweedieRegressor(power=1.5)]
)
def test_robust_intervals_hold_under_the_wrong_variance(model):
    def draw(rng, X):
        shape = 2 + X[:, 0]
        return np.exp(1 + X @ SLOPES) * rng.gamma(shape, 1 / shape)

    _covers(model, draw, [1, *SLOPES])


def test_classical_intervals_hold_for_true_counts():
    _covers(
        fr.PoissonRegressor(),
        lambda rng, X: rng.poisson(np.exp(X @ SLOPES)),
        [0, *SLOPES],
        cov="classical",
    )


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("noise", [stats.norm, stats.expon])
def test_a_quantiles_intervals_hold_under_unequal_variances(quantile, noise):
    def draw(rng, X):
        return X @ SLOPES + (1 + X[:, 0] / 2) * noise.ppf(rng.uniform(size=len(X)))

    _covers(
        fr.QuantileRegressor(quantile),
        draw,
        [0, *SLOPES] + noise.ppf(quantile) * np.array([1, 0.5, 0]),
    )


@pytest.mark.parametrize("cov", ["HC0", "classical"])
def test_hubers_intervals_hold_under_heavy_tails(cov):
    _covers(
        fr.HuberRegressor(),
        lambda rng, X: X @ SLOPES + rng.standard_t(2, len(X)),
        [0, *SLOPES],
        cov=cov,
    )


def test_hubers_intercept_allows_for_its_scale_under_skew():
    noise = stats.lognorm.ppf((np.arange(200_000) + 0.5) / 200_000, 1)
    centre = fr.HuberRegressor().fit(np.zeros((len(noise), 1)), noise).intercept_
    _covers(
        fr.HuberRegressor(),
        lambda rng, X: X @ SLOPES + rng.lognormal(size=len(X)),
        [centre, *SLOPES],
    )


@pytest.mark.parametrize(
    "model", [fr.HuberRegressor(), fr.QuantileRegressor(), fr.PoissonRegressor()]
)
def test_clustered_intervals_hold_under_shared_errors(model):
    groups, is_log = np.arange(600) % 60, hasattr(model, "exposure")

    def draw(rng, X):
        X[:, 0] = X[groups, 0]
        linear = X @ SLOPES + 0.5 * rng.normal(size=60)[groups]
        return rng.poisson(np.exp(linear)) if is_log else linear + 0.5 * rng.normal(size=600)

    _covers(model, draw, [0.125 * is_log, *SLOPES], cov="cluster", groups=groups)


@pytest.mark.parametrize("kind", [fr.HuberRegressor, fr.QuantileRegressor, fr.PoissonRegressor])
def test_clustered_intervals_hold_beside_absorbed_effects(kind):
    rng, groups, hits = np.random.default_rng(0), np.arange(800) % 80, []
    for _ in range(ROUNDS):
        effects = rng.uniform(-1, 1, 80)[groups]
        x = effects + rng.uniform(-1, 1, 800)
        linear = 2 + 0.4 * x + effects + 0.3 * rng.standard_t(8, 800)
        y = rng.poisson(np.exp(linear)) if kind is fr.PoissonRegressor else linear
        data = pd.DataFrame({"x": x, "y": y, "g": groups})
        summary = kind(formula="y ~ x | g").fit(data).summary(data, cov="cluster", groups="g")
        hits.append(summary.lower[0] <= 0.4 <= summary.upper[0])
    assert abs(np.mean(hits) - 0.95) < 0.035
