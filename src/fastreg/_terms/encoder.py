"""The options for missing values and for rare or unseen levels."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY
from typing import Any

from fastreg._base.checks import check_choice, check_integer
from fastreg._base.parameters import Parameters, parameters

ROUTE = "route"  # what trees make of `missing="error"`: NaN stays, and missing text is a level

_tolerating, _marking = (ContextVar(name, default=False) for name in ("tolerating", "marking"))
is_tolerating, is_marking = _tolerating.get, _marking.get


def tolerating_unseen() -> AbstractContextManager[Any]:
    """Make every model accept unseen levels, as one fitted to only some of the rows must."""
    return _tolerating.set(True)


@contextmanager
def marking_unseen() -> Iterator[None]:
    """Accept unseen levels, for a caller that only asks in which rows they are.

    An interaction's averages are then not written out, which would turn all codes into a matrix.
    """
    with tolerating_unseen(), _marking.set(True):
        yield


@parameters
class Encoder(Parameters):
    """What to do with missing values, rare levels and levels that training never saw.

    Parameters
    ----------
    missing : {"error", "impute", "drop"}, default="error"
        ``"impute"`` fills numbers with their training mean, and adds an indicator feature for
        each column that had missing values in training. ``"drop"`` leaves out the rows that miss
        a column, y or their weight, and predicts NaN for a row that misses a column.
    min_count : int, default=1
        Levels of a text column that have fewer training rows share one feature.
    unseen : {"error", "ignore"}, default="error"
        ``"ignore"`` treats a new level as a rare one if any were pooled, and otherwise
        gives it the mean effect of the levels over the training rows. So does ``missing="impute"``
        for a missing level, where training had none.
    """

    _: KW_ONLY
    missing: str = "error"
    min_count: int = 1
    unseen: str = "error"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and vars(self) == vars(other)


def check_encoder(encoder: Any) -> Encoder:
    """Return a valid encoder, the default one for None."""
    if encoder is None:
        return Encoder()
    if not isinstance(encoder, Encoder):
        raise TypeError(f"encoder must be a fastreg.Encoder or None, not {encoder!r}.")
    return Encoder(
        missing=check_choice("missing", encoder.missing, ("error", "impute", "drop")),
        min_count=check_integer("min_count", encoder.min_count),
        unseen=check_choice("unseen", encoder.unseen, ("error", "ignore")),
    )
