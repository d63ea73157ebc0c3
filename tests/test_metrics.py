import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import metrics
from tests.oracles import exact

SHARED = ["r2_score", "mean_squared_error", "root_mean_squared_error", "mean_absolute_error"]


@pytest.mark.parametrize("name", SHARED)
@pytest.mark.parametrize("shape", [(5,), (1027, 3), (700_001,)])
@pytest.mark.parametrize("multioutput", ["uniform_average", "raw_values"])
def test_metrics_match_scikit_learn_and_evaluate(name, shape, multioutput, rng):
    y, fitted = rng.normal(size=(2, *shape))
    options = {"sample_weight": rng.integers(3, size=len(y)), "multioutput": multioutput}
    ours = getattr(metrics, name)(y, fitted, **options)
    assert_allclose(ours, getattr(sklearn.metrics, name)(y, fitted, **options), 1e-12)
    assert_array_equal(metrics.evaluate(y, fitted, **options)[name], ours)


@pytest.mark.parametrize("multioutput", ["variance_weighted", [1, 3]])
def test_targets_can_be_weighted(multioutput, rng):
    y, fitted = rng.normal(size=(2, 50, 2)) * [1, 5]
    expected = sklearn.metrics.r2_score(y, fitted, multioutput=multioutput)
    assert_allclose(metrics.r2_score(y, fitted, multioutput=multioutput), expected)


@given(
    st.lists(st.tuples(st.integers(-99, 99), st.integers(-99, 99)), min_size=2),
    st.sampled_from([0, 1e15]),
)
def test_r2_is_exact_at_any_offset(pairs, offset):
    y, fitted = np.transpose(pairs) + offset
    squares, spread = sum(exact(y - fitted) ** 2), sum((exact(y) - exact(y).mean()) ** 2)
    assert_allclose(
        metrics.r2_score(y, fitted),
        float(1 - squares / spread if spread else not squares),
        1e-13,
        1e-13,
    )


def test_integers_never_wrap():
    y, fitted = np.uint8([10, 200]), np.uint8([40, 100])
    result = metrics.evaluate(y, fitted)
    assert (result.mean_squared_error, result.max_error, result.residual_sum_of_squares) == (
        5450,
        100,
        10900,
    )
    assert_array_equal(metrics.residuals(y, fitted), [-30, 100])


@pytest.mark.parametrize("n", [3, 1_000_003])
def test_a_constant_target_scores_zero_or_one(n):
    y, weights = np.full(n, 0.1), np.arange(n)
    assert (metrics.r2_score(y, y + 0.1), metrics.r2_score(y, y)) == (0, 1)
    assert metrics.r2_score(np.append(7, y[1:]), y + 0.1, sample_weight=weights) == 0


def test_r2_can_be_negative_and_can_be_adjusted():
    assert metrics.r2_score([1, 2, 3], [3, 2, 1]) == -3
    assert (
        metrics.adjusted_r2_score([1, 2, 3, 9], [3, 2, 1, 0], 1, sample_weight=[1, 1, 1, 0]) == -7
    )


def test_a_row_of_weight_zero_has_no_largest_error():
    assert metrics.max_error([0, 0, 0], [1, 9, 2], sample_weight=[1e-30, 0, 1e-9]) == 2


def test_a_column_and_a_vector_pair_up_and_nothing_broadcasts():
    assert metrics.mean_squared_error([[1], [2]], [1, 4]) == 2
    with pytest.raises(ValueError, match="shape"):
        metrics.mean_squared_error([[1, 1], [2, 2]], [1, 4])


@pytest.mark.parametrize(
    ("y", "fitted", "message"),
    [
        ([1, 2], [1, np.nan], "y_pred contains NaN at row 1"),
        ([np.inf, 2], [np.inf, 2], "y_true contains infinity at row 0"),
        ([], [], "no rows"),
        ([1e200, 0], [0, 0], "overflow"),
        ([1e-200, 0], [0, 0], "underflow"),
    ],
)
def test_bad_values_are_named(y, fitted, message):
    with pytest.raises(ValueError, match=message):
        metrics.r2_score(y, fitted)


@pytest.mark.parametrize("light", [1, 1e-30])
def test_r2_survives_an_outlier_that_comes_first(light, rng):
    y, weights = rng.normal(size=5000), np.ones(5000)
    y[:1024] += 1e9
    weights[:1024], fitted = light, y + rng.normal(size=5000)
    s, values = exact(weights), exact(y)
    spread = s @ (values - s @ values / s.sum()) ** 2
    expected = float(1 - s @ (values - exact(fitted)) ** 2 / spread)
    assert_allclose(metrics.r2_score(y, fitted, sample_weight=weights), expected, 0, 1e-13)


def test_a_constant_target_can_score_as_infinite():
    assert metrics.r2_score([1, 1], [1, 2], force_finite=False) == -np.inf
    assert np.isnan(metrics.r2_score([1, 1], [1, 1], force_finite=False))


@pytest.mark.parametrize("n", [7, 200_000])
@pytest.mark.parametrize("power", [-1.5, 0, 1, 1.3, 2, 3])
def test_deviances_are_scikit_learns(power, n, rng):
    y, means, weights = rng.gamma(2, size=(3, n))
    y[::3] = -y[::3] / 9 if power <= 0 else 0 if power < 2 else y[::3]
    for name in "mean_tweedie_deviance", "d2_tweedie_score":
        ours, theirs = (
            getattr(m, name)(y, means, sample_weight=weights, power=power)
            for m in (metrics, sklearn.metrics)
        )
        assert ours == pytest.approx(theirs, 1e-12)


def test_a_deviance_keeps_its_digits_near_the_mean():
    assert metrics.mean_poisson_deviance([2.0**30 + 1], [2.0**30]) == pytest.approx(
        2.0**-30, 1e-6, 0
    )
    assert metrics.mean_gamma_deviance([2.0**30 + 1], [2.0**30]) == pytest.approx(2.0**-60, 1e-6, 0)


@pytest.mark.parametrize("name", ["mean_pinball_loss", "d2_pinball_score"])
def test_pinball_metrics_are_scikit_learns(name, rng):
    y, predicted = rng.integers(0, 200, (2, 51, 2)).astype(np.uint8)
    options = {"alpha": 0.8, "sample_weight": np.arange(51) % 4, "multioutput": "raw_values"}
    expected = getattr(sklearn.metrics, name)(y.astype(float), predicted.astype(float), **options)
    assert_allclose(getattr(metrics, name)(y, predicted, **options), expected, 1e-12)


@pytest.mark.parametrize(
    ("y", "means", "power", "cause"),
    [
        ([1, -1], [1, 1], 1, "row 1"),
        ([0, 1], [1, 1], 2, "row 0"),
        ([1, 1], [1, 0], 1, "y_pred"),
        ([1, np.nan], [1, 1], 1.5, "y_true"),
        ([1, 1], [1, 1], 0.5, "between 0 and 1"),
    ],
)
def test_a_deviance_names_what_is_out_of_range(y, means, power, cause):
    with pytest.raises(ValueError, match=cause):
        metrics.mean_tweedie_deviance(y, means, power=power)
