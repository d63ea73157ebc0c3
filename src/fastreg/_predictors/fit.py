"""Everything that a fit leaves: the state behind its methods, and its public attributes."""

from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np

from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._moments.retained import Retained
from fastreg._moments.stream import Stream
from fastreg._predictors.predictor import LinearPredictor, Predictor
from fastreg._solvers.descent.stochastic import DescentState


class Results(TypedDict, total=False):
    """The fitted attributes. Each estimator's docstring says which it has, and their shapes."""

    coef_: Floats
    intercept_: Any
    rank_: int | None
    solver_: str
    n_iter_: Any
    dual_gap_: Any
    alpha_: Any
    alphas_: Any
    l1_ratio_: Any
    best_score_: Any
    scores_: Floats
    cv_results_: Floats
    mse_path_: Any
    train_mse_path_: Floats
    coef_path_: Any
    intercept_path_: Any
    scale_: Any
    outliers_: Mask
    degree_: int
    degrees_: Indices
    cost_history_: Any
    coef_history_: Any
    intercept_history_: Any
    validation_history_: Any
    feature_importances_: Floats
    n_outputs_: int
    oob_score_: float
    oob_prediction_: Floats
    groups_: Array
    n_rows_: Indices
    is_pooled_: Mask
    pooled_: Any
    group_deviations_: Floats
    residual_deviation_: Any
    estimator_: Any
    ranks_: Indices
    margins_: Floats
    n_residuals_: int
    n_features_in_: int
    feature_names_in_: Array


def join_results(each: list[Results]) -> Results:
    """Return the results of separate fits to each target, with a first axis for those."""
    if len(each) == 1:
        return each[0]
    joined: Any = {}
    for name in each[0]:
        values = [cast(Any, results)[name] for results in each]
        joined[name] = np.array(values) if len(set(map(np.shape, values))) == 1 else values
    return cast(Results, joined)


@dataclass(slots=True, eq=False)
class Fit:
    """A fitted model."""

    predictor: Predictor
    results: Results


@dataclass(slots=True, eq=False)
class LinearFit(Fit):
    """A fitted linear model, with what inference and further rows need."""

    predictor: LinearPredictor
    centre: bool  # whether it has an intercept
    is_least_squares: bool = False  # whether it has neither a penalty nor a bound
    retained: Retained | None = None
    stream: Stream | None = None  # if it was fitted to one
    scales: Floats | None = None  # the features' standard deviations, if nothing is retained
    means: Floats | None = None  # and their means
    redundant: Indices | None = None  # polynomial terms that were held at zero
    start: Floats | None = None  # where a descent with a stored history began
    descents: list[DescentState] | None = None  # what stochastic descent goes on from
    # For a loss other than squares: by fit, the rows, their weight and their loss.
    training_sums: Floats | None = None
    effects: dict[str, dict[Any, Any]] | None = None  # `effects_`, once it has been asked for

    @property
    def deviations(self) -> Floats | None:
        """The standard deviation of each feature in training, which old model files lack."""
        if self.scales is None and self.retained is not None:
            return self.retained.marginals.deviations
        return self.scales

    @property
    def feature_means(self) -> Floats | None:
        """The same of their means."""
        if self.means is None and self.retained is not None:
            return self.retained.marginals.means[: self.predictor.terms.n_features]
        return self.means

    def importances(self) -> Floats | None:
        """Return the standard deviation of each input column's part in the predictions."""
        if (deviations := self.deviations) is None:
            return None
        terms, coef = self.predictor.terms, np.atleast_2d(self.predictor.coef)
        variances = ((coef * deviations) ** 2).sum(axis=0)
        # A text column's levels exclude each other, so their variances do not simply add.
        for levels, shares in () if terms.basis else terms.factors:
            effects = np.column_stack([coef[:, levels], np.zeros(len(coef))])
            shares = np.append(shares, max(1 - shares.sum(), 0))  # that of any reference level
            spread = ((effects - (effects @ shares)[:, None]) ** 2 @ shares).sum()
            variances[levels] = spread / max(levels.stop - levels.start, 1)
        return np.sqrt(terms.by_column(variances))


def linear_fit_of(model: Any) -> LinearFit | None:
    """Return the state of one of fastreg's linear models, which must be fitted; else None."""
    fit = model.__fastreg_fit__() if hasattr(model, "__fastreg_fit__") else None
    return fit if isinstance(fit, LinearFit) else None
