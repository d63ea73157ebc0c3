"""The fitted curve, and the four classic views of the residuals."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.docs import documented
from fastreg._base.types import Features, Floats, Target
from fastreg._data.design import Design
from fastreg._data.values import DATE, DURATION, NUMBER, TEXT
from fastreg._predictors.fit import linear_fit_of
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.reading import read_outcome, read_source
from fastreg.estimators.base import Estimator
from fastreg.inference import Diagnosis
from fastreg.plot.canvas import GUIDE, Axes, cells, date_axis, labelled, legend, points, pyplot

_TREND_CELLS, _TREND_ROWS = 30, 10  # the most cells of a running mean, and the least rows in one
_QUANTILES = 2000  # the most that are drawn


class Line(NamedTuple):
    """One column of X, with dates and durations as days, and one target."""

    x: Floats
    y: Floats
    x_name: str
    y_name: str
    is_date: bool

    def draw(self, ax: Axes | None) -> tuple[Axes, float]:
        """Return labelled axes that show the data, and where x = 0 is on them."""
        ax = labelled(ax, self.x_name, self.y_name)
        origin = date_axis(ax) if self.is_date else 0.0
        points(ax, self.x + origin, self.y)
        return ax, origin


def _as_input(model: Any, x: Floats) -> Any:
    """Return values of a model's one column as it takes them: for a formula, by name and type."""
    encoding = model._predictor().terms.encoding if isinstance(model, Estimator) else None
    if not isinstance(encoding, FormulaEncoding):
        return x[:, None]
    column, values = encoding.inputs[0], list[Any](x.tolist())
    if column.kind in (DATE, DURATION):
        epoch = datetime(1970, 1, 1, tzinfo=UTC if column.zoned else None)
        origin = epoch if column.kind == DATE else timedelta()
        values = [origin + timedelta(days) for days in values]
    return [{column.name: value} for value in values]


def read_line(X: Features, y: Target) -> Line:
    """Return the one column of X, and y."""
    source, name, kind = read_source(X, by_columns=False), "x", NUMBER
    if isinstance(source, Design):
        x = source.table().read(0, source.n_rows) if source.n_features == 1 else None
    else:
        column = source.columns[0]
        x = column.array() if len(source.columns) == 1 and column.kind != TEXT else None
        name, kind = column.name if source.named else name, column.kind
    targets, _ = read_outcome(X, y, None, source.n_rows)
    if x is None or targets.size != source.n_rows:
        raise ValueError("This plot needs one numeric column and one target. Try plot.residuals.")
    y_name = str(getattr(y, "name", None) or "y")
    x, targets, name = x.ravel(), targets.ravel(), name + " (days)" * (kind == DURATION)
    return Line(x.astype(np.float64), targets.astype(np.float64), name, y_name, kind == DATE)


@documented
def fit(
    model: Any,
    X: Features,
    y: Target,
    *,
    level: float = 0.95,
    kind: str = "confidence",
    ax: Axes | None = None,
) -> Axes:
    """Draw the data and the fitted line or curve, with its band if the model has intervals.

    Parameters
    ----------
    model : fitted estimator of one column
    X : array-like or data frame of shape (n, 1)
    y : array-like of shape (n,)
    level : float, default=0.95
    kind : {"confidence", "prediction"}, default="confidence"
    {ax}
    """
    line = read_line(X, y)
    (ax, origin), x = line.draw(ax), line.x
    grid = np.linspace(np.nanmin(line.x), np.nanmax(line.x), 400)
    rows = _as_input(model, grid)
    (curve,) = ax.plot(grid + origin, model.predict(rows), "C1")
    entries: list[tuple[Any, str]] = [(curve, "fit")]
    own = linear_fit_of(model)
    if (
        own
        and own.is_least_squares
        and hasattr(model, "predict_interval")
        and len(x) > model.coef_.size + 1
    ):
        lower, upper = map(np.ravel, model.predict_interval(rows, level, kind))
        band = ax.fill_between(grid + origin, lower, upper, color="C1", alpha=0.25, linewidth=0)
        entries.append((band, f"{level * 100:g}% {kind} band"))
    return legend(ax, entries)


def _with_trend(ax: Axes, x: Floats, y: Floats) -> Axes:
    points(ax, x, y)
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if len(x):
        index, _ = cells(x, int(np.clip(len(x) // (2 * _TREND_ROWS), 1, _TREND_CELLS)))
        counts = np.bincount(index)
        full = counts >= max(_TREND_ROWS, len(x) // 2000)
        ax.plot(*(np.bincount(index, values)[full] / counts[full] for values in (x, y)), "C1")
    return ax


@documented
def residuals(report: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """Draw residuals against fitted values. A curve in their running mean shows non-linearity.

    Parameters
    ----------
    {report}
    {ax}
    """
    ax = labelled(ax, "fitted value", "residual")
    ax.axhline(0, **GUIDE)
    return _with_trend(ax, report.fitted, np.where(report.leverage > 0, report.residuals, np.nan))


@documented
def scale_location(report: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """Draw the residuals' size against fitted values. A slope shows unequal variance.

    Parameters
    ----------
    {report}
    {ax}
    """
    ax = labelled(ax, "fitted value", "root of |studentised residual|")
    return _with_trend(ax, report.fitted, np.sqrt(np.abs(report.studentized_residuals)))


@documented
def qq(report: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """Draw the residuals' quantiles against a normal distribution's, which the line follows.

    Parameters
    ----------
    {report}
    {ax}
    """
    from scipy.special import ndtr, ndtri

    ax = labelled(ax, "normal quantile", "studentised residual")
    values = np.sort(report.studentized_residuals[np.isfinite(report.studentized_residuals)])
    n, ranks = len(values), np.arange(len(values))
    if n > _QUANTILES:  # evenly spaced along the axis, which keeps the tails whole
        ranks = np.unique((ndtr(np.linspace(-7, 7, _QUANTILES)) * n).astype(np.intp).clip(0, n - 1))
    points(ax, ndtri((ranks + 0.5) / n), values[ranks])
    ax.axline((0, 0), slope=1, **GUIDE)
    return ax


@documented
def leverage(report: Diagnosis, *, ax: Axes | None = None) -> Axes:
    """Draw residuals against leverage, numbering the three rows that move the fit most.

    Parameters
    ----------
    {report}
    {ax}
    """
    ax = labelled(ax, "leverage", "studentised residual")
    ax.axhline(0, **GUIDE)
    points(ax, report.leverage, report.studentized_residuals)
    ax.locator_params(axis="x", nbins=5)
    for row in np.argsort(-np.nan_to_num(report.cooks_distance))[:3]:
        place = report.leverage[row], report.studentized_residuals[row]
        if np.isfinite(place).all():
            ax.plot(*place, "o", color="C3", fillstyle="none")
            ax.annotate(
                str(row),
                place,
                (-5, 2),
                textcoords="offset points",
                ha="right",
                color="C3",
                fontsize="small",
            )
    return ax


@documented
def diagnostics(report: Diagnosis, *, ax: Any = None) -> Any:
    """Draw `residuals`, `qq`, `scale_location` and `leverage` together.

    Parameters
    ----------
    {report}
    ax : four matplotlib Axes, optional

    Returns
    -------
    array of matplotlib Axes
    """
    axes = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")[1] if ax is None else ax
    for draw, panel in zip((residuals, qq, scale_location, leverage), np.ravel(axes), strict=True):
        draw(report, ax=panel)
    return axes
