import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone

import fastreg as fr
from tests.oracles import assert_same_fit, make
from tests.tables import flats

pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore:Running on a single-machine scheduler",
    "ignore:.*edge of the grid",
)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "model",
    [fr.LinearRegression(), fr.Lasso(0.1), fr.PolynomialRegression(), fr.LassoCV()],
    ids=repr,
)
def test_arrays_and_frames_give_the_streamed_fit(client, model):
    X, y = make(1000, 4)
    lazy = clone(model).fit(da.from_array(X, (90, 3)), da.from_array(y, 400), y**2)
    assert_same_fit(lazy, clone(model).fit_batches([(X, y, y**2)]))
    assert_allclose(lazy.predict(da.from_array(X, 300)).compute(), lazy.predict(X))
    frame, y = flats(400)
    table = dd.from_pandas(frame.assign(y=y), npartitions=11)
    lazy = clone(model).fit(table.drop(columns="y"), table.y)
    assert_same_fit(lazy, clone(model).fit_batches([(frame, y)]), 1e-7)
    assert_allclose(lazy.predict(table).compute(), lazy.predict(frame))


def test_fit_reads_each_block_once_and_predict_reads_none():
    (X, y), reads = make(100, 3), []

    def read(k):
        reads.append(k)
        return np.column_stack([X, y])[k::5]

    table = da.vstack([da.from_delayed(dask.delayed(read)(k), (20, 4), float) for k in range(5)])
    with dask.config.set(scheduler="sync"):
        model = fr.Ridge().fit(table[:, :3], table[:, 3])
        assert model.predict(table[:, :3]).shape == (100,)
    assert sorted(reads) == [0, 1, 2, 3, 4]
    assert_same_fit(model, fr.Ridge().fit(X, y))


def test_a_worker_lost_during_the_fit_changes_nothing(client, tmp_path):
    (X, y), marker = make(2000, 4), str(tmp_path / "lost")

    def die_once(block, block_id=None):
        if block_id[0] == 13 and not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(1)
        return block

    lazy = da.from_array(X, (100, 4)).map_blocks(die_once, meta=X[:0])
    assert_same_fit(
        fr.LinearRegression().fit(lazy, da.from_array(y, 100)), fr.LinearRegression().fit(X, y)
    )
    assert os.path.exists(marker)


def test_rows_that_do_not_pair_up_are_refused():
    frame, y = flats()
    X, y = dd.from_pandas(frame, 4, sort=False), pd.Series(y)
    with dask.config.set(scheduler="sync"):
        with pytest.raises(ValueError, match="do not pair up"):
            fr.Ridge().fit(X, dd.from_pandas(y[::-1], 4, sort=False))
        with pytest.raises(ValueError, match="same partitions"):
            fr.Ridge().fit(X, dd.from_pandas(y, 3))
        with pytest.raises(TypeError, match="compute"):
            fr.Ridge().partial_fit(X, y)


def test_groups_are_refused_rather_than_ignored():
    X, y = make(100, 2)
    with pytest.raises(ValueError, match="cannot follow groups"):
        fr.LassoCV().fit(da.from_array(X), da.from_array(y), groups=np.arange(100) % 4)


def test_a_cluster_keeps_models_of_equal_parameters_apart(client):
    models = [fr.LinearRegression().fit([[0], [1]], [0, slope]) for slope in (1, -1)]
    assert_allclose(client.gather([client.submit(m.predict, [[2]]) for m in models]), [[2], [-2]])
