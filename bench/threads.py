"""Print the share of a fit that cannot use threads, and the number of tasks in its longest pass.

Run it as `OMP_NUM_THREADS=1 python -m bench.threads`, so that the tasks are timed in turn.
"""

import sys
from time import perf_counter
from unittest.mock import patch

import numpy as np

import fastreg as fr
from fastreg._runtime.parallel import run
from fastreg.model_selection import cross_validate


def profile(call):
    """Return the seconds, the serial share and the tasks of the quickest of five calls."""
    passes, is_inside = [], False

    def timed(function, items, n_jobs):
        nonlocal is_inside
        if is_inside or n_jobs == 1 or len(items) < 2:
            return run(function, items, n_jobs)
        is_inside, start = True, perf_counter()
        results = run(function, items, n_jobs)
        is_inside = False
        passes.append((perf_counter() - start, len(items)))
        return results

    patches = [
        patch.object(m, "run", timed)
        for m in list(sys.modules.values())
        if vars(m).get("run") is run and m.__name__ != __name__
    ]
    trials = []
    for one in patches:
        one.start()
    for _ in range(5):
        passes.clear()
        start = perf_counter()
        call()
        total = perf_counter() - start
        trials.append((total, 1 - sum(time for time, _ in passes) / total, max(passes)[1]))
    patch.stopall()
    return min(trials)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for n, p in (10_000_000, 20), (2_000_000, 100):
        X = rng.random((n, p))
        y = X[:, :5].sum(axis=1) + rng.normal(size=n)
        for name, call in {
            "LinearRegression": lambda X=X, y=y: fr.LinearRegression().fit(X, y),
            "LassoCV": lambda X=X, y=y: fr.LassoCV().fit(X, y),
            "cross_validate": lambda X=X, y=y: cross_validate(fr.Ridge(), X, y),
        }.items():
            seconds, share, n_tasks = profile(call)
            print(f"{name}, {n:,} x {p}: {seconds:.2f} s, {share:.1%} serial, {n_tasks} tasks")
