"""The analysis of variance: of nested models, or of one model term by term."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fastreg._base.checks import check_choice
from fastreg._base.report import Report, format_cell
from fastreg._base.types import Floats, Indices, Mask
from fastreg._moments.block_recoding import spans_of
from fastreg._moments.blocks import BlockProducts
from fastreg._moments.problem import Products
from fastreg._moments.products import CrossProducts
from fastreg._predictors.fit import linear_fit_of
from fastreg._solvers.effects.elimination import Elimination
from fastreg._terms.formula.syntax import known_term
from fastreg.inference.effect_whitening import EffectWhitening
from fastreg.inference.target_fit import TargetFit, least_squares_products
from fastreg.inference.whitening import Whitening

_SAME = 1e-9  # how nearly two fits' sums over the rows must agree


@dataclass(frozen=True, repr=False, eq=False)
class Anova(Report):
    """What each added model or term explains beyond those before it.

    Attributes
    ----------
    terms : list of str
        The terms that each step adds.
    df, sum_of_squares, f, p : ndarray of shape (n_steps,)
        A step that adds no parameter has no test.
    df_residual : int
    residual_squares : float
        Of the largest model, whose variance every test uses.
    """

    terms: list[str]
    df: Indices
    sum_of_squares: Floats
    f: Floats
    p: Floats
    df_residual: int
    residual_squares: float

    def _columns(self) -> dict[str, Any]:
        return {"term": self.terms} | {
            name: getattr(self, name) for name in ("df", "sum_of_squares", "f", "p")
        }

    def _notes(self) -> list[str]:
        return [
            f"Residual sum of squares {format_cell(self.residual_squares)} "
            f"on {self.df_residual:,} degrees of freedom"
        ]


def anova(*models: Any, target: int | None = None, weight_type: str = "precision") -> Anova:
    """Compare nested least-squares models by classical F tests, as R's `anova` does.

    Parameters
    ----------
    *models : fitted estimators
        From the smallest to the largest, all fitted to the same rows. Of one model, each term is
        tested after those before it and any absorbed effects: sequential sums of squares.
    target : int, optional
        Which column of y, if it had several.
    weight_type : {"precision", "frequency"}, default="precision"
        As in `summary`.

    Returns
    -------
    Anova
    """
    from scipy.special import fdtrc

    fits = [fit for model in models if (fit := linear_fit_of(model)) is not None]
    if not models or len(fits) < len(models):
        raise TypeError("anova takes one or more of fastreg's fitted linear models.")
    are_counts = check_choice("weight_type", weight_type, ("precision", "frequency")) == "frequency"
    each = [TargetFit(fit, target, "classical", None, are_counts) for fit in fits]
    largest = each[-1].whitening
    names, steps = _by_term(each[0]) if len(each) == 1 else _by_model(each)
    counts, squares = np.transpose(steps)
    df, explained = np.diff(counts).astype(np.intp), (-np.diff(squares)).clip(0)
    with np.errstate(all="ignore"):  # a step may add nothing, and a perfect fit has no error
        f = np.where(df > 0, explained / df / largest.variance, np.nan)
    left = largest.degrees_of_freedom
    return Anova(names, df, explained * (df > 0), f, fdtrc(df, left, f), left, float(squares[-1]))


def _step(whitening: Whitening) -> tuple[int, float]:
    return whitening.n_parameters, float(whitening.residual_squares[0])


def _by_model(fits: list[TargetFit]) -> tuple[list[str], list[tuple[int, float]]]:
    names, steps = [], [_step(one.whitening) for one in fits]
    for k, (small, large) in enumerate(pairwise(fits)):
        ours, theirs = (_target_sums(one) for one in (small, large))
        if not np.allclose(ours, theirs, _SAME, _SAME):
            raise ValueError(
                f"Models {k + 1} and {k + 2} were fitted to different rows, weights or targets "
                f"({ours[0]:,.0f} and {theirs[0]:,.0f} rows), so anova cannot compare them."
            )
        floor = 1e-6 * steps[k][1] + 64**2 * large.whitening.rounding_squares
        if steps[k + 1][0] < steps[k][0] or steps[k + 1][1] > steps[k][1] + floor:
            raise ValueError(
                f"Model {k + 1} is not nested in model {k + 2}. Give the smallest first."
            )
        before, after = (one.fit.predictor.terms for one in (small, large))
        added = [name for name in after.names if known_term(name, before.names) not in before.names]
        names.append(" + ".join(added) or f"model {k + 2}")
    return names, steps


def _target_sums(one: TargetFit) -> list[float]:
    """Return sums that tell a fit's rows, weights and target from others."""
    products = least_squares_products(one.fit).for_target(one.k)
    numeric = products.numeric if isinstance(products, BlockProducts) else products
    n, deviation = numeric.n_rows, (numeric.spreads[-1] / numeric.weight) ** 0.5 or 1.0
    return [
        n,
        np.log(numeric.weight),
        numeric.log_weights / n,
        np.log(deviation),
        numeric.means[-1] / deviation,
    ]


def _by_term(one: TargetFit) -> tuple[list[str], list[tuple[int, float]]]:
    terms, products = one.fit.predictor.terms, least_squares_products(one.fit).for_target(one.k)
    groups, chosen = terms.groups(), ~terms.reported
    if isinstance(products, BlockProducts) and not spans_of(terms.encoding):
        products = products.dense()  # indicators that the user built are each a term
    steps = [_of_features(products, chosen, one.fit.centre)]
    for features in groups.values():
        chosen[features] = True
        chosen[one.whitening.omitted] = False
        steps.append(_of_features(products, chosen, one.fit.centre))
    return list(groups), steps


def _of_features(products: Products, chosen: Mask, centre: bool) -> tuple[int, float]:
    """Return the parameters and the residual squares of the fit to some features."""
    if isinstance(products, CrossProducts):
        return _step(Whitening(products.select(np.flatnonzero(chosen)), centre=centre))
    factors = [
        f for f, span in enumerate(products.spans) if span.size and chosen[span.features].all()
    ]
    blocks = products.with_numeric(np.flatnonzero(chosen[products.positions])).only(factors)
    if not factors:
        return _step(Whitening(blocks.numeric, centre=centre))
    return _step(EffectWhitening(Elimination(blocks, range(len(factors)), centre), centre=centre))
