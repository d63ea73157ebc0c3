"""Folds of sorted rows, shuffling, and the splitters."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as theirs
from sklearn.linear_model import LassoCV, LinearRegression
from sklearn.pipeline import make_pipeline

import fastreg as fr
from fastreg import model_selection as ours
from tests.oracles import make
from tests.tables import public

CALLS = {
    "cross_validate": lambda X, y, **cv: ours.cross_validate(fr.Ridge(), X, y, **cv)["test_score"],
    "compare": lambda X, y, **cv: ours.compare([fr.Ridge()], X, y, **cv).scores,
    "learning_curve": lambda X, y, **cv: ours.learning_curve(fr.Ridge(), X, y, **cv).test_scores[
        -1
    ],
    "validation_curve": lambda X, y, **cv: (
        ours.validation_curve(
            fr.Ridge(), X, y, param_name="alpha", param_range=[1], **cv
        ).test_scores
    ),
    "LassoCV": lambda X, y, **cv: 1 - fr.LassoCV(**cv).fit(X, y).mse_path_.min(axis=0) / y.var(),
    "RidgeCV": lambda X, y, **cv: fr.RidgeCV(**cv).fit(X, y).best_score_,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_sorted_rows_get_a_warning_with_both_remedies(call):
    X = public("ggplot2", "diamonds")
    y = X.pop("price")
    with pytest.warns(UserWarning, match="drifts.*shuffle=True.*TimeSeriesSplit"):
        in_order = call(X, y, cv=5)
    assert_allclose(call(X, y, cv=ours.KFold(5)), in_order)
    assert_allclose(np.mean(call(X, y, cv=5, shuffle=True, random_state=0)), 0.92, atol=0.01)


@pytest.mark.parametrize("n", [12, 40, 300])
def test_rows_in_random_order_get_no_warning(n):
    for seed in range(100):
        X, y = make(n, 2, seed=seed)
        assert len(ours.cross_validate(fr.Ridge(), X, np.exp(y / 4))["test_score"]) == 5


def test_shuffled_folds_are_scikit_learns():
    X, y = make(103, 3)
    expected = theirs.cross_val_score(
        fr.Ridge(), X, y, cv=theirs.KFold(4, shuffle=True, random_state=3)
    )
    assert_allclose(CALLS["cross_validate"](X, y, cv=4, shuffle=True, random_state=3), expected)
    with pytest.raises(ValueError, match="needs a number"):
        fr.LassoCV(cv=ours.KFold(), shuffle=True).fit(X, y)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("KFold", {}),
        ("KFold", {"n_splits": 4, "shuffle": True, "random_state": 1}),
        ("GroupKFold", {"n_splits": 3}),
        ("GroupKFold", {"shuffle": True, "random_state": 2}),
        ("TimeSeriesSplit", {}),
        ("TimeSeriesSplit", {"n_splits": 3, "gap": 2, "test_size": 7, "max_train_size": 60}),
    ],
)
def test_each_splitter_gives_scikit_learns_folds(name, options, rng, tmp_path):
    X, y = make(83, 2)
    groups = rng.choice(list("abcdefghijklmnopq"), 83) if name == "GroupKFold" else None
    splitter, peer = (getattr(library, name)(**options) for library in (ours, theirs))
    for pair, expected in zip(splitter.split(X, y, groups), peer.split(X, y, groups), strict=True):
        for rows, expected_rows in zip(pair, expected, strict=True):
            assert_array_equal(rows, expected_rows)
    scores = [
        theirs.cross_val_score(fr.Ridge(), X, y, cv=cv, groups=groups) for cv in (splitter, peer)
    ]
    assert_allclose(*scores)
    fr.LassoCV(cv=splitter).fit(X, y, groups=groups).save(tmp_path / "m")
    assert repr(fr.load(tmp_path / "m").cv) == repr(splitter)


def test_groups_are_routed_to_the_group_splitter():
    (X, y), groups = make(60, 2), np.arange(60) % 7
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(fr.LassoCV(cv=ours.GroupKFold())).fit(X, y, groups=groups)
    assert_allclose(
        routed[0].mse_path_, fr.LassoCV(cv=theirs.GroupKFold()).fit(X, y, groups=groups).mse_path_
    )


@pytest.mark.parametrize(
    ("splitter", "message"),
    [
        (ours.KFold(9), "n_splits must be"),
        (ours.KFold(2, random_state=0), "without shuffle"),
        (ours.GroupKFold(2), "needs groups"),
        (ours.TimeSeriesSplit(2, gap=5), "too few"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(splitter, message):
    with pytest.raises(ValueError, match=message):
        list(splitter.split(np.zeros((6, 1))))


@pytest.mark.parametrize("inner", [ours.GroupKFold(3), theirs.GroupKFold(3), theirs.KFold(3)])
def test_nested_validation_gives_the_inner_splitter_its_training_groups(inner, rng):
    (X, y), groups, alphas = make(120, 3), rng.integers(12, size=120), np.geomspace(1e-2, 1, 9)
    model, outer = fr.LassoCV(alphas=alphas, cv=inner), theirs.GroupKFold(4)
    fits = ours.cross_validate(model, X, y, cv=outer, groups=groups, return_estimator=True)
    for fit, (train, _) in zip(fits["estimator"], outer.split(X, y, groups), strict=True):
        labels = None if type(inner) is theirs.KFold else groups[train]
        splits = list(inner.split(X[train], groups=labels))
        peer = LassoCV(alphas=alphas, cv=splits, tol=1e-12).fit(X[train], y[train])
        assert_allclose(fit.mse_path_, peer.mse_path_)


def test_groups_may_be_the_name_of_a_column():
    (X, y), groups = make(60, 2), np.arange(60) % 7
    table = pd.DataFrame(X, columns=["a", "b"]).assign(shop=groups, y=y)
    model, cv = fr.LinearRegression(formula="y ~ a + b"), theirs.GroupKFold(3)
    assert_allclose(
        ours.cross_validate(model, table, cv=cv, groups="shop")["test_score"],
        theirs.cross_val_score(LinearRegression(), X, y, cv=cv, groups=groups),
    )
