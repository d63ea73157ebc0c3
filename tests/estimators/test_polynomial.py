import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

import fastreg as fr
from tests.oracles import exact, exact_ridge, make


@pytest.mark.parametrize(("p", "degree"), [(1, 6), (3, 3), (10, 2)])
@pytest.mark.parametrize("interaction_only", [False, True])
@pytest.mark.parametrize("n", [100, 20_000])
def test_raw_coefficients_and_names_follow_polynomial_features(p, degree, interaction_only, n):
    X, y = make(n, p)
    terms = PolynomialFeatures(degree, interaction_only=interaction_only).fit(X)
    expected = np.linalg.lstsq(terms.transform(X), np.sin(y))[0]
    model = fr.PolynomialRegression(degree, interaction_only).fit(X, np.sin(y))
    assert_allclose([model.intercept_, *model.coef_], expected, atol=1e-9)
    assert_allclose(model.predict(X), terms.transform(X) @ expected, atol=1e-9)
    names = [name.replace(" ", "*") for name in terms.get_feature_names_out()[1:]]
    assert model.coef_table().terms == ["intercept", *names]


def test_degree_eight_in_calendar_years_matches_chebyshev(rng):
    years, later = np.arange(1950, 2021), np.linspace(1950, 2020, 99)
    y = np.sin(years / 9) + rng.normal(size=71) / 9
    model = fr.PolynomialRegression(8).fit(years[:, None], y)
    assert_allclose(
        model.predict(later[:, None]), np.polynomial.Chebyshev.fit(years, y, 8)(later), atol=1e-12
    )
    assert_allclose(
        model.coef_,
        exact_ridge(exact(years)[:, None] ** np.arange(1, 9).astype(object), y)[0],
        1e-14,
    )


def test_integer_columns_never_wrap():
    x = np.arange(1990, 2011, dtype=np.int32)[:, None]
    model = fr.PolynomialRegression(3).fit(x, x[:, 0].astype(float) ** 3)
    assert_allclose(model.predict(np.int32([[2000]])), 8e9, 1e-15)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("n", [12, 200])
def test_the_penalty_acts_on_products_of_standardised_columns(l1_ratio, n):
    X, y = make(n, 3)
    X = X * [1, 100, 0.1] + 50
    last = linear_model.ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
    pipeline = make_pipeline(
        StandardScaler(), PolynomialFeatures(3), last if l1_ratio else linear_model.Ridge(0.1 * n)
    )
    model = fr.PolynomialRegression(3, alpha=0.1, l1_ratio=l1_ratio)
    assert_allclose(model.fit(X, y).predict(X), pipeline.fit(X, y).predict(X), atol=1e-8)


def test_text_columns_interact_but_have_no_powers(rng):
    frame = pd.DataFrame({"age": rng.normal(40, 9, 60), "job": rng.choice(list("abc"), 60)})
    model = fr.PolynomialRegression().fit(frame, frame.age**2 + frame.age * (frame.job == "c"))
    assert model.get_feature_names_out() == [
        "age",
        "job=b",
        "job=c",
        "age^2",
        "age*job=b",
        "age*job=c",
    ]
    assert_allclose(model.coef_, [0, 0, 0, 1, 0, 1], atol=1e-9)


def test_too_many_terms_are_refused_with_their_count():
    with pytest.raises(ValueError, match="75,394,027,565 terms"):
        fr.PolynomialRegression(10).fit(*make(20, 50))


@pytest.mark.parametrize("alpha", [0, 0.05])
@pytest.mark.parametrize("shape", [(60, 1), (8000, 2), (40, 10)])
def test_every_degree_is_scored_as_a_refit_would_score_it(alpha, shape):
    X, y = make(*shape)
    y = y + X[:, 0] ** 3
    model = fr.PolynomialRegressionCV([3, 1, 2], cv=3, alpha=alpha).fit(X, y)
    for degree in 1, 2, 3:
        for k, (train, test) in enumerate(PredefinedSplit(np.arange(len(y)) % 3).split()):
            errors = (
                fr.PolynomialRegression(degree, alpha=alpha).fit(X[train], y[train]).predict(X) - y
            ) ** 2
            assert_allclose(model.train_mse_path_[degree - 1, k], errors[train].mean(), 1e-8, 1e-20)
            assert_allclose(model.mse_path_[degree - 1, k], errors[test].mean(), 1e-8)
    assert_allclose(
        model.coef_, fr.PolynomialRegression(model.degree_, alpha=alpha).fit(X, y).coef_, 1e-7
    )


def test_the_paired_rule_keeps_a_small_real_term_and_drops_the_rest(rng):
    x = rng.uniform(-1, 1, 5000)
    y = x + 0.5 * x**2 + rng.normal(size=5000) * np.linspace(0.2, 2, 5000)
    model = fr.PolynomialRegressionCV(range(1, 9), rule="1se").fit(x[:, None], y)
    errors = model.mse_path_
    assert errors[0].mean() < errors.mean(axis=1).min() + errors[1].std(ddof=1) / np.sqrt(5)
    assert model.degree_ == 2


def test_a_perfect_fit_chooses_the_lowest_degree_that_gives_it(rng):
    x = rng.integers(-9, 9, size=(50, 1))
    assert fr.PolynomialRegressionCV().fit(x, x[:, 0] ** 2 + 1).degree_ == 2


@pytest.mark.parametrize("skewed", [False, True])
def test_an_absurd_degree_still_fits_no_worse_than_a_low_one(skewed):
    x, y = make(60, 1, noise=3)
    x = np.exp(2 * x) if skewed else x
    scores = [
        fr.PolynomialRegression(degree).fit(x, y).score(x, y) for degree in (5, 20, 30, 40, 50)
    ]
    assert min(scores[1:]) > scores[0]
