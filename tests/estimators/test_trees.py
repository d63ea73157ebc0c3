import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble, tree

import fastreg as fr
from fastreg import _reference as reference
from fastreg._data.design import Design
from fastreg._data.sparse import read_sparse
from fastreg._runtime.backend import available_backends, load_backend
from fastreg._trees.forest import NODE
from fastreg._trees.ranks import rank_columns
from tests.tables import LIBRARIES, dummies, flats


def mixed(n, gaps=False, seed=0):
    """Return continuous, tied, few-valued, mostly-zero and constant columns, exact in float32."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.permutation(n) / 4,
            rng.integers(60, size=n),
            rng.integers(2, size=n),
            rng.integers(5, size=n),
            rng.integers(-999, 999, size=n) * (rng.random(n) < 0.2),
            np.ones(n),
        ]
    )
    y = (
        np.sin(X[:, 0] * 20 / n)
        + X[:, 1] / 30 * X[:, 2]
        + X[:, 3] % 2
        + X[:, 4] / 500
        + rng.normal(size=n) / 3
    )
    return np.where(gaps & (rng.random(X.shape) < 0.1), np.nan, X), y


def splits(nodes, node=0):
    if nodes.children_left[node] < 0:
        return []
    here = nodes.feature[node], nodes.threshold[node], bool(nodes.missing_go_to_left[node])
    return [
        here,
        *splits(nodes, nodes.children_left[node]),
        *splits(nodes, nodes.children_right[node]),
    ]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    "limits", [{"max_depth": 4}, {"min_samples_leaf": 30}, {"min_samples_split": 0.1}]
)
def test_a_tree_makes_scikit_learns_splits(gaps, limits):
    (X, y), (new, _) = mixed(1500, gaps), mixed(1500, gaps, seed=1)
    ours, theirs = (module.DecisionTreeRegressor(**limits).fit(X, y) for module in (fr, tree))
    assert_allclose(splits(ours.tree_), splits(theirs.tree_), 0, 1e-11)
    assert_allclose(ours.predict(new), theirs.predict(new))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())


@pytest.mark.parametrize("n_bins", [4, 63, 64, 65])
def test_few_bins_and_many_make_scikit_learns_splits(n_bins, rng):
    sizes = np.diff([*range(0, n_bins - 3, 22), n_bins])
    X = np.column_stack([rng.integers(size, size=3000) for size in sizes])
    y = np.sin(X).sum(axis=1) + 3 * (X[:, -1] == sizes[-1] - 1) + rng.normal(size=len(X))
    assert len(rank_columns(Design.of(X)).bin_value) == n_bins
    ours, theirs = (module.DecisionTreeRegressor(max_depth=4).fit(X, y) for module in (fr, tree))
    assert_allclose(splits(ours.tree_), splits(theirs.tree_), 0, 1e-11)


@pytest.mark.parametrize("backend", available_backends()[:-1])
@pytest.mark.parametrize("n", [1, 2, 7, 8, 9, 300])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("min_leaf", "n_tried"), [(1, 6), (1, 1), (3, 4)])
def test_every_build_grows_the_references_tree(backend, n, gaps, min_leaf, n_tried, rng):
    X, y = mixed(n, gaps)
    design, weights, results = Design.of(X), np.append(1.0, rng.integers(4, size=n - 1)), []
    for kernels in load_backend(backend), reference:
        nodes, gains, out = np.zeros(2 * n, NODE), np.zeros(6), np.empty(n)
        count = kernels.TreeBuilder(
            rank_columns(design), y, weights, n, 2, min_leaf, n_tried, 5
        ).grow(nodes, gains)
        assert kernels.walk_trees(
            kernels.Table(n, 6, design.parts), nodes, np.zeros(2, np.intp), out, 0, n
        )
        results.append([count, nodes["feature"], nodes["left"], nodes["value"], gains, out])
    for ours, expected in zip(*results, strict=True):
        assert_allclose(ours, expected, 1e-11, 1e-14)


@pytest.mark.parametrize("backend", available_backends()[:-1])
@pytest.mark.parametrize(("n_tried", "sorts"), [(1, True), (7, True), (9, False)])
def test_nodes_that_sort_their_rows_grow_the_references_tree(backend, n_tried, sorts, rng):
    X = np.hstack([mixed(130, k % 2, seed=k)[0] for k in range(10)])
    y, weights, results = rng.normal(size=130), rng.integers(3, size=130) * 1.0, []
    columns = rank_columns(Design.of(X)).for_trying(n_tried)
    assert bool(len(columns.places)) == sorts
    for kernels in load_backend(backend), reference:
        nodes = np.zeros(260, NODE)
        kernels.TreeBuilder(columns, y, weights, 130, 2, 1, n_tried, 5).grow(nodes, np.zeros(60))
        results.append([nodes[name] for name in NODE.names])
    assert_allclose(*results, 1e-11, 1e-14)


@pytest.mark.parametrize("backend", available_backends()[:-1])
@pytest.mark.parametrize(
    ("n", "p", "n_tried"), [(150, 40, 1), (150, 40, 5), (150, 40, 40), (20_000, 9, 9)]
)
def test_sparse_columns_grow_the_references_tree(backend, n, p, n_tried, rng):
    X = rng.normal(size=(n, p)).round(3) * (rng.random((n, p)) < np.linspace(0, 0.3, p))
    X[rng.random((n, p)) < 0.01] = np.nan
    y, weights, results = rng.normal(size=n), rng.integers(3, size=n) * 1.0, []
    weights[300:] = 0
    for kernels, held in (load_backend(backend), read_sparse(sparse.csr_array(X))), (reference, X):
        nodes, columns = np.zeros(2 * n, NODE), rank_columns(Design.of(held))
        kernels.TreeBuilder(columns, y, weights, n, 2, 1, n_tried, 5).grow(nodes, np.zeros(p))
        results.append([nodes[name] for name in NODE.names])
    assert_allclose(*results, 1e-11, 1e-14)


@pytest.mark.parametrize(
    "new", [fr.DecisionTreeRegressor, lambda **o: fr.RandomForestRegressor(5, max_features=3, **o)]
)
@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-9, 0), (2.54, 0.1), (1, 1e9), (1e200, 0), (1e-200, 0)]
)
def test_units_change_no_tree(new, scale, shift):
    (X, y), (other, _) = mixed(300), mixed(300, seed=1)
    y = np.round(y * 4)
    expected = new(random_state=0).fit(X, y).predict(other)
    moved = (
        new(random_state=0).fit(X * scale + shift, y * scale + shift).predict(other * scale + shift)
    )
    assert_allclose((moved - shift) / scale, expected, atol=1e-6)


def test_splits_see_all_of_float64():
    x = 1 + np.arange(40)[:, None] * np.finfo(float).eps
    assert_array_equal(fr.DecisionTreeRegressor().fit(x, np.arange(40)).predict(x), np.arange(40))


def test_a_very_deep_tree_overflows_nothing():
    x, y = np.arange(3000)[:, None], np.arange(3000) % 2
    model = fr.DecisionTreeRegressor().fit(x, y)
    assert model.get_depth() > 2000
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(x), y)


def test_a_seed_gives_one_forest_for_any_n_jobs_and_any_storage():
    X, y = mixed(400, gaps=True)
    expected = fr.RandomForestRegressor(6, random_state=1, n_jobs=1).fit(X, y).predict(X)
    for n_jobs, held in (2, X), (3, X.astype(np.float32, order="F")), (2, sparse.csc_array(X)):
        assert_array_equal(
            fr.RandomForestRegressor(6, random_state=1, n_jobs=n_jobs).fit(held, y).predict(held),
            expected,
        )


def test_integer_weights_repeat_rows_in_a_tree(rng):
    (X, y), weights = mixed(200), rng.integers(5, size=200)
    weighted = fr.DecisionTreeRegressor(random_state=0).fit(X, y, weights)
    repeated = fr.DecisionTreeRegressor(random_state=0).fit(
        X.repeat(weights, axis=0), y.repeat(weights)
    )
    assert splits(weighted.tree_) == splits(repeated.tree_)


@pytest.mark.skipif(fr.backend() == "numpy", reason="too slow on the reference")
@pytest.mark.parametrize("options", [{}, {"max_features": "sqrt"}, {"max_samples": 0.3}])
def test_a_forest_is_as_good_as_scikit_learns_and_no_larger(options, tmp_path):
    (X, y), (new, truth) = mixed(2000), mixed(2000, seed=1)
    ours, theirs = (
        m.RandomForestRegressor(oob_score=True, random_state=0, **options).fit(X, y)
        for m in (fr, ensemble)
    )
    assert_allclose(
        [ours.score(new, truth), ours.oob_score_],
        [theirs.score(new, truth), theirs.oob_score_],
        atol=0.01,
    )
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.02)
    assert_allclose(
        ours.predict(new), np.mean([one.predict(new) for one in ours.estimators_], axis=0)
    )
    ours.save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < len(pickle.dumps(theirs))
    assert_array_equal(fr.load(tmp_path / "m").predict(new), ours.predict(new))


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_frames_with_text_and_gaps_need_no_encoder(library):
    frame, y = flats(gaps=True)
    model = fr.RandomForestRegressor(4, random_state=0).fit(library(frame), y)
    matrix = dummies(frame.fillna({"city": "~"}), False)
    expected = fr.RandomForestRegressor(4, random_state=0).fit(matrix, y).predict(matrix)
    assert_array_equal(model.predict(library(frame)), expected)
    assert_array_equal([model.predict_one(row) for row in frame.to_dict("records")], expected)
    assert model.feature_importances_.shape == (4,)


def test_bad_values_are_named():
    X, y = mixed(20)
    model = fr.RandomForestRegressor(2).fit(X, y)
    X[3, 1] = np.inf
    for call in lambda: model.fit(X, y), lambda: model.predict(X):
        with pytest.raises(ValueError, match="infinity in column 1 .* row 3"):
            call()
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(X[4:], y[4:] * np.nan)


@pytest.mark.parametrize(
    ("field", "value"),
    [("left", 0), ("left", 10**6), ("left", -(2**31)), ("feature", 6), ("feature", -2)],
)
def test_loading_checks_every_node(field, value, tmp_path):
    model = fr.RandomForestRegressor(2).fit(*mixed(50))
    forest = model._forests()[0]
    forest.nodes[field][forest.roots[1]] = value
    model.save(tmp_path / "m")
    with pytest.raises(ValueError, match="a tree's node"):
        fr.load(tmp_path / "m")


def test_a_share_of_small_weights_that_starves_the_trees_is_reported():
    X, y = mixed(200)
    forest = fr.RandomForestRegressor(3, max_samples=0.5, random_state=0)
    with pytest.warns(UserWarning, match="share of the total weight, 1, so each tree draws 1 row"):
        forest.fit(X, y, np.full(200, 1 / 200))
    assert forest.fit(X, y, np.ones(200)).score(X, y) > 0.3


@pytest.mark.parametrize("backend", available_backends()[:-1])
def test_every_build_averages_over_unknown_levels_as_the_reference_does(backend, rng):
    codes, x = rng.integers([4, 3], size=(200, 2)), rng.normal(size=(200, 1))
    X = np.hstack([np.eye(4)[codes[:, 0]], x, np.eye(3)[codes[:, 1]]])
    (forest,) = fr.RandomForestRegressor(3, random_state=0).fit(X, rng.normal(size=200))._forests()
    columns, unknown = np.array([0, 0, 0, 0, -1, 1, 1, 1]), rng.integers(2, size=(200, 2)) * 1.0
    new = X * ((columns < 0) | (unknown[:, columns] == 0))
    ours, expected = (
        k.average_trees(k.Table(200, 8, ((0, new),)), *forest, columns, X.mean(axis=0), unknown)
        for k in (load_backend(backend), reference)
    )
    assert_allclose(ours, expected, atol=1e-12)
