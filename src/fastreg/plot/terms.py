"""What each column does to the prediction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg._base.checks import check_number, suggestion
from fastreg._base.docs import documented
from fastreg._base.types import Array, Features, Floats, Target
from fastreg._data.columns import Column
from fastreg._data.frames import Frame
from fastreg._data.levels import LevelIndex, sorting
from fastreg._data.values import DATE, TEXT, as_level
from fastreg._predictors.fit import LinearFit, linear_fit_of
from fastreg._predictors.predictor import GIVEN
from fastreg._terms.conforming import conform
from fastreg._terms.encoding import Encoding
from fastreg._terms.formula.encoding import FormulaEncoding
from fastreg._terms.formula.syntax import CALENDAR, known_term
from fastreg._terms.reading import as_rates, read_named
from fastreg.inference.effect_whitening import whitening_of
from fastreg.inference.passes import read_rows
from fastreg.inference.summary import interval_margins
from fastreg.inference.target_fit import least_squares_products
from fastreg.plot.canvas import Axes, as_text, date_axis, labelled, points, pyplot

_GRID, _MOST_LEVELS, _MOST_PANELS, _ACROSS = 200, 30, 16, 3


@documented
def effects(
    model: Any,
    X: Features,
    y: Target | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Draw each column's effect through all its terms, with its band and partial residuals.

    The other columns stand at their median or their commonest level. A partial residual is the
    curve plus the row's residual, so points that stray from the curve show a misfit. Under a log
    link it is the curve times y over its prediction. Only least squares has a band, which is
    classical.

    Parameters
    ----------
    model : fitted linear model
    {X}
    y : array-like of shape (n,)
        Not needed if the model's formula has a left side.
    columns : str or list of str, optional
        Or terms of a formula, for their columns. By default, the first 16 that are not absorbed.
    level : float, default=0.95
    ax : matplotlib Axes, or one for each column, optional

    Returns
    -------
    ndarray of matplotlib Axes
    """
    fit, level = linear_fit_of(model), check_number("level", level, 0, 1, strict=True)
    if fit is None or math.prod(fit.predictor.targets.shape) > 1:
        raise TypeError(
            "effects takes one of fastreg's linear models, fitted to one target or quantile."
        )
    view = _View(fit, X, y, level)
    names = view.chosen([columns] if isinstance(columns, str) else columns)
    if not names:
        raise ValueError("There is no column to draw. Name some in columns.")
    if ax is None:
        across, down = min(len(names), _ACROSS), math.ceil(len(names) / _ACROSS)
        ax = pyplot.subplots(
            down,
            across,
            figsize=(3.6 * across, 3 * down),
            layout="constrained",
            sharey=True,
            squeeze=False,
        )[1]
        for spare in ax.flat[len(names) :]:
            spare.remove()
    if len(axes := np.ravel(ax)[: len(names)]) < len(names):
        raise ValueError(f"ax must hold one Axes for each of the {len(names)} columns {names}.")
    for one, name in zip(axes, names, strict=True):
        view.draw(one, name)
    return axes


class _View:
    """A model's rows, and its predictions as one column varies."""

    def __init__(self, fit: LinearFit, X: Features, y: Target | None, level: float) -> None:
        self.fit, self.level, self.terms = fit, level, fit.predictor.terms
        self.encoding = self.terms.encoding or Encoding.of_numbers(self.terms.columns, False)
        if fit.predictor.exposure == GIVEN:
            raise ValueError(
                'effects needs the exposure as a column: PoissonRegressor(exposure="name").'
            )
        design = as_rates(read_rows(fit.predictor, X, y, None, None), X, fit.predictor.exposure)
        rows = np.flatnonzero(design.row_weights())
        self.y = design.targets()[rows, 0]
        self.fitted = fit.predictor.on_design(design).ravel()[rows]
        self.frame = read_named(X, self.encoding.kinds, None).take(rows)
        self.frame = self.frame._replace(
            columns=list(map(conform, self.frame.columns, self.encoding.inputs, strict=True))
        )
        self.factors = {
            column.name for column in self.frame.columns if column.kind == TEXT or column.is_logical
        }
        self.stepped = set[str]()  # columns whose terms have no value between their rows
        if isinstance(self.encoding, FormulaEncoding):
            stepped = [
                one for one in self.encoding.variables.values() if one.function in ("C", *CALENDAR)
            ]
            self.stepped = {name for one in stepped for name in one.argument.columns()}
        self.whitening = None
        if fit.is_least_squares and fit.retained is not None and not fit.retained.is_wide:
            self.whitening = whitening_of(least_squares_products(fit), fit.centre, fit.redundant)

    def chosen(self, names: Sequence[str] | None) -> list[str]:
        inputs, codes = list(self.encoding.kinds), self.encoding.codes
        used = {
            code.name: [inputs[j] for j in own]
            for code, own in zip(codes, self.encoding.sources, strict=True)
        }
        if names is None:
            shown = (name for code in codes if not code.is_absorbed for name in used[code.name])
            return list(dict.fromkeys(shown))[:_MOST_PANELS]
        used |= {name: [name] for name in inputs}
        for name in names:
            if known_term(name, used) not in used:
                raise ValueError(
                    f"The model has no column or term {name!r}.{suggestion(name, used)}"
                )
        return list(
            dict.fromkeys(column for name in names for column in used[known_term(name, used)])
        )

    def _typical(self, column: Column) -> Any:
        held = column.array()[~column.missing()]
        if not len(held):
            return column.array()[0]
        if column.kind == TEXT:
            return np.bincount(held).argmax()
        return np.partition(held, len(held) // 2)[len(held) // 2]

    def _predict(self, name: str, values: Array, *, with_band: bool) -> Floats:
        """Return the predictions at some sorted values of a column, and their band's half-width.

        Where the model has none, as for the log of a negative or an unseen cell, they are NaN.
        """
        out, pending = np.full((2, len(values)), np.nan), [(0, len(values))]
        for start, stop in pending:
            try:
                out[:, start:stop] = self._predict_all(name, values[start:stop], with_band)
            except ValueError:
                if stop - start > max(len(values) / _GRID, 1):
                    pending += [(start, middle := (start + stop) // 2), (middle, stop)]
        return out

    def _predict_all(self, name: str, values: Array, with_band: bool) -> tuple[Floats, Floats]:
        columns = [
            one._replace(
                values=values if one.name == name else np.full(len(values), self._typical(one))
            )
            for one in self.frame.columns
        ]
        design = self.encoding.encode(Frame(columns, len(values)), None, self.encoding.tolerant)
        predictions, whitening = self.fit.predictor.on_design(design).ravel(), self.whitening
        if not with_band or whitening is None or whitening.degrees_of_freedom < 1:
            return predictions, predictions * np.nan
        margins = interval_margins(whitening, self.terms.expand(design), self.level, 0.0).ravel()
        return predictions, np.where(np.isfinite(margins), margins, np.nan)

    def draw(self, ax: Axes, name: str) -> None:
        column = next(one for one in self.frame.columns if one.name == name)
        held, response = ~column.missing(), self.terms.response
        x = np.ascontiguousarray(column.array()[held])
        labelled(ax, name, response.text() if response else "y")
        if not len(x):
            return
        grid, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
        partial = self._predict(name, grid, with_band=False)[0, inverse]
        if self.fit.predictor.link == "log":
            partial *= (self.y / self.fitted)[held]
        else:
            partial += (self.y - self.fitted)[held]
        if name in self.factors or (len(grid) <= 2 and column.kind != DATE):
            commonest = np.sort(grid[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
            self._draw_levels(ax, column, commonest, x, partial)
        else:
            self._draw_curve(ax, column, grid, x, partial)

    def _draw_levels(
        self, ax: Axes, column: Column, grid: Array, x: Array, partial: Floats
    ) -> None:
        labels = column.levels[grid] if column.kind == TEXT else grid
        if column.kind == TEXT and not column.is_ordered:
            grid, labels = grid[order := sorting(labels)], labels[order]
        index = LevelIndex(grid.astype(np.float64).astype(object))
        places, ticks = index.find(x.astype(np.float64).astype(object)), np.arange(len(grid))
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
        points(ax, (places + jitter)[places >= 0], partial[places >= 0])
        curve, margins = self._predict(column.name, grid, with_band=True)
        ax.errorbar(ticks, curve, np.nan_to_num(margins), fmt="o", color="C1", capsize=4)
        crowded = sum(len(str(label)) + 2 for label in labels) > 36
        texts = [as_text(as_level(one)) for one in labels]
        ax.set_xticks(ticks, texts, rotation=35 * crowded, ha="right" if crowded else "center")

    def _draw_curve(self, ax: Axes, column: Column, grid: Array, x: Array, partial: Floats) -> None:
        if column.name in self.stepped:
            grid = grid[np.unique(np.linspace(0, len(grid) - 1, 5 * _GRID).astype(np.intp))]
        else:
            grid = np.linspace(grid[0], grid[-1], _GRID)
        origin = date_axis(ax) if column.kind == DATE else 0.0
        points(ax, x + origin, partial)
        curve, margins = self._predict(column.name, grid, with_band=True)
        ax.plot(grid + origin, curve, "C1")
        if not np.isnan(margins).all():
            ax.fill_between(
                grid + origin, curve - margins, curve + margins, color="C1", alpha=0.3, linewidth=0
            )
