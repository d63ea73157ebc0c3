"""Picks the kernels, once."""

import importlib
import os
import warnings
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["available_backends", "backend", "kernels", "load_backend"]


def available_backends() -> list[str]:
    """Return the backends that this installation and processor can run, fastest first."""
    if not (find_spec("fastreg._kernels") and find_spec("fastreg._kernels.cpu")):
        return ["numpy"]
    from fastreg._kernels.cpu import instruction_sets

    return [*instruction_sets(), "numpy"]


def load_backend(name: str) -> ModuleType:
    """Return the module that holds a backend's kernels."""
    module = "fastreg._reference" if name == "numpy" else f"fastreg._kernels.{name}"
    return importlib.import_module(module)


def _choose() -> str:
    available = available_backends()
    name = os.environ.get("FASTREG_BACKEND")
    if name and name not in available:
        raise ImportError(f"FASTREG_BACKEND is {name!r}, but only {available} can run here.")
    if not name and available == ["numpy"]:
        warnings.warn(
            "fastreg was installed without its compiled kernels and runs on NumPy, which is much "
            "slower. Install a C compiler and reinstall, or set FASTREG_BACKEND=numpy "
            "to accept it.",
            RuntimeWarning,
            stacklevel=2,
        )
    return name or available[0]


_NAME = _choose()

if TYPE_CHECKING:
    from fastreg._kernels import kernels
else:
    kernels = load_backend(_NAME)


def backend() -> str:
    """Return the name of the kernels in use.

    The fastest that the processor runs is chosen at import, unless the environment variable
    ``FASTREG_BACKEND`` names another.

    Returns
    -------
    {"avx512", "avx2", "baseline", "numpy"}
    """
    return _NAME
