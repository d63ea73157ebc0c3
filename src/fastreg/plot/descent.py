"""Gradient descent as it happens."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastreg._base.docs import documented
from fastreg._base.types import Features, Floats, Target
from fastreg._predictors.fit import linear_fit_of
from fastreg.estimators.moments import Moments
from fastreg.plot.canvas import Axes, labelled, legend, pyplot
from fastreg.plot.fits import read_line


@documented
def cost(models: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the cost at each iteration, for one or several learning rates.

    Parameters
    ----------
    models : fitted GradientDescentRegressor, or a list or dict of them
    {ax}
    """
    if isinstance(models, Mapping):
        named = list(models.items())
    else:
        models = [models] if hasattr(models, "fit") else models
        named = [(f"learning rate {model.learning_rate}", model) for model in models]
    ax, entries = labelled(ax, "iteration", "cost"), []
    for name, model in named:
        linear_fit_of(model)
        if np.size(model.intercept_) > 1:
            raise ValueError("This plot needs a model of one target.")
        costs = model.cost_history_
        marker = "." if len(costs) < 30 else ""
        (line,) = ax.plot(np.arange(1, len(costs) + 1), costs, marker=marker)
        entries.append((line, name))
    if all(model.cost_history_.min() > 0 for _, model in named):
        ax.set_yscale("log")
    return legend(ax, entries)


def _steps(model: Any) -> tuple[Floats, Floats]:
    """Return the slope and the intercept at the start and after each step."""
    if np.shape(getattr(model, "coef_history_", ()))[1:] != (1,):
        raise ValueError("This plot needs a descent on one column, fitted with store_history=True.")
    fit = linear_fit_of(model)
    slope, intercept = (0, 0) if fit is None or fit.start is None else fit.start
    return np.append(slope, model.coef_history_), np.append(intercept, model.intercept_history_)


@documented
def descent_path(model: Any, X: Features, y: Target, *, ax: Axes | None = None) -> Axes:
    """Draw the steps of a descent on the contours of the unpenalised cost.

    Parameters
    ----------
    model : GradientDescentRegressor
        Fitted to one column with ``store_history=True``.
    X : array-like or data frame of shape (n, 1)
    y : array-like of shape (n,)
    {ax}
    """
    slopes, intercepts = _steps(model)
    x, targets, *_ = read_line(X, y)
    moments = Moments().update(x[:, None], targets)
    (x_mean, y_mean), ((xx, xy), (_, yy)) = moments.means, moments.covariance
    slope = xy / xx if xx else 0.0
    best = slope, y_mean - slope * x_mean
    grids = []
    for values in np.append(slopes, best[0]), np.append(intercepts, best[1]):
        margin = 0.3 * np.ptp(values) or 1.0
        grids.append(np.linspace(values.min() - margin, values.max() + margin, 300))
    w, b = np.meshgrid(*grids)
    excess = (xx * (w - slope) ** 2 + (b + w * x_mean - y_mean) ** 2) / 2
    ax, least = labelled(ax, "slope", "intercept"), (yy - slope * xy) / 2
    levels = least + excess.max() * np.geomspace(3e-4, 0.8, 11)
    ax.contour(w, b, least + excess, levels, colors="0.7", linewidths=0.8)
    (path,) = ax.plot(slopes, intercepts, ".-", color="C1", linewidth=1, markersize=4)
    (goal,) = ax.plot(*best, "*", color="C0", markersize=12)
    return legend(ax, [(path, "steps"), (goal, "least squares")])


@documented
def descent_steps(
    model: Any, X: Features, y: Target, *, n_lines: int = 8, ax: Axes | None = None
) -> Axes:
    """Draw the line as it moves, step by step, towards the data.

    Parameters
    ----------
    model : GradientDescentRegressor
        Fitted to one column with ``store_history=True``.
    X : array-like or data frame of shape (n, 1)
    y : array-like of shape (n,)
    n_lines : int, default=8
        The most steps to show; early ones, which move furthest, are favoured.
    {ax}
    """
    slopes, intercepts = _steps(model)
    data = read_line(X, y)
    (ax, origin), ends, entries = data.draw(ax), np.array([data.x.min(), data.x.max()]), []
    shown = np.unique(np.geomspace(1, len(slopes), n_lines).round().astype(int)) - 1
    colors = pyplot.get_cmap("Oranges")(np.linspace(0.3, 1, len(shown)))
    for step, color in zip(shown, colors, strict=True):
        (line,) = ax.plot(ends + origin, intercepts[step] + slopes[step] * ends, color=color)
        entries.append((line, f"step {step}"))
    return legend(ax, entries)
