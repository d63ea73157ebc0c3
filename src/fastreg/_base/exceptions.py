"""Errors and warnings, which are scikit-learn's own where it is installed."""

import importlib
import os
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it reached the optimum."""


class DataConversionWarning(UserWarning):
    """An argument had another shape than scikit-learn expects."""


@cache
def shared(name: str) -> Any:
    """Return the class of that name, importing scikit-learn only now."""
    module = "sklearn.exceptions" if find_spec("sklearn") else __name__
    return getattr(importlib.import_module(module), name)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the first caller outside this package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE,))


def warn_unconverged(message: str) -> None:
    """Warn with `ConvergenceWarning`."""
    warn(message, shared("ConvergenceWarning"))
