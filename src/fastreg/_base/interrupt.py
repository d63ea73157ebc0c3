"""How long computations learn that they should stop."""

import threading
from concurrent.futures import CancelledError


class _Current(threading.local):
    cancelled: threading.Event | None = None  # set while this thread runs a share of a job


current = _Current()


def checkpoint() -> None:
    """Raise if this thread's job was abandoned.

    Kernels call this regularly. Running any Python code also delivers a pending Ctrl-C.
    """
    if current.cancelled is not None and current.cancelled.is_set():
        raise CancelledError
