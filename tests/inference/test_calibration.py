"""By seeded simulation: intervals and tests hold their level, and `diagnose` is right."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import fastreg as fr


def is_near(hits, rate):
    return abs(np.mean(hits) - rate) <= 3.5 * np.sqrt(rate * (1 - rate) / len(hits)) + 0.01


def autoregressive(rng, n, correlation):
    return signal.lfilter([1], [1, -correlation], rng.normal(size=n))


def null_sample(rng, cov, n=400):
    """Return a column and errors that meet what a covariance assumes, and its arguments."""
    x, noise = rng.normal(size=(2, n))
    if cov == "cluster":
        groups = np.arange(n) % 50
        return (
            x + rng.normal(size=50)[groups],
            noise + rng.normal(size=50)[groups],
            {"groups": groups},
        )
    if cov == "HAC":
        x, noise, order = (
            autoregressive(rng, 5 * n, 0.4),
            autoregressive(rng, 5 * n, 0.4),
            rng.permutation(5 * n),
        )
        return x[order], noise[order], {"order": order}
    return x, noise * (1 if cov == "classical" else np.abs(x)), {}


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"])
def test_tests_of_a_true_null_hold_their_level(cov, rng):
    results = []
    for _ in range(600):
        x, y, options = null_sample(rng, cov)
        summary = (
            fr.LinearRegression().fit(x[:, None], y).summary(x[:, None], y, cov=cov, **options)
        )
        results.append(
            [*(summary.p < 0.05), summary.f_p < 0.05, not summary.lower[1] < 0 < summary.upper[1]]
        )
    assert all(is_near(rejected, 0.05) for rejected in np.transpose(results))


@pytest.mark.parametrize("size", [4, 20])
def test_slopes_beside_nested_effects_hold_their_level(size, rng):
    groups, p = np.arange(20 * size) % 20, []
    for _ in range(400):
        frame = pd.DataFrame({"x": rng.normal(size=len(groups)), "g": pd.Categorical(groups)})
        y = rng.normal(size=len(groups))
        p.append(fr.LinearRegression().fit(frame, y).summary(frame, y, cov="cluster", groups="g").p)
    assert is_near(np.array(p)[:, 1] < 0.05, 0.05)
    assert np.isnan(np.delete(p, 1, axis=1)).all()


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HAC"])
def test_a_level_of_one_row_holds_its_level(cov, rng):
    X = np.arange(100)[:, None] == 7
    p = [
        fr.LinearRegression().fit(X, y).summary(X, y, cov=cov).p[1]
        for y in rng.normal(size=(400, 100))
    ]
    assert is_near(np.less(p, 0.05), 0.05)


@pytest.mark.parametrize("total", [1, 50, 1e6])
def test_prediction_intervals_cover_whatever_the_scale_of_the_weights(total, rng):
    X, weights, hits = rng.normal(size=(50, 1)), rng.uniform(0.2, 1.8, 50), []
    weights /= weights.mean()
    for noise in rng.normal(size=(600, 51)):
        model = fr.LinearRegression().fit(X, noise[1:] / np.sqrt(weights), weights * total / 50)
        lower, upper = model.predict_interval([[0.5]])
        hits.append(lower[0] < noise[0] < upper[0])
    assert is_near(hits, 0.95)


def diagnose(X, y, **options):
    return fr.diagnose(fr.LinearRegression().fit(X, y), X, y, **options)


def ideal(rng, kind, n):
    X, options = rng.normal(size=(n, 3)), {}
    if kind == "skewed":
        X = np.exp(X)
    elif kind == "rare":
        X[:, 0] = np.arange(n) < max(n // 100, 2)
    elif kind == "groups":
        options["groups"] = rng.integers(n // 5, size=n)
    y = X.sum(axis=1) + rng.normal(size=n)
    if kind == "levels":
        X = pd.DataFrame(X).assign(c=pd.Categorical(rng.zipf(1.8, n).clip(max=12)))
    return diagnose(X, y, **options)


@pytest.mark.parametrize("n", [40, 300])
@pytest.mark.parametrize("kind", ["normal", "skewed", "rare", "levels", "groups"])
def test_ideal_data_raises_few_false_alarms(kind, n, rng):
    assert np.mean([not ideal(rng, kind, n).ok for _ in range(300)]) <= 0.02


@pytest.mark.parametrize("n", [60, 1000])
def test_each_check_holds_its_own_level(n, rng):
    reports = [ideal(rng, "groups", n) for _ in range(400)]
    for name, check in reports[0].checks.items():
        if not np.isnan(check.p):
            assert np.mean([report[name].p < 0.05 for report in reports]) < 0.09, name


def failed(report, assumption):
    return " ".join(
        c.remedy for c in report.checks.values() if c.assumption == assumption and not c.ok
    )


def curved_column(rng):
    X = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    return "'b' is curved" in failed(
        diagnose(X, 3 * X.a + 2 * X.b**2 + rng.normal(size=1000)), "linearity"
    )


def curved_skewed_column(rng):
    x = rng.lognormal(size=(300, 1))
    return bool(failed(diagnose(x, 3 * np.log(x[:, 0]) + rng.normal(size=300)), "linearity"))


def unequal_variances_but_a_line(rng):
    x = rng.lognormal(size=(300, 1))
    report = diagnose(x, x[:, 0] * (2 + rng.normal(size=300)))
    return failed(report, "equal variance") and not failed(report, "linearity")


def noisy_rare_arm(rng):
    X = pd.DataFrame({"x": rng.normal(size=10_000), "treated": np.arange(10_000) % 100 == 0})
    y = X.x + rng.normal(size=10_000) * np.where(X.treated, 1.7, 1)
    return "'treated'" in failed(diagnose(X, y), "equal variance")


def weak_clusters(rng, *, given=True):
    groups = rng.permutation(20_000) // 100 if given else np.arange(20_000) // 100
    X = rng.normal(size=(200, 1))[groups]
    y = (
        X[:, 0]
        + np.sqrt(0.94) * rng.normal(size=20_000)
        + np.sqrt(0.06) * rng.normal(size=200)[groups]
    )
    return 'cov="cluster"' in failed(
        diagnose(X, y, groups=groups if given else None), "independence"
    )


def weak_clusters_in_a_row(rng):
    return weak_clusters(rng, given=False)


def shuffled_series(rng):
    order = rng.permutation(300)
    X = pd.DataFrame({"x": rng.normal(size=300), "t": order})
    report = diagnose(X, autoregressive(rng, 300, 0.5)[order], order="t")
    return 'cov="HAC", order="t"' in failed(report, "independence")


def skewed_errors(rng):
    return bool(failed(diagnose(rng.normal(size=(200, 2)), rng.exponential(size=200)), "normality"))


@pytest.mark.parametrize(
    "is_found",
    [
        curved_column,
        curved_skewed_column,
        unequal_variances_but_a_line,
        noisy_rare_arm,
        weak_clusters,
        weak_clusters_in_a_row,
        shuffled_series,
        skewed_errors,
    ],
)
def test_each_violation_is_found_and_named(is_found, rng):
    assert np.mean([bool(is_found(rng)) for _ in range(50)]) >= 0.9


@pytest.mark.parametrize(("size", "cycle"), [(2, 0), (3, 0), (5, 0), (8, 0), (5, 2), (8, 2)])
def test_rows_sorted_by_a_factor_are_dependent_only_if_their_noise_is(size, cycle, rng):
    groups = np.repeat(np.arange(1200 // size), size)
    X = pd.DataFrame({"x": rng.normal(size=1200), "g": pd.Categorical(groups)})
    y = X["x"] + groups + rng.normal(size=1200) + cycle * np.sin(np.arange(1200))
    report = fr.diagnose(fr.LinearRegression().fit(X, y), X, y)
    assert report["Durbin-Watson"].ok == report["Ljung-Box"].ok == (not cycle)


def test_shrinkage_is_not_called_unequal_variance(rng):
    X = rng.normal(size=(2000, 3))
    y = X @ [3, 2, 1] + rng.normal(size=2000)
    assert fr.diagnose(fr.Ridge(2000).fit(X, y), X, y).ok
