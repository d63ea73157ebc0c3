"""Coefficients as they move."""

from typing import Any

import numpy as np

from fastreg._base.checks import check_number, suggestion
from fastreg._base.docs import documented
from fastreg._base.types import Indices
from fastreg.estimators.rolling import RollingFit
from fastreg.plot.canvas import GUIDE, Axes, labelled, legend

_MOST_LINES = 12  # more are too many to tell apart


def _series(result: RollingFit, group: Any) -> list[tuple[Any, Indices]]:
    """Return the label and the rows of each group to draw."""
    if (groups := result.groups) is None:
        if group is not None:
            raise ValueError("These fits have no groups, so leave group out.")
        return [(None, np.arange(len(result.coef)))]
    chosen = groups if group is None else group if isinstance(group, list) else [group]
    if unknown := [one for one in chosen if group is not None and one not in groups]:
        raise ValueError(f"There is no group {unknown[0]!r}. Choose from {groups[:20]}.")
    if len(chosen) > _MOST_LINES:
        raise ValueError(f"{len(chosen)} groups are too many to draw. Choose some with group=.")
    return [(one, np.flatnonzero(result.group_codes == groups.index(one))) for one in chosen]


@documented
def rolling(
    result: RollingFit,
    terms: str | list[str] | None = None,
    *,
    group: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw rolling coefficients against time, with bands if they have standard errors.

    Parameters
    ----------
    result : RollingFit
        From `fastreg.rolling`.
    terms : str or list of str, optional
        By default all but ``"intercept"``.
    group : label or list of labels, optional
        By default every group, if there are at most twelve.
    level : float, default=0.95
        Of the pointwise bands, by the normal approximation.
    {ax}
    """
    from statistics import NormalDist

    z = NormalDist().inv_cdf((1 + check_number("level", level, 0, 1, strict=True)) / 2)
    errors = [None] * len(result.terms) if result.stderr is None else result.stderr.T
    known: dict[str, Any] = {"intercept": (result.intercept, result.intercept_stderr)}
    known |= zip(result.terms, zip(result.coef.T, errors, strict=True), strict=True)
    names = result.terms if terms is None else [terms] if isinstance(terms, str) else terms
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"There is no term {unknown[0]!r}.{suggestion(unknown[0], known)}")
    series, entries = _series(result, group), []
    ax = labelled(ax, "row" if result.time is None else "time", "coefficient")
    for label, rows in series:
        x = rows if result.time is None else result.time[rows]
        for name in names:
            coef, stderr = known[name]
            (line,) = ax.plot(x, coef[rows], linewidth=1)
            entries.append((line, name if label is None else f"{name}, {label}"))
            if stderr is not None:
                band = coef[rows] - z * stderr[rows], coef[rows] + z * stderr[rows]
                ax.fill_between(x, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(0, **GUIDE)
    return legend(ax, entries, loc="upper right")
