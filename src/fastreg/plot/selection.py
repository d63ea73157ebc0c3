"""Curves for choosing a model."""

from typing import Any

import numpy as np

from fastreg._base.docs import documented
from fastreg._base.types import Array, Floats
from fastreg._predictors.fit import linear_fit_of
from fastreg.model_selection import BiasVariance, Curve
from fastreg.model_selection.validation import mean_and_stderr
from fastreg.plot.canvas import GUIDE, Axes, labelled, legend

_MOST_NAMED = 10  # paths; the others are grey
_LOG_VALUES, _LOG_ERRORS = 50, 20  # a wider ratio of largest to least gets a logarithmic axis


def _spread_out(ax: Axes, values: Array) -> Array:
    """Set the horizontal axis to suit a parameter's values, and return where they go."""
    if values.dtype == object:
        ax.set_xticks(range(len(values)), list(map(str, values)), parse_math=False)
        return np.arange(len(values))
    if values.min() > 0 and values.max() > _LOG_VALUES * values.min():
        ax.set_xscale("log")
    elif values.dtype.kind in "iu":
        ax.locator_params(axis="x", integer=True)
    return values


def _scale_errors(ax: Axes, errors: Floats) -> None:
    if errors.min() > 0 and errors.max() > _LOG_ERRORS * errors.min():
        ax.set_yscale("log")


def _chosen_ratio(model: Any) -> tuple[Floats, Floats]:
    """Return the alphas and errors of a CV model, at its chosen l1_ratio."""
    if np.ndim(model.alpha_) or np.ndim(model.coef_) > 1:
        raise ValueError("This plot needs a model of one target.")
    alphas, errors = model.alphas_, model.mse_path_
    if errors.ndim == 3:
        row = list(model.l1_ratio).index(model.l1_ratio_)
        return alphas[row] if alphas.ndim == 2 else alphas, errors[row]
    return alphas, errors


@documented
def coefficient_path(path: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each coefficient against the strength of the penalty, naming the largest.

    For a model of a frame, each is multiplied by its feature's standard deviation.

    Parameters
    ----------
    path : fitted LassoCV, ElasticNetCV or RidgeCV, or the result of `lasso_path` or `enet_path`
    {ax}
    """
    from matplotlib.collections import LineCollection

    ax, entries = labelled(ax, "alpha", "coefficient"), []
    if isinstance(path, tuple):
        alphas, coefs, names = path[0], path[1].reshape(-1, len(path[0])), None
    else:
        if (fit := linear_fit_of(path)) is None:
            raise TypeError("path must be a fitted CV estimator, or what a path function returns.")
        alphas, coefs, names = _chosen_ratio(path)[0], path.coef_path_, fit.predictor.terms.labels()
        if hasattr(path, "feature_names_in_") and (deviations := fit.deviations) is not None:
            ax = labelled(ax, "alpha", "standardised coefficient")
            coefs = coefs * deviations[:, None]
        entries.append((ax.axvline(path.alpha_, **GUIDE), "chosen"))
    order, sizes = np.argsort(alphas), np.abs(coefs).max(axis=1)
    alphas, ranked = _spread_out(ax, alphas[order]), np.argsort(-sizes)[: np.count_nonzero(sizes)]
    rest = [np.column_stack([alphas, coefs[j, order]]) for j in ranked[_MOST_NAMED:]]
    ax.add_collection(LineCollection(rest, colors="0.75", linewidths=0.6, zorder=1))
    for j in ranked[:_MOST_NAMED]:
        entries.append((ax.plot(alphas, coefs[j, order])[0], names[j] if names else f"x{j}"))
    return legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))


@documented
def cv_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out error, with its standard error over the folds, for each candidate.

    Parameters
    ----------
    model : fitted LassoCV, ElasticNetCV, RidgeCV or PolynomialRegressionCV
    {ax}
    """
    linear_fit_of(model)
    if hasattr(model, "degree_"):
        name, values, errors = "degree", model.degrees_, model.mse_path_
    else:
        name, (values, errors) = "alpha", _chosen_ratio(model)
    ax = labelled(ax, name, "mean squared error")
    order, chosen = np.argsort(values), getattr(model, f"{name}_")
    x = _spread_out(ax, values[order])
    mean, error = mean_and_stderr(errors[order])
    bars = ax.errorbar(x, mean, error, fmt=".-", ecolor="0.75", elinewidth=1)
    entries: list[tuple[Any, str]] = [(bars, "held out")]
    if name == "degree":
        entries.append((ax.plot(x, model.train_mse_path_.mean(axis=1), ".-")[0], "training"))
    _scale_errors(ax, mean)
    return legend(ax, [*entries, (ax.axvline(chosen, **GUIDE), f"chosen: {chosen:.3g}")])


@documented
def validation_curve(curve: Curve, *, ax: Axes | None = None) -> Axes:
    """Draw training and held-out scores against a parameter, with their standard errors.

    Parameters
    ----------
    curve : Curve
        From `fastreg.model_selection.validation_curve`.
    {ax}
    """
    ax, entries = labelled(ax, curve.name, curve.scoring), []
    x = _spread_out(ax, curve.values)
    for name, scores in ("held out", curve.test_scores), ("training", curve.train_scores):
        mean, error = mean_and_stderr(scores)
        (line,) = ax.plot(x, mean, ".-")
        ax.fill_between(
            x, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0
        )
        entries.append((line, name))
    return legend(ax, entries)


@documented
def learning_curve(curve: Curve, *, ax: Axes | None = None) -> Axes:
    """Draw training and held-out scores against the number of training rows.

    Parameters
    ----------
    curve : Curve
        From `fastreg.model_selection.learning_curve`.
    {ax}
    """
    return validation_curve(curve, ax=ax)


@documented
def bias_variance(result: BiasVariance, *, ax: Axes | None = None) -> Axes:
    """Draw the error and its parts against a parameter, or as bars if none was varied.

    Parameters
    ----------
    result : BiasVariance
        From `fastreg.model_selection.bias_variance`.
    {ax}
    """
    parts = {"error": result.error, "variance": result.variance}
    if result.noise is None:
        parts["squared bias + noise"] = result.bias_squared_plus_noise
    else:
        parts |= {"squared bias": result.bias_squared, "noise": result.noise}
    ax = labelled(ax, result.name or "", "mean squared error")
    if result.values is None:
        ax.bar(list(parts), list(parts.values()))
        return ax
    x = _spread_out(ax, result.values)
    _scale_errors(ax, np.array(list(parts.values())))
    return legend(ax, [(ax.plot(x, values, ".-")[0], name) for name, values in parts.items()])
