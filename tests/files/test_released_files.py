"""Models that released versions saved, against the numbers that those versions gave for them.

Nothing in tests/data may be regenerated. `frozen/table-N.csv` holds the training rows of the files
in format N, and `frozen/expected-N.json` their results under commit e63148f. Format 3 has the rows
of format 2, and results under version 0.2.0.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

DATA = Path(__file__).parents[1] / "data"
GRADES = pd.CategoricalDtype(["poor", "fair", "good"], ordered=True)
TABLES = {
    1: pd.read_csv(DATA / "frozen/table-1.csv"),
    2: pd.read_csv(DATA / "frozen/table-2.csv", parse_dates=["listed"], dtype={"grade": GRADES}),
}
TABLES[3] = TABLES[2]
EXPECTED = {k: json.loads((DATA / f"frozen/expected-{k}.json").read_text()) for k in TABLES}
FILES = {
    (version, name): folder / f"version-{version}-{name}.json"
    for version, folder in {1: DATA, 2: DATA / "frozen", 3: DATA / "frozen"}.items()
    for name in EXPECTED[version]
}
WITH_LEVERAGE_ONE = {
    (2, "LinearRegression"),
    (2, "LinearRegression-targets"),
    (2, "PolynomialRegression"),
    (1, "PolynomialRegression"),
}


def test_every_class_is_frozen():
    classes = {name for name in fr.__all__ if hasattr(getattr(fr, name), "predict")}
    assert {name.split("-")[0] for name in EXPECTED[3]} == classes


def test_released_moments_and_a_resumable_model_go_on():
    table, encoder = TABLES[3], fr.Encoder(missing="impute")
    X, Y = table.drop(columns=["price", "weight"]), table[["price", "weight"]]
    moments = fr.load(DATA / "frozen/version-3-Moments.json").update(X, Y, 0.5)
    assert_allclose(fr.Ridge().fit(moments).coef_, fr.Ridge(encoder=encoder).fit(X, Y).coef_, 1e-8)
    model = fr.load(FILES[3, "Lasso-resumable"]).partial_fit(X, table.price)
    assert_allclose(model.predict(X), EXPECTED[3]["Lasso-resumable"]["predictions"], 1e-8)
    model = fr.load(FILES[3, "LinearRegression-formula"]).partial_fit(table)
    assert_allclose(
        model.predict(table), EXPECTED[3]["LinearRegression-formula"]["predictions"], 1e-8
    )


@pytest.mark.filterwarnings("ignore:Only .* lie beyond quantile")
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_released_file_gives_the_numbers_it_gave(version, name, saved_again, tmp_path):
    model, table, expected = fr.load(FILES[version, name]), TABLES[version], EXPECTED[version][name]
    if saved_again:
        model.save(tmp_path / "m")
        model = fr.load(tmp_path / "m")
    assert_allclose(model.predict(table), expected["predictions"], 1e-11)
    assert_allclose(model.predict_one(table.iloc[5].to_dict()), expected["predictions"][5], 1e-11)
    if "coef" in expected:
        assert_array_equal(model.coef_, expected["coef"])
        assert_array_equal(model.intercept_, expected["intercept"])
    if "contributions" in expected:
        assert_allclose(
            model.contributions(table[:2], target=0), expected["contributions"], 1e-9, 1e-12
        )
    if "summary" in expected:
        summary = model.summary(table, None if "formula" in name else table.price, target=0)
        assert_allclose(np.nan_to_num(summary.stderr), expected["summary"], 1e-6)
    if "interval" in expected:
        assert_allclose(model.predict_interval(table[:5], 0.8), expected["interval"], 1e-11)
    if "terms" in expected:
        assert model.coef_table().terms == expected["terms"]
    if "stderr" in expected:
        y = table[["price", "weight"]] if "targets" in name else table.price
        weights = table.weight if "weighted" in name else None
        classical, robust = (
            model.summary(*rows, cov=cov, target=0).stderr
            for rows, cov in [((), "classical"), ((table, y, weights), "HC1")]
        )
        assert_allclose(classical, np.array(expected["stderr"], dtype=float), 1e-8)
        stored = np.array(expected["stderr_hc1"], dtype=float)
        if (version, name) not in WITH_LEVERAGE_ONE:
            assert_allclose(robust, stored, 1e-6)
        else:  # such a row now adds the pooled variance to the terms that rest on it
            assert not (robust < stored * (1 - 1e-6)).any()
            assert np.isclose(robust, stored, 1e-6, equal_nan=True).mean() > 0.8
        _, upper = model.predict_interval(table[:5], kind="confidence")
        assert_allclose(upper, expected["upper"], 1e-9)
