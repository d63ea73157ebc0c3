import _thread
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastreg as fr
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import interruptible, run, thread_count
from tests.oracles import make
from tests.processes import compiled, python


@pytest.mark.filterwarnings("ignore:.*edge of the grid")
@pytest.mark.parametrize(
    ("new", "shape"),
    [
        (fr.LinearRegression, (150_000, 9)),
        (fr.LinearRegression, (1500, 300)),
        (fr.Ridge, (150, 6000)),
        (fr.RidgeCV, (100_000, 9)),
        (fr.LassoCV, (20_000, 40)),
        (lambda n_jobs: fr.LassoCV(alphas=5, eps=0.2, n_jobs=n_jobs), (100, 8000)),
        (fr.GradientDescentRegressor, (100, 8000)),
        (fr.PolynomialRegression, (60_000, 5)),
    ],
)
def test_results_are_identical_for_any_n_jobs(new, shape):
    X, y = make(*shape)
    first, *others = (new(n_jobs=n_jobs).fit(X, y).predict(X) for n_jobs in (1, 2, 5, -1))
    for other in others:
        assert_array_equal(other, first)


def fit_large(seed):
    return fr.LinearRegression(n_jobs=2).fit(*make(150_000, 8, seed=seed)).coef_


def test_fits_from_several_threads_do_not_interfere():
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit_large, [0, 1] * 4)), [fit_large(0), fit_large(1)] * 4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit():
    expected = fit_large(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_large, [0]).get(60), expected)


@pytest.fixture
def press_ctrl_c():
    """Return a function that does so shortly, even in a background job, which ignores it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield threading.Timer(0.2, _thread.interrupt_main).start
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_stops_an_endless_fit_and_leaves_it_unfitted(press_ctrl_c):
    model = fr.GradientDescentRegressor(1e-3, max_iter=10**12, tol=0)
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*make(300, 100))
    assert not hasattr(model, "coef_")


def test_ctrl_c_does_not_wait_for_a_long_factorisation(press_ctrl_c):
    endless = threading.Event()
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        interruptible(lambda: endless.wait(60), 1e12)
    endless.set()


@compiled
def test_ctrl_c_stops_kernels_in_every_thread(press_ctrl_c):
    endless = np.broadcast_to(np.arange(500.0), (10**10, 500))
    table = kernels.Table(10**10, 500, ((0, endless),), None, endless[:, 0])
    press_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        run(lambda _: kernels.Accumulator(table, 0, 10**10, False).add(), [0, 1], 2)
    meeting = threading.Barrier(os.cpu_count() + 1, timeout=60)  # needs every worker to be free
    assert (
        len(run(lambda _: meeting.wait(), range(meeting.parties), meeting.parties))
        == meeting.parties
    )


@compiled
def test_the_default_thread_count_respects_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None), thread_count(3)) == (1, 3)


def test_a_fit_imports_nothing_heavy():
    result = python(
        "import sys, fastreg; fastreg.Ridge().fit([[1], [2]], [1, 2]).predict([[3]]);"
        "print({'sklearn', 'scipy', 'pandas', 'narwhals', 'tqdm', 'matplotlib'} & set(sys.modules))"
    )
    assert result.stdout.strip() == "set()"


def test_the_environment_picks_the_backend():
    code = "import fastreg; print(fastreg.backend())"
    assert python(code, FASTREG_BACKEND="numpy").stdout.strip() == "numpy"
    assert "FASTREG_BACKEND is 'gpu'" in python(code, FASTREG_BACKEND="gpu").stderr


def test_errors_and_warnings_work_without_scikit_learn():
    result = python(
        "import sys; sys.modules['sklearn'] = None; import fastreg as fr\n"
        "fr.GradientDescentRegressor(1e-9).fit([[1], [2]], [1, 2]); fr.Ridge().predict([[1]])"
    )
    assert "ConvergenceWarning: Gradient descent stopped short" in result.stderr
    assert "fastreg._base.exceptions.NotFittedError" in result.stderr
