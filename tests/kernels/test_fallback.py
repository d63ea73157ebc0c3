"""Every estimator on the NumPy reference, beside the compiled kernels."""

import pickle

import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.processes import compiled, python
from tests.tables import flats

ESTIMATORS = [name for name in fr.__all__ if hasattr(getattr(fr, name), "predict")]
OPTIONS = {
    "GroupedRegressor": {"estimator": fr.Ridge(), "by": "lift"},
    "RandomForestRegressor": {"n_estimators": 3, "random_state": 0},
    "DecisionTreeRegressor": {"max_depth": 4, "random_state": 0},
    "PolynomialRegressionCV": {"degrees": [1, 2]},
}


@compiled
@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_reference_gives_the_same_predictions(name, tmp_path):
    model, (X, y), path = getattr(fr, name)(**OPTIONS.get(name, {})), flats(), tmp_path / "job"
    path.write_bytes(pickle.dumps((model, X, y)))
    result = python(
        f"import pathlib, pickle; path = pathlib.Path({str(path)!r})\n"
        "model, X, y = pickle.loads(path.read_bytes())\n"
        "path.write_bytes(pickle.dumps(model.fit(X, y).predict(X)))",
        FASTREG_BACKEND="numpy",
    )
    assert not result.stderr
    assert_allclose(pickle.loads(path.read_bytes()), model.fit(X, y).predict(X), 1e-7)
