"""The estimators inside scikit-learn's own machinery."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import fastreg as fr
from tests.oracles import make
from tests.tables import flats

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CLASSES = [
    value
    for value in map(vars(fr).get, fr.__all__)
    if hasattr(value, "predict") and value not in (fr.GroupedRegressor, fr.ConformalRegressor)
]
every_class = pytest.mark.parametrize("new", CLASSES)


def positive(X, y):
    return X, y - y.min() + 1


@every_class
def test_check_estimator_passes(new):
    results = check_estimator(new(), on_fail=None)
    failed = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    if new is fr.RandomForestRegressor:  # a bootstrap's weights do not equal repeated rows
        failed = {name: error for name, error in failed.items() if "weight_equivalence" not in name}
    assert not failed


@every_class
def test_grid_searches_over_pipelines_run_in_parallel(new):
    X, y = make(90, 3)
    pipeline = make_pipeline(StandardScaler(), new(encoder=fr.Encoder()))
    name = pipeline.steps[-1][0]
    search = GridSearchCV(
        pipeline, {f"{name}__encoder__min_count": [1, 2]}, n_jobs=2, error_score="raise"
    )
    assert search.fit(*positive(X, y)).best_score_ > 0.5
    assert "Pipeline" in search._repr_html_()


@every_class
def test_weights_are_routed_where_they_are_requested(new):
    (X, y), weights, rows = positive(*make(90, 3)), np.arange(90.0) + 1, np.arange(90)
    model = new(random_state=0) if "random_state" in new().get_params() else new()
    with sklearn.config_context(enable_metadata_routing=True):
        asking = clone(
            model.set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
        )
        result = cross_validate(asking, X, y, cv=[(rows, rows)], params={"w": weights})
    assert_allclose(result["test_score"], model.fit(X, y, weights).score(X, y))


def test_a_grouped_model_works_in_a_grid_search():
    frame, y = flats(300)
    model = fr.GroupedRegressor(fr.Ridge(), by="city")
    search = GridSearchCV(model, {"estimator__alpha": [0.1, 1e6]}, n_jobs=2, error_score="raise")
    assert search.fit(frame, y).best_params_ == {"estimator__alpha": 0.1}


def test_groups_are_routed_where_they_are_requested():
    (X, y), groups, rows = make(90, 2), np.arange(90) % 3, np.arange(90)
    model = fr.GroupedRegressor().set_fit_request(groups=True).set_score_request(groups=True)
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(model, X, y, cv=[(rows, rows)], params={"groups": groups})
    assert_allclose(result["test_score"], model.fit(X, y, groups=groups).score(X, y, groups=groups))


@pytest.mark.parametrize("new", [fr.LassoCV, fr.RidgeCV, fr.PolynomialRegressionCV])
def test_groups_are_routed_to_a_splitter_that_wants_them(new):
    (X, y), groups, cv = make(90, 2), np.arange(90) % 9, GroupKFold(3)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), new(cv=cv)).fit(X, y, groups=groups)
        renamed = new(cv=GroupKFold(3).set_split_request(groups="g"))
        aliased = make_pipeline(StandardScaler(), renamed).fit(X, y, g=groups)
        nested, outer_only = (
            cross_validate(model, X, y, cv=cv, params={"groups": groups}, return_estimator=True)
            for model in (new(cv=cv), new(cv=3))
        )
    expected = new(cv=cv).fit(StandardScaler().fit_transform(X), y, groups=groups)
    assert_allclose([pipeline[-1].mse_path_, aliased[-1].mse_path_], [expected.mse_path_] * 2)
    rows, _ = next(cv.split(X, y, groups))
    expected = new(cv=cv).fit(X[rows], y[rows], groups=groups[rows])
    assert_allclose(nested["estimator"][0].mse_path_, expected.mse_path_)
    assert_allclose(outer_only["estimator"][0].mse_path_, new(cv=3).fit(X[rows], y[rows]).mse_path_)


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet", "LassoCV", "ElasticNetCV"])
def test_the_static_path_is_scikit_learns(name):
    ours, theirs = (
        getattr(library, name).path(*make(40, 3), alphas=[1, 0.1], tol=1e-14)[1]
        for library in (fr, linear_model)
    )
    assert_allclose(ours, theirs, atol=1e-8)


@pytest.mark.parametrize("new", [fr.LinearRegression, fr.Lasso, fr.RidgeCV])
def test_coefficients_set_by_hand_predict(new):
    model, X = new(), np.array([[1, 2], [3, 5]])
    model.coef_ = [1, 10]
    with pytest.raises(fr.NotFittedError):
        model.predict(X)
    model.intercept_ = 100
    assert model.predict(X).tolist() == [121, 153]
    assert model.score(X, [121, 153]) == 1
    model.coef_, model.feature_names_in_ = np.array([[1, 10], [0, 1]]), ["a", "b"]
    assert model.predict(pd.DataFrame({"b": [2], "a": [1]})).tolist() == [[121, 102]]
    model.intercept_ = [1, 2, 3]
    with pytest.raises(ValueError, match="one per target"):
        model.predict(X)


@every_class
def test_scalars_tags_and_the_notebook_display_are_scikit_learns(new, tmp_path):
    model = new(encoder=fr.Encoder(missing="impute")).fit(*positive(*make(40, 2)))
    model.save(tmp_path / "m")
    for fitted in model, fr.load(tmp_path / "m"):
        for name in {"intercept_", "alpha_", "best_score_", "dual_gap_"} & set(vars(fitted)):
            assert getattr(fitted, name).round(2) == round(getattr(model, name), 2)
    assert get_tags(model).input_tags.allow_nan
    assert get_tags(new()).input_tags.allow_nan == (
        "Tree" in new.__name__ or "Forest" in new.__name__
    )
    assert new.__name__ in model._repr_html_()


def test_names_in_the_notebook_display_stay_text():
    frame = pd.DataFrame({"<img>": [1, 2, 4]})
    assert "<img>" not in fr.Ridge(bounds={"<img>": (0, 1)}).fit(frame, [1, 2, 3])._repr_html_()


@every_class
def test_selectors_choose_columns_by_their_importance(new, rng):
    frame, _ = flats(400)
    frame["area"] *= 1e4
    y = 9 + frame.area / 1e5 + 5 * (frame.lift == "yes") + 0.1 * rng.normal(size=400)
    model = new(alpha=0.01) if new in (fr.Lasso, fr.ElasticNet) else new()
    by_column = {"importance_getter": "feature_importances_"}
    selector = SelectFromModel(model, max_features=2, threshold=0, **by_column).fit(frame, y)
    assert list(selector.get_feature_names_out()) == ["area", "lift"]
    X, y = positive(*make(200, 7))
    X[::9, [0, 6]] = np.nan
    model.set_params(encoder=fr.Encoder(missing="impute"))
    assert list(RFE(model, n_features_to_select=2, **by_column).fit(X, y).get_support(True)) == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("model", "n"),
    [
        (fr.LinearRegression(), 120),
        (fr.Ridge(), 8),
        (fr.Lasso(), 8),
        (fr.GradientDescentRegressor(), 99),
    ],
)
def test_an_importance_is_the_deviation_of_a_columns_contribution(model, n):
    frame, y = flats(n)
    model.fit(frame, y)
    expected = [model.predict(frame.assign(**frame.iloc[0].drop(name))).std() for name in frame]
    assert_allclose(model.feature_importances_, expected, atol=1e-9)
