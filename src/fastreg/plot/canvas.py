"""Axes, labels that stay text, and points that stay legible by the million."""

from typing import Any

import numpy as np

from fastreg._base.report import format_cell
from fastreg._base.types import Floats, Indices

try:
    from matplotlib import colors, dates, pyplot
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("fastreg.plot needs matplotlib. Install fastreg's plot extra.") from error

__all__ = [
    "GUIDE",
    "Axes",
    "as_text",
    "cells",
    "date_axis",
    "labelled",
    "legend",
    "points",
    "pyplot",
]

GUIDE: dict[str, Any] = {"color": "0.4", "linewidth": 1, "linestyle": "--"}
_CROWDED = 500  # markers; from here they are smaller and fainter
_MOST_MARKERS = 5000  # more are drawn as a density
_CELLS = 160  # of the density, each way


def as_text(label: Any) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return format_cell(str(label)).replace("$", r"\$")


def labelled(ax: Axes | None, x: str, y: str) -> Axes:
    """Return `ax`, or new axes, with these labels."""
    ax = ax or pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(as_text(x))
    ax.set_ylabel(as_text(y))
    return ax


def date_axis(ax: Axes) -> float:
    """Put dates on the horizontal axis, which counts days, and return where 1970 starts on it."""
    ax.xaxis_date()
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    return float(dates.date2num(np.datetime64(0, "D")))  # type: ignore[no-untyped-call]


def legend(ax: Axes, entries: list[tuple[Any, str]], **place: Any) -> Axes:
    """Add a legend of artists and their names."""
    box = ax.legend(
        [artist for artist, _ in entries], ["-"] * len(entries), fontsize="small", **place
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set_text(as_text(name))  # set afterwards, so that a leading underscore shows
    return ax


def points(ax: Axes, x: Floats, y: Floats) -> None:
    """Scatter the finite points, or shade their density so that lone ones still show."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y = x[finite], y[finite]
    if len(x) <= _MOST_MARKERS:
        size, alpha = (16, 0.6) if len(x) < _CROWDED else (6, 0.35)
        ax.scatter(x, y, s=size, alpha=alpha, linewidths=0, color="C0")
        return
    (across, x_edges), (up, y_edges) = cells(x, _CELLS), cells(y, _CELLS)
    counts = np.bincount(up * _CELLS + across, minlength=_CELLS**2).reshape(_CELLS, _CELLS)
    shades = colors.LinearSegmentedColormap.from_list("density", ["#9ecae1", "#08306b"])
    masked = np.ma.masked_equal(counts, 0)
    mesh = ax.pcolormesh(x_edges, y_edges, masked, norm="log", cmap=shades, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()
    ax.autoscale_view()


def cells(values: Floats, count: int) -> tuple[Indices, Floats]:
    """Return which of `count` equal cells each value is in, and their edges."""
    low, width = values.min(), np.ptp(values) or 1.0
    index = np.minimum(((values - low) * (count / width)).astype(np.intp), count - 1)
    return index, np.linspace(low, low + width, count + 1)
