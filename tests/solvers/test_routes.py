"""Every route, forced in turn, against exact arithmetic."""

import os
import warnings

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import fastreg as fr
from fastreg._solvers import plan, solve
from tests.hard_problems import Case

SMOOTH = "cholesky", "precise cholesky", "spectral", "dual", "row space", "conjugate gradient"
KINKED = "gram descent", "precise descent", "working set", "active set"
GAP, DIGITS = 1e-8, 1e-8
AWKWARD = {"scaled": True, "factors": True, "timestamps": True}


def cases(**fixed):
    free = dict.fromkeys(Case._field_defaults, st.booleans())
    free |= {"seed": st.integers(0, 2**20), "n_rows": st.sampled_from([3, 4, 5, 7, 12, 50])}
    free |= {"penalty": st.sampled_from(["none", "ridge", "lasso", "net"])}
    return st.builds(Case, **free | fixed)


@pytest.mark.parametrize("route", SMOOTH)
@given(case=cases(penalty=st.sampled_from(["none", "ridge"]), bounded=st.just(False)))
@example(case=Case(67693, 5, "ridge", centre=False, factors=True, timestamps=True))
@example(case=Case(1291, 4, "ridge", centre=False, sparse=True, **AWKWARD))
@example(case=Case(1633, 3, "ridge", centre=False, weighted=True, sparse=True, **AWKWARD))
@example(case=Case(2011, 12, "ridge", dependent=True, **AWKWARD))
@example(case=Case(2863, 3, "ridge", weighted=True, scaled=True, dependent=True, timestamps=True))
@example(case=Case(4610, 5, "none", centre=False, sparse=True, dependent=True, **AWKWARD))
@example(
    case=Case(12151, 50, "ridge", False, weighted=True, sparse=True, dependent=True, **AWKWARD)
)
def test_each_ridge_route_reaches_the_exact_minimum(route, case):
    with plan.forcing(route):
        excess, error = case.errors(case.fit())
    assert excess <= GAP
    # The plan never gives these routes so few rows; nor conjugate gradients so small a ridge.
    is_planned = case.n_rows == 50 and route != "conjugate gradient"
    assert error <= DIGITS or not (is_planned or route in ("dual", "row space"))


@pytest.mark.parametrize("route", KINKED)
@given(case=cases())
def test_each_elastic_net_route_reaches_the_exact_minimum(route, case):
    case = case._replace(bounded=case.bounded or case.penalty in ("none", "ridge"))
    with plan.forcing(route):
        excess, error = case.errors(case.fit())
    assert excess <= GAP
    assert error <= DIGITS


@pytest.mark.parametrize("route", SMOOTH + KINKED)
def test_a_forced_route_is_the_first_to_be_tried(route, monkeypatch):
    monkeypatch.setitem(solve._ROUTES, route, lambda *_: 1 / 0)
    with plan.forcing(route), pytest.raises(ZeroDivisionError):
        Case(0, 12, "ridge" if route in SMOOTH else "lasso", sparse=True).fit()


@pytest.mark.parametrize("block", range(200 if "FASTREG_SLOW" in os.environ else 6))
def test_random_problems_are_solved_without_a_warning(block):
    for case in map(Case.random, range(50 * block, 50 * (block + 1))):
        excess, error = case.errors(case.fit())
        assert excess <= GAP, case
        assert error <= DIGITS, case


@pytest.mark.parametrize(
    "case",
    [
        Case(379, 50, "ridge", sparse=True, dependent=True, **AWKWARD),
        Case(500032, 50, "ridge", sparse=True, dependent=True, **AWKWARD),
        Case(3283, 5, "ridge", weighted=True, dependent=True, **AWKWARD),
        Case(705236, 7, "ridge", False, weighted=True, sparse=True, dependent=True, **AWKWARD),
        Case(1115, 3, "none", False, weighted=True, scaled=True, sparse=True, timestamps=True),
        Case(502427, 12, "none", True, True, True, sparse=True, dependent=True, timestamps=True),
    ],
)
def test_dependent_columns_beside_timestamps_keep_ten_digits(case):
    excess, error = case.errors(case.fit())
    assert excess <= 1e-14
    assert error <= 1e-10


@pytest.mark.parametrize("seed", [*range(30), 174, 1128, 1203])
def test_a_stream_of_few_rows_is_right_or_warns(seed):
    case = Case(seed, 3 + seed % 3, "ridge", centre=bool(seed % 2), timestamps=True)
    X, y, _ = case.data()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fr.ConvergenceWarning)
        excess, error = case.errors(case.model(X.shape[1]).partial_fit(X, y))
    assert caught or (excess <= GAP and error <= DIGITS)
