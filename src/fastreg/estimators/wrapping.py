"""Estimators that wrap another, and which estimators need the groups of their rows."""

from typing import Any

from fastreg._base.parameters import parameters
from fastreg.estimators.base import Estimator


@parameters
class Wrapper(Estimator):
    """An estimator that fits copies of another, which by default is least squares."""

    estimator: Any = None

    def _allows_nan(self) -> bool:
        return isinstance(self.estimator, Estimator) and self.estimator._allows_nan()


def splits_by_group(model: Any) -> bool:
    """Whether one of fastreg's estimators, or one inside it, has a splitter that uses groups."""
    if isinstance(model, Wrapper) and splits_by_group(model.estimator):
        return True
    cv: Any = getattr(model, "cv", None) if isinstance(model, Estimator) else None
    if type(cv).__module__.startswith("sklearn."):  # whose other splitters warn if given groups
        return bool(cv.get_metadata_routing().split.requests.get("groups"))
    return getattr(cv, "_uses_groups", hasattr(cv, "split"))
