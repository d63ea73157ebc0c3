"""Chunked, nullable and coded columns give the plain result, and are read where they lie."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr
from tests.tables import dummies, flats


def in_chunks(frame, size):
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return pa.Table.from_batches(table.to_batches(size))


def with_own_dictionaries(frame, size):
    text = dict.fromkeys(frame.select_dtypes(exclude="number"), "category")
    pieces = [pa.table(frame[a : a + size].astype(text)) for a in range(0, len(frame), size)]
    return pa.concat_tables(pieces, promote_options="permissive")


FORMS = {
    "arrow": in_chunks,
    "dictionaries": with_own_dictionaries,
    "polars": lambda frame, size: pl.from_arrow(in_chunks(frame, size), rechunk=False),
    "categorical": lambda frame, _: pl.from_pandas(frame).with_columns(
        pl.col(pl.String).cast(pl.Categorical)
    ),
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "arrow in pandas": lambda frame, size: in_chunks(frame, size).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "shared objects": lambda frame, _: frame.astype({"city": "category"}).astype({"city": object}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "size"), [(300, 70), (20_000, 1500), (300_000, 70_001)])
@pytest.mark.parametrize("gaps", [False, True])
def test_every_form_gives_the_fit_to_dummies(form, n, size, gaps):
    frame, y = flats(n, gaps)
    plain = frame.fillna({"area": frame.area.mean(), "city": "none"}).assign(
        gap=frame.area.isna() * 1.0
    )
    matrix = np.c_[np.ones(n), dummies(plain, drop_first=True)]
    X, model = FORMS[form](frame, size), fr.LinearRegression(encoder=fr.Encoder(missing="impute"))
    assert_allclose(model.fit(X, y).predict(X), matrix @ np.linalg.lstsq(matrix, y)[0], 1e-10)
    if n < 10**5:
        encoder = model.encoder
        for other in (
            fr.LassoCV(cv=3, shuffle=True, random_state=0, encoder=encoder),
            fr.DecisionTreeRegressor(max_depth=3, random_state=0),
        ):
            assert_allclose(other.fit(X, y).predict(X), other.fit(frame, y).predict(frame), 1e-9)


@pytest.mark.parametrize("form", ["arrow", "polars", "nullable", "arrow in pandas"])
@pytest.mark.parametrize("gaps", [False, True])
def test_numbers_are_not_copied(form, gaps, rng):
    frame = pd.DataFrame(rng.normal(size=(400_000, 12))).add_prefix("x")
    frame.iloc[::9, :4] = np.nan if gaps else 0.5
    X, y = FORMS[form](frame, 50_000), rng.normal(size=len(frame))
    model = fr.LinearRegression(encoder=fr.Encoder(missing="impute") if gaps else None)
    pool = pa.total_allocated_bytes()
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - pool
    tracemalloc.stop()
    assert peak < 8 * frame.size / (5 if gaps else 10)


def test_a_gap_in_a_later_chunk_is_named():
    frame, y = flats(5000)
    frame.loc[4321, "area"] = np.nan
    with pytest.raises(ValueError, match="column 'area' of X, the first at row 4321"):
        fr.LinearRegression().fit(in_chunks(frame, 2000), y)


def test_a_bad_arrow_batch_is_named_among_good_ones():
    frame, y = flats(500)
    frame.loc[321, "area"] = np.nan
    with pytest.raises(ValueError, match="In batch 3 .* row 21"):
        fr.LinearRegression().fit_batches(in_chunks(frame.assign(y=y), 100).to_batches(), "y")
