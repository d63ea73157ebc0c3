"""The thread pool.

Work is cut by size, never by thread count, and results come back in order, so no answer
depends on `n_jobs`. Tasks call no BLAS, which is not reliably safe from several threads.
"""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import suppress
from functools import cache
from weakref import WeakKeyDictionary

from fastreg._base.interrupt import checkpoint, current
from fastreg._base.limits import thread_limit, usable_cores
from fastreg._runtime.backend import backend

# Values read by one task: several times the 80 us that waking a thread costs.
TASK_VALUES = 2**18
_MOST_TASKS = 64  # until tasks grow long; each one takes the GIL twice


_LONG_CALL = 5e8  # multiply-adds, which can take LAPACK a few tenths of a second

_locks: WeakKeyDictionary[object, threading.RLock] = WeakKeyDictionary()


@cache
def _pool() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="fastreg")


if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_locks.clear)


def lock_of(owner: object) -> threading.RLock:
    """Return an object's lock. It is kept outside, so that the object can be copied and pickled."""
    return _locks.setdefault(owner, threading.RLock())


def thread_count(n_jobs: int | None) -> int:
    """Return how many threads to use: one inside a task, else as `n_jobs` asks."""
    if current.cancelled is not None or backend() == "numpy":  # the reference calls BLAS
        return 1
    if n_jobs is None:
        return thread_limit()
    return n_jobs if n_jobs > 0 else max(usable_cores() + 1 + n_jobs, 1)


def spans(n: int, size: float) -> list[tuple[int, int]]:
    """Cut `range(n)` into one span, or an even number of equal spans of at least `size`."""
    count = int(n // max(size, 1)) // 2 * 2 or 1
    return [(n * k // count, n * (k + 1) // count) for k in range(count)]


def row_spans(n_rows: int, row_values: float, least: float = 8) -> list[tuple[int, int]]:
    """Cut rows for a pass whose time goes into reading `row_values` values from each."""
    if (values := n_rows * row_values) < 2 * TASK_VALUES:
        return [(0, n_rows)]
    task = min(max(TASK_VALUES, values / _MOST_TASKS), 32 * TASK_VALUES)
    return spans(n_rows, max(task / row_values, least))


def run[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None
) -> list[Result]:
    """Return `function` of each item, sharing the items between this thread and the pool."""
    n_threads = min(thread_count(n_jobs), len(items)) if len(items) > 1 else 1
    if n_threads == 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    tickets, cancelled = itertools.count(), threading.Event()

    def work() -> None:
        current.cancelled, k = cancelled, 0
        try:
            while (k := next(tickets)) < len(items) and not cancelled.is_set():
                results[k] = function(items[k])
        except CancelledError:
            pass
        except BaseException as error:
            failures[k] = error
            cancelled.set()
        finally:
            current.cancelled = None

    helpers = []
    with suppress(RuntimeError):  # no thread can start once the main one has ended
        for _ in range(n_threads - 1):
            helpers.append(_pool().submit(work))
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        cancelled.set()
    if failures:
        raise failures[min(failures)]
    return [results[k] for k in range(len(items))]


def once[Item, Result](function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Cache a function that several tasks may ask for. The first call may use every thread."""
    results: dict[Item, Result] = {}
    lock = threading.RLock()

    def cached(item: Item) -> Result:
        with lock:
            if item not in results:
                outer, current.cancelled = current.cancelled, None
                try:
                    results[item] = function(item)
                finally:
                    current.cancelled = outer
            return results[item]

    return cached


def interruptible[Result](function: Callable[[], Result], work: float) -> Result:
    """Return the result of a LAPACK call, waiting for a long one so that Ctrl-C gets through."""
    if work < _LONG_CALL:
        return function()
    future: Future[Result] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=call, daemon=True).start()
    except RuntimeError:  # no thread can start once the main one has ended
        return function()
    while not wait([future], timeout=0.1).done:
        checkpoint()
    return future.result()
