"""Limits, files and threads around a fit."""

import os
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg._base import limits
from fastreg._runtime.parallel import thread_count
from tests.oracles import assert_same_fit, make
from tests.processes import compiled, python

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and owners")
root = pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="changes owners")


def test_no_rows_are_lost_when_threads_share_a_model():
    X, y = make(8000, 5)
    model, moments, descent = fr.LinearRegression(), fr.Moments(), fr.GradientDescentRegressor()
    with ThreadPoolExecutor(4) as pool:
        for add in model.partial_fit, moments.update, descent.partial_fit:
            list(pool.map(add, np.split(X, 200), np.split(y, 200)))
    assert (model.summary().n_rows, moments.n_rows, descent.n_iter_) == (8000, 8000, 200)
    assert_same_fit(model, fr.LinearRegression().fit(X, y))


@pytest.mark.parametrize("early", ["import fastreg", "pass"])
def test_a_thread_that_outlives_the_main_one_can_fit(early):
    result = python(
        f"import threading, numpy; {early}\n"
        "def fit():\n"
        "    threading.main_thread().join(); import fastreg\n"
        "    X = numpy.random.default_rng(0).random((500_000, 4))\n"
        "    print(fastreg.LinearRegression(n_jobs=2).fit(X, X[:, 0]).coef_.sum().round(9))\n"
        "threading.Thread(target=fit).start()"
    )
    assert (result.stdout.strip(), result.stderr) == ("1.0", "")


GIB = 2**30
CONTAINERS = {
    "0::/pod/app": {
        "pod/cpu.max": "50000 100000",
        "pod/app/cpu.max": "max 100000",
        "pod/app/memory.max": GIB,
        "pod/app/memory.current": GIB // 2,
        "pod/app/memory.stat": f"anon 7\ninactive_file {GIB // 4}",
    },
    "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x": {
        "cpu/cpu.cfs_quota_us": 100000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": GIB,
        "memory/memory.usage_in_bytes": GIB // 2,
        "memory/memory.stat": f"total_active_file 0\ntotal_inactive_file {GIB // 4}",
    },
}


@pytest.fixture(params=CONTAINERS, ids=["version 2", "version 1"])
def container(request, tmp_path, monkeypatch):
    for name, content in {"membership": request.param, **CONTAINERS[request.param]}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    for name in "_control_groups", "_cpu_quota":  # without their caches
        monkeypatch.setattr(limits, name, getattr(limits, name).__wrapped__)


def test_a_containers_limits_hold(container):
    assert (thread_count(None), thread_count(-1), limits.available_memory()) == (
        1,
        1,
        3 * GIB // 4,
    )
    with pytest.raises(ValueError, match="memory"):
        fr.Moments().update(np.ones((2, 6000)), [1, 2])


@linux
@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="it maps terabytes")
@pytest.mark.parametrize(
    "call",
    [
        "fr.LinearRegression().fit(numpy.broadcast_to(x[:9000], (9001, 9000)), x[:9001])",
        "fr.Ridge().fit(numpy.broadcast_to(x[:9000], (8000, 9000)), x[:8000])",
        "fr.PolynomialRegression(6).fit(x.reshape(-1, 10), x[::10])",
    ],
)
def test_the_refusal_comes_before_ulimit_is_reached(call):
    result = python(
        "import resource, psutil, numpy, fastreg as fr\n"
        "x, used = numpy.sin(numpy.arange(100_000.0)), psutil.Process().memory_info().vms\n"
        f"resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, -1)); {call}"
    )
    assert "ValueError" in result.stderr
    assert "more than is available" in result.stderr


@compiled
def test_threadpoolctl_limits_the_threads():
    before = thread_count(None)
    with threadpoolctl.threadpool_limits(1):
        assert (thread_count(None), thread_count(2)) == (1, 2)
    assert thread_count(None) == before


def test_arithmetic_is_ieee_whatever_the_build_flags():
    """`.ci/run` builds with fast math, so there the certified and hard inputs test this too."""
    assert np.float64(5e-324) * 2 == 1e-323 > 0
    x = np.arange(40.0)[:, None] ** np.arange(1, 9)
    assert_allclose(fr.LinearRegression().fit(x, x.sum(axis=1)).coef_, 1, 1e-9)
    with pytest.raises(ValueError, match="NaN"):
        fr.Ridge().fit([[1], [np.nan]], [1, 2])


MODEL = fr.Ridge().fit(*make(9, 2))


@linux
def test_saving_to_a_pipe_writes_to_it(tmp_path):
    os.mkfifo(tmp_path / "m")
    writer = threading.Thread(target=MODEL.save, args=[tmp_path / "m"])
    writer.start()
    assert_same_fit(fr.load(tmp_path / "m"), MODEL)
    writer.join()
    assert stat.S_ISFIFO((tmp_path / "m").stat().st_mode)


@linux
def test_saving_keeps_the_mode_and_every_link(tmp_path):
    (tmp_path / "m").write_text("old" * 9999)
    (tmp_path / "m").chmod(0o664)
    (tmp_path / "soft").symlink_to("m")
    MODEL.save(tmp_path / "soft")
    assert ((tmp_path / "soft").is_symlink(), (tmp_path / "m").stat().st_mode & 0o777) == (
        True,
        0o664,
    )
    (tmp_path / "hard").hardlink_to(tmp_path / "m")
    fr.Lasso().fit(*make(9, 1)).save(tmp_path / "m")
    assert isinstance(fr.load(tmp_path / "hard"), fr.Lasso)


@root
@pytest.mark.parametrize(("user", "mode"), [(0, 0o644), (65534, 0o666), (65534, 0o444)])
def test_saving_keeps_the_owner_and_respects_a_read_only_file(user, mode, tmp_path, monkeypatch):
    (tmp_path / "m").write_text("old")
    (tmp_path / "m").chmod(mode)
    os.chown(tmp_path / "m", 1234, 1234)
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    result = python(
        "import os, fastreg; model = fastreg.Ridge().fit([[1], [2]], [1, 2])\n"
        f"os.seteuid({user}); model.save('m')"
    )
    assert (
        ("PermissionError" in result.stderr)
        == (mode == 0o444)
        == ((tmp_path / "m").read_text() == "old")
    )
    assert [(path.name, path.stat().st_uid) for path in tmp_path.iterdir()] == [("m", 1234)]


def test_saving_works_where_modes_cannot_be_changed(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(95, "Operation not supported")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "chmod", refuse)
    MODEL.save(tmp_path / "m")
    assert_same_fit(fr.load(tmp_path / "m"), MODEL)
