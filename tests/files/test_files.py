import copy
import json
import pickle
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

import fastreg as fr
from fastreg._files.document import FORMAT, VERSION, checksum
from fastreg._files.schema import write_model
from tests.oracles import make
from tests.tables import flats

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")
STORED = Path(__file__).parents[1] / "data"
LENIENT = fr.Encoder(missing="impute", min_count=8, unseen="ignore")
MODELS = [
    fr.LinearRegression(encoder=LENIENT),
    fr.Ridge(bounds={"area": (0, np.inf)}, penalty_factor=np.array([1, 2, 0, 1]), encoder=LENIENT),
    fr.LassoCV(alphas=3, encoder=LENIENT),
    fr.RidgeCV(cv=3, encoder=LENIENT),
    fr.GradientDescentRegressor(alpha=0.1, encoder=LENIENT),
    fr.PolynomialRegression(encoder=LENIENT),
    fr.PolynomialRegressionCV([1, 2], encoder=LENIENT),
    fr.GroupedRegressor(fr.Ridge(encoder=LENIENT), by="lift"),
    fr.RandomForestRegressor(2, max_depth=3, random_state=0),
]
MUTATIONS = [
    None,
    -1,
    0,
    10**9,
    2.5,
    True,
    "os.system",
    [],
    {},
    {"tuple": [7]},
    {"float": "nan"},
    ...,
]
FRAME, Y = flats(gaps=True)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_files_and_pickles_give_the_model_back_bit_for_bit(model, tmp_path):
    model = clone(model).fit(FRAME, Y)
    model.save(tmp_path / "model.json")
    for loaded in fr.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert repr(loaded) == repr(model)
        assert_array_equal(loaded.predict(FRAME), model.predict(FRAME))
        for name, value in vars(model).items():
            if name.endswith("_") and name != "pooled_":
                assert_array_equal(getattr(loaded, name), value, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


@pytest.mark.parametrize("new", [fr.LinearRegression, fr.Lasso, fr.RidgeCV])
def test_a_file_does_not_grow_with_the_rows(new, tmp_path):
    for n in 30, 30_000:
        X, y = make(n, 3)
        new().fit(X, y[:, None]).save(tmp_path / "m")
        assert (tmp_path / "m").stat().st_size < 3000
        assert fr.load(tmp_path / "m").predict(X).shape == (n, 1)


def test_a_version_two_file_holds_target_names_zones_and_labels():
    loaded = fr.load(STORED / "version-2-Ridge.json")
    X = pd.DataFrame({"t": pd.to_datetime([0, 1, 2], unit="D", utc=True), "x": [1, 0, 1]})
    assert_allclose(loaded.score(X, pd.DataFrame({"v": [0, -1, -2], "u": [1, 3, 5]})), 1)
    assert loaded.penalty_factor == {"x": 1, "t": 0}
    with pytest.raises(ValueError, match="time zone"):
        loaded.predict(X.assign(t=X.t.dt.tz_localize(None)))


def test_a_version_one_file_keeps_a_stored_index_and_accepts_any_timestamp():
    loaded = fr.load(STORED / "stored-index-version-1.json")  # y = 2 * days + 3 * index
    for utc in True, False:
        X = pd.DataFrame({"t": pd.to_datetime([1, 2, 3], unit="D", utc=utc)}, [7, 0, 1])
        assert_allclose(loaded.predict(pa.Table.from_pandas(X)), [23, 4, 9])


@pytest.mark.parametrize("as_given", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
@pytest.mark.parametrize(
    "options",
    [
        {"penalty_factor": pd.Series({"b": 1, "a": 0})},
        {"bounds": (pd.Series({"b": 0, "a": -9}), pd.Series({"b": 0, "a": 9}))},
    ],
)
def test_a_series_means_the_same_after_loading(options, as_given, tmp_path):
    X, y = make(30, 2)
    X = as_given(pd.DataFrame(X, columns=["a", "b"]))
    model = fr.Lasso(0.2, **options).fit(X, y)
    model.save(tmp_path / "m")
    clone(fr.load(tmp_path / "m")).fit(X, y).save(tmp_path / "m")
    assert_array_equal(fr.load(tmp_path / "m").fit(X, y).coef_, model.coef_)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (tmp_path / "m").write_text("old")
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left")))
    with pytest.raises(OSError, match="No space"):
        fr.Ridge().fit(*make(9, 2)).save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_parameter_that_is_code_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="cv=KFold"):
        fr.LassoCV(cv=KFold(3)).fit(*make(30, 2)).save(tmp_path / "m")
    assert fr.load(tmp_path / "m").cv is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-50], "damaged"),
        (lambda text: "[]", "not a fastreg model"),
        (lambda text: text.replace('"version": 3', '"version": 4'), "newer"),
        (lambda text: text.replace('"alpha": 1.0', '"alpha": 7.0'), "checksum"),
    ],
)
def test_damaged_and_newer_files_are_refused(spoil, message, tmp_path):
    fr.Ridge().fit(*make(9, 2)).save(tmp_path / "m")
    (tmp_path / "m").write_text(spoil((tmp_path / "m").read_text()))
    with pytest.raises(ValueError, match=message):
        fr.load(tmp_path / "m")


def places(node):
    for key, child in node.items() if isinstance(node, dict) else list(enumerate(node))[:3]:
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


@cache
def document_of(source):
    if isinstance(source, Path):
        return source.read_text()
    return json.dumps(
        {
            "format": FORMAT,
            "version": VERSION,
            "model": write_model(clone(MODELS[source]).fit(FRAME, Y)),
        }
    )


@pytest.mark.parametrize("source", [*range(len(MODELS)), *sorted(STORED.glob("version-1-*.json"))])
@settings(max_examples=150)
@given(data=st.data())
def test_a_mutated_file_that_loads_can_predict(source, tmp_path_factory, data):
    document = json.loads(document_of(source))
    node, key = data.draw(st.sampled_from(list(places(document["model"]))))
    value = data.draw(st.sampled_from(MUTATIONS))
    if value is ...:
        del node[key]
    else:
        node[key] = copy.deepcopy(value)
    target = tmp_path_factory.getbasetemp() / "mutated.json"
    target.write_text(json.dumps(document | {"sha256": checksum(document["model"])}))
    check_refused_or_predicts(target)


def check_refused_or_predicts(path):
    try:
        model = fr.load(path)
    except ValueError:
        return
    try:
        predictions = model.predict(FRAME)
    except (ValueError, TypeError) as error:  # it may now be a model of other columns
        assert re.search("lacks the column|never saw|missing value|in training", str(error))  # noqa: PT017
    else:
        assert predictions.shape == Y.shape
        drops = '"drops_incomplete": true' in path.read_text()
        assert np.isfinite(predictions[FRAME.notna().all(axis=1) | (not drops)]).all()


def test_a_formula_with_a_negation_loads(tmp_path):
    table = FRAME.assign(y=Y)[["rooms", "y"]]
    (model := fr.Ridge(formula="y ~ I(!(rooms > 2))").fit(table)).save(tmp_path / "m")
    assert fr.load(tmp_path / "m").predict(table).tolist() == model.predict(table).tolist()
