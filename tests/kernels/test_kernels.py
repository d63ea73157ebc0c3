"""Every compiled build against the NumPy reference, around each vector and block boundary."""

import os
from itertools import cycle, pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastreg as fr
from fastreg import _reference as reference
from fastreg._data.chunks import Chunks
from fastreg._data.codes import Codes
from fastreg._data.computed import OPERATIONS, Assembler, Computed
from fastreg._data.design import Design
from fastreg._data.sparse import Compressed
from fastreg._runtime.backend import available_backends, load_backend
from fastreg._terms.powers import Basis, Powers
from tests.oracles import make

WIDTHS = [1, 2, 3, 4, 5, 6, 7, 8, 9, 14, 15, 16, 17, 22, 23, 24, 25, 31, 32, 33, 47, 49, 65, 71]
HEIGHTS = [1, 2, 3, 7, 8, 9, 15, 17, 63, 64, 65, 127, 128, 129, 511, 513, 2047, 2049]
SHAPES = [(130, p) for p in WIDTHS] + [(n, 5) for n in HEIGHTS]
SHAPES += [(n, 1) for n in (1, 255, 256, 257)]
every_shape = pytest.mark.parametrize(("n", "p"), SHAPES)


@pytest.fixture(params=available_backends()[:-1])
def both(request):
    """Return a function that runs a job on one compiled build and on the reference."""

    def compare(job, rtol=1e-11):
        for ours, expected in zip(job(load_backend(request.param)), job(reference), strict=True):
            assert_allclose(ours, expected, rtol, rtol * np.abs(expected).max(initial=0))

    return compare


def test_the_compiled_backend_is_present():
    if os.environ.get("FASTREG_BACKEND") == "numpy":
        pytest.skip("the reference was asked for")
    assert fr.backend() != "numpy"
    assert "baseline" in available_backends()


def program(width, operations=("+", "*", "/", "<", "sqrt")):
    """Return a program whose outputs go through partial sums. By default, all round alike."""
    emit, outputs = Assembler(), []
    x, z = emit.load("x"), emit.load("z")
    for j, name in zip(range(width), cycle(operations)):
        moved = emit("+", x, emit.number(j / 7))
        a = emit("+", emit("min", emit("abs", moved, moved), emit.number(3)), emit.number(0.5))
        b = emit("max", emit("min", z, emit.number(2)), emit.number(0.25))
        first = emit("add_scaled", emit(name, a, b, 0.25), x, 0.5)
        last = emit("add_scaled", emit("add_scaled", first, z, -2.0), a, 0.125)
        outputs.append(emit("*", last, first) if j % 2 else last)
    return emit.program(outputs)


def tables(n, p):
    """Yield the arguments of a table in every kind of storage."""
    rng = np.random.default_rng(n + p)
    X, y = make(n, p)
    Y, weights, rows = np.column_stack([y, -y]), rng.integers(3, size=n) + 0.0, rng.permutation(n)
    weights[0] = 1.5
    yield n, p, ((0, X),), None, y
    yield n, p, ((0, np.asfortranarray(X)),), None, Y, weights
    yield n, p, ((0, X.astype(np.float32)[::-1, ::-1]),), None, y, weights, rows
    yield n, p, tuple((j, X[:, j : j + 1].copy()) for j in range(p)), None, Y, None, rows
    for density in 0.05, 0.5:
        held = X * (rng.random(X.shape) < density) * (np.arange(p) != p // 2)
        stored = Compressed.of(sparse.csr_array(held)).arrays
        yield n, p, ((p // 2, X[:, :1]),), stored, y, weights, rows
    for sizes in (2,), (40, 3, 9):  # codes, beside chunks with gaps
        edges = np.cumsum([p, *sizes]).tolist()
        codes = tuple(
            Codes(
                rng.integers(-(dtype == "i1"), b - a, n).astype(dtype),
                rng.permutation([-1, *range(a, b)]).astype(np.int32),
                slice(a, b),
            )
            for (a, b), dtype in zip(pairwise(edges), ["i1", "u2", "i8"], strict=False)
        )
        cuts = [np.split(column, [n // 3, n - n // 5]) for column in X.T.copy()]
        gaps = [rng.random(n) < 0.2 if j == 4 else None for j in range(p)]
        parts = tuple((j, Chunks(tuple(filter(len, cuts[j])), gaps[j], 0.5)) for j in range(p))
        yield n, edges[-1], parts, None, y, None, None, None, codes
        yield n, edges[-1], parts, None, Y, weights, rows, None, codes
    computed, times = (Computed(program(k), (X[:, 0], X[:, -1]), n) for k in (p, 1))
    codes = tuple(
        Codes(
            rng.integers(-1, 3, n),
            np.r_[-1, a : a + 3].astype(np.int32),
            slice(a, a + 3),
            times=own,
        )
        for a, own in ((p, times), (p + 3, None), (p + 6, times))
    )
    yield n, p + 9, ((0, computed),), None, Y, weights, rows, None, codes
    yield n, p, ((0, computed),), None, y
    if p < 6:
        design = Basis(Powers.of(3, False, p, None), np.ones(p), np.full(p, 0.5)).expand(
            Design.of(X)
        )
        yield n, design.n_features, design.parts, None, y, weights, None, design.expansion


def moments(kernels, arguments, precise, n_stripes=1, centred=True):
    sums = kernels.Accumulator(kernels.Table(*arguments), 0, arguments[0], precise, centred)
    for stripe in range(n_stripes):
        sums.add(stripe, n_stripes)
    return sums.moments()


@every_shape
def test_moments(both, n, p):
    for table in tables(n, p):
        both(lambda k, t=table: [x[0] for x in moments(k, t, False, 3)], 1e-13)
        expected = moments(reference, table, True)
        # The low parts agree only if the sums are right to about thirty digits.
        both(
            lambda k, t=table, e=expected: [
                1 + 1e16 * ((x[0] - y[0]) + (x[1] - y[1])) / max(np.abs(y).max(), 1)
                for x, y in zip(moments(k, t, True), e, strict=True)
            ]
        )
        both(lambda k, t=table: k.count_weights(k.Table(*t)))
        both(lambda k, t=table: [x[0] for x in moments(k, t, False, centred=False)], 1e-13)


@pytest.mark.parametrize("n", HEIGHTS)
def test_every_operation_of_a_program(both, n):
    computed = Computed(program(33, OPERATIONS[2:]), tuple(make(n, 2)[0].T), n)
    both(lambda k: k.Table(n, 33, ((0, computed),)).read(0, n).T, 1e-14)


@pytest.mark.parametrize("dtype", list("bhilBHILf?"))
@pytest.mark.parametrize("order", "CF")
def test_every_dtype(both, dtype, order, rng):
    X = rng.integers(-100, 100, size=(70, 19)).astype(dtype, order=order)

    def job(k):
        table, out = (70, 19, ((0, X),), None, X[:, 3]), np.empty(70)
        k.predict(k.Table(*table), np.arange(19.0), 1.0, out, 0, 70)
        return moments(k, table, False)[1], out, k.error_sums(X, X[::-1], None, 0, 0, 70)

    both(job)


@pytest.mark.parametrize("p", WIDTHS)
@pytest.mark.parametrize("precise", [False, True])
def test_factor_and_moment_algebra(both, p, precise):
    X, y = make(3 * p + 5, p)
    first, second = (
        moments(reference, (len(y[r]), p, ((0, X[r]),), None, y[r]), True)
        for r in (slice(3), slice(3, None))
    )

    def job(k):
        mean, scatter = k.uncentre(*k.merge([first, second]))
        k.add_rows(rows := scatter.copy(), np.array([0, 1]), np.array([1, 0]), np.array([0.3, -2]))
        factor = k.Factor(mean, scatter[: 1 + precise], p, np.arange(p) / 9, 1e-16)
        root = factor.root()
        return (
            mean[0],
            rows[0],
            factor.regress(p, p + 1)[0],
            factor.solve(X[:2]),
            factor.inverse_diagonal(),
            root.T @ root,
            factor.rank,
            (factor.whiten(X[None])[0] ** 2).sum(axis=1),
        )

    both(job)


@pytest.mark.parametrize("p", [3, 9, 40, 70])
def test_rank_and_condition(both, p):
    X, y = make(200, p, correlation=0.999)
    sums = moments(reference, (200, p, ((0, X),), None, y), True)
    both(lambda k: [np.log(k.Factor(*sums, p, 0.0, 1e-16).condition())], 0.15)
    X[:, 1], X[:, 2] = X[:, 0] + 2, 7
    sums = moments(reference, (200, p, ((0, X),), None, y), True)
    both(lambda k: [(f := k.Factor(*sums, p, 0.0, 2.3e-16)).rank, f.n_constant])


def elastic_net(p):
    """Return X, y, their scatter matrix, and a penalty with unpenalised columns and a bound."""
    X, y = make(150, p, correlation=0.3)
    scatter = moments(reference, (150, p, ((0, X),), None, y), True)[1]
    penalty = np.array([np.arange(p) % 3, np.ones(p), np.full(p, -1.0), np.full(p, np.inf)])
    return X, y, scatter, penalty


def column_problems(kernels, X, y):
    means, stored = X.mean(axis=0), Compressed.of(sparse.csc_array(X)).arrays
    target, squares = y - y.mean(), ((X - means) ** 2).sum(axis=0)
    yield kernels.DenseColumns((X - means).T.copy(), target, squares)
    yield kernels.SparseColumns(stored, means, np.ones(len(y)), target, squares)


@pytest.mark.parametrize("p", WIDTHS)
@pytest.mark.parametrize("l2", [0, 3])
def test_coordinate_descent(both, p, l2):
    X, y, scatter, penalty = elastic_net(p)
    l1, means, squares = np.array([50, 5, 0.5]), X.mean(axis=0), scatter[0].diagonal()[:p].copy()

    def job(k):
        for planes in 1, 2:
            gram = k.Gram(scatter[:planes], p, p)
            solver = k.CoordinateDescent(gram, penalty, np.zeros(p), k.SupportFactor())
            coefs, gaps, error_bounds, rss, _ = solver.path(l1, l1 * l2, 1e-10, 99)
            yield from (coefs, rss, gram.sums_of_squares(coefs), gram.curvature(means))
            assert gaps.max() <= 1e-10
            assert not error_bounds.any()
        for columns in column_problems(k, X, y):
            yield from (*columns.evaluate(means), columns.curvature(np.arange(p), means))
        yield from k.largest_excess(X[:9].T.copy(), np.linspace(0, 1, 9), penalty, squares)

    both(job)


@pytest.mark.parametrize("backend", available_backends())
@pytest.mark.parametrize("p", WIDTHS)
@pytest.mark.parametrize(("l1", "l2"), [(50.0, 0.0), (5.0, 15.0)])
def test_sweeps_reach_the_optimum_and_the_gap_bounds_their_error(backend, p, l1, l2):
    X, y, scatter, penalty = elastic_net(p)
    strengths, kernels = np.array([[l1], [l2]]), load_backend(backend)
    gram, best = reference.Gram(scatter, p, p), np.zeros(p)
    newton = reference.CoordinateDescent(gram, penalty, best, reference.SupportFactor())
    least_rss = newton.path(*strengths, 1e-10, 99)[3][0]

    def objective(w):
        return gram.evaluate(w)[1] / 2 + l1 * penalty[0] @ np.abs(w) + l2 * w @ w / 2

    for columns in column_problems(kernels, X, y):
        solver = kernels.CoordinateDescent(columns, penalty, coef := np.zeros(p))
        for _ in range(3):
            gap = solver.path(*strengths, -1, 1)[1][0]
            assert objective(coef) <= (objective(best) + gap) * (1 + 1e-11)
        for _ in range(2000):  # a call ends when its sweeps stall
            _, gaps, error_bounds, rss, _ = solver.path(*strengths, 0, 99)
            if gaps[0] <= 1e-12:
                break
        assert_allclose(coef, best, 1e-11, 1e-11 * np.abs(best).max())
        assert_allclose(rss, least_rss, 1e-11)
        assert gaps[0] <= 1e-12
        assert (error_bounds[0] > 0) == (p > 1)  # the first column is unpenalised
        assert error_bounds[0] <= 1e-11 * objective(best)


@every_shape
def test_products(both, n, p):
    def job(k, arguments):
        rng, table, width = np.random.default_rng(0), k.Table(*arguments), arguments[1]
        yield table.read(0, n)
        for shape in (), (3,), (25,):
            assert k.predict(
                table, rng.normal(size=(*shape, width)), 0.5, out := np.empty((n, *shape)), 0, n
            )
            yield out
        yield from k.correlate_residuals(table, rng.normal(size=width), 0.5, True, 0, n)
        rows = k.Projection(table, rng.normal(size=width), rng.random((width, 9)), rng.random(9))
        yield rows.read(0, n)
        clusters = rng.integers(5, size=n).astype(np.int32)
        yield from rows.sum_by_cluster(rng.normal(size=n), clusters, 5, rng.random((9, 3)), 0, n)
        h, left_out = np.empty((n, 11)), np.empty((n, table.n_targets, 11))
        fit = rng.random((9, 11)) * 1e-9, rng.random((table.n_targets, 9, 11))
        yield k.leave_one_out(rows, rng.normal(size=table.n_targets), *fit, 0.1, 0, n, h, left_out)
        yield from (h, left_out)

    for table in tables(n, p):
        both(lambda k, t=table: job(k, t))


@every_shape
def test_column_moments_and_errors(both, n, p, rng):
    (X, _), weights = make(n, p, density=0.7), np.append(1.0, rng.integers(3, size=n - 1))

    def job(k):
        for matrix in X, np.asfortranarray(X):
            k.column_moments(matrix, weights, out := np.empty((2, p)))
            yield from (out, k.error_sums(matrix, X[::-1], weights, 0, 0, n))
            single = matrix.astype(np.float32)
            yield k.error_sums(single, single / 3, weights, 0, 0, n)
            yield k.error_sums(single, single / 3, None, 0, 0, n)
            yield from (k.inner(matrix[:, 0], weights), k.weight_range(X[:, 0].copy()))
            yield [k.is_pair(X[:, 0], other) for other in (weights, X, weights[1:], single[:, 0])]
            assert k.subtract(matrix, X[::-1], out := np.empty((n, p)), 0, n)
            yield out
        k.sparse_column_moments(
            Compressed.of(sparse.csc_array(X)).arrays, weights, out := np.empty((2, p))
        )
        yield out

    both(job)


@pytest.mark.parametrize("p", WIDTHS[::2])
@pytest.mark.parametrize("accelerate", [False, True])
def test_batch_descent(both, p, accelerate):
    X, y = make(90, p)
    mean, scatter = moments(reference, (90, p, ((0, X),), None, y), False)

    def job(k):
        for problem in (
            k.Gram(scatter, p, p),
            k.Evaluated(reference.Gram(scatter, p, p).evaluate, p),
        ):
            state, costs, history = np.zeros((4, p + 1)), np.empty(30), np.empty((30, p + 1))
            yield k.descend(
                problem,
                90,
                mean[0, :-1],
                np.full(p + 1, 0.5 / p),
                np.zeros(p + 1),
                0.1,
                0.2,
                0.3,
                accelerate,
                state,
                np.linspace(1, 0.5, 30),
                costs,
                history,
            )
            yield from (costs, history)

    both(job)


@pytest.mark.parametrize("p", [1, 6, 7, 8, 15, 33])
@pytest.mark.parametrize("batch_size", [1, 5, 1000])
@pytest.mark.parametrize(
    "settings", [(0, 9, 0, 0, 0, 1, False), (0.5, 9, 0.4, 0.1, 0.2, 0.9, True)]
)
def test_stochastic_epochs(both, p, batch_size, settings):
    def job(k, arguments):
        width = sum(part.shape[1] for _, part in arguments[2]) + 1
        dense, lazy = np.zeros((5, width)), np.zeros((3, (p + 1) * (arguments[3] is not None)))
        dense[3], dense[4, :-1], lazy[2], step = 0.7, 0.9, 1.3, 0
        for _ in range(2):
            step, clipped = k.Epoch(
                k.Table(*arguments), dense, lazy, batch_size, 0.2 / p, *settings
            ).run(step)
        return *dense, *lazy, step, clipped

    for table in list(tables(300, p))[:6]:
        if table[4].ndim == 1:
            both(lambda k, t=table: job(k, t), 1e-9)


@pytest.mark.parametrize("centre", [False, True])
def test_groups(both, centre, rng):
    codes = rng.integers(4, size=400)

    def job(k, arguments):
        order, starts = k.sort_by_group(codes, 4)
        table = k.Table(*arguments)
        pooled, out = (
            np.ones((table.n_targets, p := table.n_features)),
            np.empty((4, table.n_targets, p + 1)),
        )
        k.regress_groups(table, starts, 0.5, 1e-16, centre, pooled, 0, out)
        return order, starts, out

    for table in tables(400, 7):
        both(lambda k, t=table: job(k, t))


@every_shape
def test_sums_by_level(both, n, p):
    def job(k, arguments):
        rng, table = np.random.default_rng(0), k.Table(*arguments)
        codes, lookup = (
            rng.integers(-1, 9, n).astype(np.int16),
            rng.integers(5, size=10).astype(np.int32),
        )
        yield k.look_up(codes, lookup)
        for weights in None, rng.integers(3, size=n) / 3:
            yield from k.count_codes(codes, 9, weights)
            yield from k.count_codes(codes, 5000, weights)
        sums = k.sum_by_level(table, Codes(codes, lookup, slice(0, 5)), 0, n)
        yield sums[0, :, : 1 + table.n_features + table.n_targets]

    for table in tables(n, p):
        both(lambda k, t=table: job(k, t), 1e-15)


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 9, 17])
@pytest.mark.parametrize("weighted", [False, True])
def test_pairs_of_levels(both, width, weighted):
    def job(k):
        rng = np.random.default_rng(width)
        rows, columns = (rng.integers(size, size=60).astype(np.int32) for size in (40, 30))
        matrix = k.sum_pairs(
            rows, columns, rng.integers(3, size=(1, 60)) / 3 if weighted else None, 41, 31
        )
        for planes, transposed in [(1, False), (1, True), (2, False), (2, True)]:
            x, out = (
                rng.normal(size=(1, size, width)) for size in (31, 41)[:: -1 if transposed else 1]
            )
            k.add_sparse_product(
                out := np.vstack([out, 0 * out])[:planes], matrix, x, -1, transposed
            )
            yield out[0]
        yield k.normal_product(matrix, rng.random(41), rng.random((31, width)), 3, 39)
        half = k.sum_row_squares(matrix, rng.random(41), 31, 3, 39)
        yield from (half + half.T, *k.connect(matrix, 31))
        yield k.sampled_products(matrix, rng.random((30, 31)), rows, columns)
        scatter = np.zeros((2, width + 2, width))
        k.subtract_products(scatter, *rng.normal(size=(2, 1, 50, width + 2)))
        yield scatter[0]

    both(job, 1e-14)


@pytest.mark.parametrize("p", [3, 8, 63, 64, 65, 130])
@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, np.int8])
def test_finding_ones(both, p, layout, rng):
    X, searched = (rng.random((70, p)) < 0.1) * 1.0, 1.0 * (np.arange(p) != 1)
    X[:, 1] = 5

    def job(k):
        table = k.Table(70, p, ((0, layout(X)),))
        assert k.find_ones(table, searched, 0, 70, 2) is None
        assert k.find_ones(table, np.ones(p), 0, 70, X.size) is None
        return k.find_ones(table, searched, 3, 70, X.size)

    both(job)


def test_a_sparse_gram_matrix_is_that_of_its_columns(both, rng):
    columns = sparse.csr_array(rng.random((9, 40)) * (rng.random((9, 40)) < 0.3))
    means, y, coef = columns.mean(axis=1), rng.normal(size=40), rng.normal(size=9)
    centred, y = columns.toarray() - means[:, None], y - y.mean()

    def job(k):
        arrays, diagonal = Compressed.of(columns @ columns.T).arrays, (centred**2).sum(axis=1)
        gram = k.SparseGram(arrays, means, 40.0, columns @ y, y @ y, diagonal)
        correlations, squares = gram.evaluate(coef)
        assert_allclose(correlations, centred @ (y - coef @ centred))
        assert_allclose(squares, np.sum((y - coef @ centred) ** 2))
        yield gram.curvature(np.arange(2, 6), coef[:4])

    both(job)


@every_shape
@pytest.mark.parametrize(
    "loss",
    [
        (0, 1.35, 0.7, 0.2, 0.1),
        (1, 1.0, 1, 0, 0.5),
        (1, 2.0, 1, 0, 0.5),
        (1, -1.5, 1, 0, 1),
        (2, 1.5, 1, 0, 0.1),
    ],
)
def test_losses_and_correlations(both, n, p, loss, rng):
    X, y = rng.uniform(size=(n, p)) + 3, rng.gamma(2, size=n)
    point, weights = rng.uniform(size=p + 1) * 9 / p, rng.integers(0, 3, n) * 1.0
    parts = (
        ((0, X),) if p % 3 else ((0, X[:, :1].astype(np.float32)), (1, np.asfortranarray(X[:, 1:])))
    )

    def job(kernels):
        table, outputs = (
            kernels.Table(n, p, parts, None, y, weights if n % 2 else None),
            np.zeros((3, n)),
        )
        shift = np.full(p, 3.0) if p % 2 else None
        sums = kernels.sum_loss(table, loss, point, shift, loss[0] == 0, tuple(outputs), n // 3, n)
        return (
            *np.split(sums, [p + 1, *range(2 * p + 2, 2 * p + 7)]),
            *outputs,
            kernels.correlate(table, y, n // 3, n),
        )

    both(job)
