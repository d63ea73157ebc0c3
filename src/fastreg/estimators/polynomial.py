"""Polynomial regression, without the matrix of terms."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastreg._base.checks import check_flag, check_integer, check_number
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.products import CrossProducts, factorise
from fastreg._moments.recoding import (
    Layout,
    Shape,
    describe_features,
    numeric_features,
    recode,
    relearn_basis,
)
from fastreg._solvers.elastic_net import Settings, solve_elastic_net
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.ridge import solve_ridge
from fastreg._solvers.solution import Solution
from fastreg._solvers.unpenalised import moments_of
from fastreg._terms.encoding import MISSING
from fastreg._terms.powers import Basis, Powers
from fastreg._validation.folds import Folds, held_out_errors, standard_error
from fastreg.estimators import files
from fastreg.estimators.base import Training
from fastreg.estimators.elastic_net import check_gap
from fastreg.estimators.inferring import Inferring
from fastreg.estimators.linear import IncrementalModel, MomentModel
from fastreg.estimators.validated import Search, ValidatedModel

_SETTINGS = Settings(0.0, Penalty(), True, 1e-10, 1000)
_ROUNDING = 1e-24  # errors closer than this share of the variance of y are equal


class _Polynomial(Inferring, MomentModel):
    interaction_only: bool
    alpha: float
    l1_ratio: float
    _term_coef: Floats
    _term_intercept: Any

    def _is_unconstrained(self) -> bool:
        return not self.alpha

    def _solve_terms(self, data: Design | CrossProducts, layout: Layout) -> Solution:
        """Fit the terms, with the penalty on those of standardised columns."""
        alpha = check_number("alpha", self.alpha)
        ratio = check_number("l1_ratio", self.l1_ratio, 0, 1)
        if not alpha:
            return _least_squares(data, layout)
        assert layout.basis is not None
        powers, centre, _ = layout.basis
        deviations = describe_features(_up_to(1, data, layout)[0])[1]
        scaled = numeric_features(layout.encoding, len(centre)) & (deviations > 0)
        penalty = Penalty(scale=powers.products(np.where(scaled, deviations, 1)))
        if ratio:
            settings = _SETTINGS._replace(l1_ratio=ratio, penalty=penalty)
            return solve_elastic_net(data, np.full(data.n_targets, alpha), settings)
        weight = data.weight if isinstance(data, CrossProducts) else data.row_weights().sum()
        return solve_ridge(data, alpha * weight, penalty, centre=True)

    def _fitted(self, solution: Solution, training: Training) -> dict[str, Any]:
        fitted, basis = super()._fitted(solution, training), training.layout.basis
        assert basis is not None
        raw = super()._fitted(in_raw_powers(solution, basis), training)
        terms = {"_term_coef": fitted["coef_"], "_term_intercept": fitted["intercept_"]}
        terms["_is_least_squares"] = not self.alpha
        if solution.redundant is not None:
            terms["_redundant"] = solution.redundant
        return raw | terms | {"_fitted_shape": (basis.powers.degree, self.interaction_only)}

    def _fitted_terms(self) -> tuple[Floats, Any]:
        return self._term_coef, self._term_intercept

    def _predict(self, design: Design) -> Floats:
        return self._layout.expand(design).predict(*self._fitted_terms(), self._target_shape)

    def get_feature_names_out(self) -> list[str]:
        """Return the name of each coefficient's term, such as ``age^2`` or ``age*hours``.

        Returns
        -------
        list of str
        """
        self._check_fitted()
        return self._feature_labels()

    def _check_loaded(self) -> None:
        (encoding, basis), (degree, interaction_only) = self._layout, self._fitted_shape
        files.require(isinstance(basis, Basis), "basis")
        assert basis is not None
        n = self._n_encoded()
        files.require_floats(basis.centre, (n,), "centre")
        files.require_floats(basis.scale, (n,), "scale")
        expected = Powers.of(
            check_integer("degree", degree), check_flag("powers", interaction_only), n, encoding
        )
        files.require(basis.powers == expected, "powers")
        self._check_coefficients(self._term_coef, self._term_intercept, "term_coef")
        redundant = vars(self).get("_redundant", np.zeros(0, dtype=np.intp))
        files.require(redundant.dtype == np.intp and redundant.ndim == 1, "redundant")
        files.require(not self._term_coef[..., redundant].any(), "redundant")
        super()._check_loaded()


def _least_squares(data: Design | CrossProducts, layout: Layout) -> Solution:
    """Fit the terms, leaving at zero the powers that a column has too few values to tell apart."""
    solution = solve_ridge(data, 0.0, centre=True)
    if solution.needs_precision or solution.rank == data.n_features:
        return solution
    data = solution.sums or (data if isinstance(data, CrossProducts) else data.consolidated())
    if not len(redundant := _redundant_terms(data, layout)):
        return solution
    kept = np.delete(np.arange(data.n_features), redundant)
    fit, low_parts = solve_ridge(data.select(kept), 0.0, centre=True), None
    if fit.low_parts is not None:
        low_parts = np.zeros((len(fit.coef), data.n_features + 1))
        low_parts[:, np.append(kept, -1)] = fit.low_parts
    coef = fit._replace(columns=kept).full_coef(data.n_features)
    return solution._replace(
        coef=coef, intercept=fit.intercept, low_parts=low_parts, redundant=redundant
    )


def _redundant_terms(data: Design | CrossProducts, layout: Layout) -> Indices:
    """Return the terms with a power of a column that its lower powers, and gaps, determine."""
    assert layout.basis is not None
    terms, keys = layout.basis.powers.terms(), layout.encoding.positions if layout.encoding else {}
    places, names = {term: t for t, term in enumerate(terms)}, [name for name, _ in keys]
    highest = {}
    for j in range(len(layout.basis.centre)):
        gaps = [keys[names[j], MISSING]] if keys and (names[j], MISSING) in keys else []
        powers = [
            places[term] for k in range(1, len(terms[-1]) + 1) if (term := (j,) * k) in places
        ]
        if len(powers) > 1:
            rank = factorise(moments_of(data, np.array(gaps + powers), centre=True)).rank
            highest[j] = max(rank - len(gaps), 1)
    repeats = [any(term.count(j) > highest.get(j, 1) for j in term) for term in terms]
    return np.flatnonzero(repeats)


def in_raw_powers(solution: Solution, basis: Basis) -> Solution:
    """Return a solution in terms of the raw columns."""
    high = np.column_stack([solution.full_coef(len(basis.powers.terms())), solution.intercept])
    raw = basis.to_raw(high.T, None if solution.low_parts is None else solution.low_parts.T).T
    return solution._replace(
        coef=np.ascontiguousarray(raw[:, :-1]), intercept=raw[:, -1], columns=None
    )


@documented
@parameters
class PolynomialRegression(_Polynomial, IncrementalModel):
    """Least squares on all products of the columns up to a degree.

    It fits and predicts with centred, scaled columns, so that calendar years or large
    integers lose nothing, and reports the coefficients of the raw powers.

    Parameters
    ----------
    degree : int, default=2
    interaction_only : bool, default=False
        Leave out terms that use a column twice.
    alpha : float, default=0.0
    l1_ratio : float from 0 to 1, default=0.0
        The penalty of `ElasticNet`. It acts on the coefficients of the products of the
        standardised columns, as after `StandardScaler` and then `PolynomialFeatures`.
    {common}

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        For the raw powers, in the order of `PolynomialFeatures` without its constant.
        Without a penalty, powers that add nothing, such as the square of a flag, stay at zero.
    intercept_ : float or ndarray of shape (n_targets,)
    rank_ : int or None
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    """

    degree: int = 2
    interaction_only: bool = False
    alpha: float = 0.0
    l1_ratio: float = 0.0

    def _shape(self) -> Shape:
        degree = check_integer("degree", self.degree)
        return degree, check_flag("interaction_only", self.interaction_only)

    def _solve(self, training: Training) -> dict[str, Any]:
        solution = check_gap(self._solve_terms(training.data, training.layout), _SETTINGS)
        return self._fitted(solution, training) | {"rank_": solution.rank}


@documented
@parameters
class PolynomialRegressionCV(_Polynomial, ValidatedModel):
    """`PolynomialRegression` with the degree chosen by cross-validation, from one pass.

    Parameters
    ----------
    degrees : list of int, default=(1, 2, 3, 4, 5)
    cv : int, splitter or list of (train, test) indices, default=5 folds
        With a number, row i goes to fold ``i % cv``, so that sorted rows test no extrapolation.
    {shuffle}
    {seed}
    rule : {"min", "1se"}, default="min"
        Choose the least error, or the lowest degree whose excess over it, fold by fold, is
        within one standard error.
    interaction_only, alpha, l1_ratio
        As for `PolynomialRegression`.
    {common}

    Attributes
    ----------
    degree_ : int
    degrees_ : ndarray of shape (n_degrees,)
        In increasing order.
    mse_path_, train_mse_path_ : ndarray of shape (n_degrees, n_folds)
        Held-out and training errors.
    coef_, intercept_, n_features_in_, feature_names_in_
        As for `PolynomialRegression`.
    """

    _interleaves: ClassVar[bool] = True

    degrees: Any = (1, 2, 3, 4, 5)
    _: KW_ONLY
    cv: Any = None
    shuffle: bool = False
    random_state: Any = None
    rule: str = "min"
    interaction_only: bool = False
    alpha: float = 0.0
    l1_ratio: float = 0.0

    def _degrees(self) -> list[int]:
        if np.ndim(self.degrees) != 1 or not len(self.degrees):
            raise ValueError(f"degrees must be a list, such as range(1, 6), not {self.degrees!r}.")
        return sorted({check_integer("Each of degrees", degree) for degree in self.degrees})

    def _shape(self) -> Shape:
        return self._degrees()[-1], check_flag("interaction_only", self.interaction_only)

    def _suits_moments(self, design: Design) -> bool:
        return design.n_features <= max(design.n_rows, 256)

    def _search(self, folds: Folds, training: Training) -> Search:
        degrees, trials = self._degrees(), list[_Trial]()
        basis_matters = bool(self.alpha) or isinstance(folds.whole, Design)
        for k in range(folds.n_folds):
            train, test, layout, _ = folds.get(k)
            if not basis_matters:  # which it does not, to a least-squares fit of full rank
                trial = self._try_degrees(train, test, layout)
                if any(fit.needs_precision for fit in trial.fits):
                    return Search({}, needs_precision=True, warnings=[])  # to be run again
                basis_matters = trial.fits[-1].rank != train.n_features
            if basis_matters:
                trial = self._try_degrees(*_about_training_means(train, test, layout))
            trials.append(trial)
        errors = np.stack([trial.errors for trial in trials], axis=-1)
        degree = degrees[self._choose(errors[1], folds.whole.target_variance())]
        data, layout = _up_to(degree, folds.whole, training.layout)
        final = self._solve_terms(data, layout)
        fitted = self._fitted(final, training._replace(data=data, layout=layout)) | {
            "degree_": degree,
            "degrees_": np.array(degrees),
            "train_mse_path_": errors[0],
            "mse_path_": errors[1],
        }
        fits = [final, *(fit for trial in trials for fit in trial.fits)]
        worst = next((fit for fit in fits if not fit.converged), final)
        coarse = any(fit.needs_precision for fit in fits)
        return Search(fitted, coarse, [partial(check_gap, worst, _SETTINGS)])

    def _try_degrees(
        self, train: Design | CrossProducts, test: Design | CrossProducts, layout: Layout
    ) -> "_Trial":
        fits, errors = [], np.empty((2, len(self._degrees())))
        for d, degree in enumerate(self._degrees()):
            terms, own = _up_to(degree, train, layout)
            fit = self._solve_terms(terms, own)
            coarse = fit.needs_precision
            for kind, data in enumerate((terms, _up_to(degree, test, layout)[0])):
                mse, lacking = held_out_errors(data, fit)
                errors[kind, d], coarse = mse.mean(), coarse or lacking
            fits.append(fit._replace(sums=None, needs_precision=coarse))
        return _Trial(fits, errors)

    def _choose(self, errors: Floats, variance: float) -> int:
        """Return which degree the rule picks, given held-out errors by degree and fold."""
        excess, margin = errors - errors[errors.mean(axis=1).argmin()], _ROUNDING * variance
        if self.rule == "1se":  # folds differ far more from each other than degrees do
            margin += standard_error(excess)
        return int((excess.mean(axis=1) <= margin).argmax())


class _Trial(NamedTuple):
    """One fold's fit at each degree."""

    fits: list[Solution]
    errors: Floats  # on the training rows and on the test rows, by degree


def _up_to(
    degree: int, data: Design | CrossProducts, layout: Layout
) -> tuple[Design | CrossProducts, Layout]:
    """Keep the terms up to a degree, which come first."""
    assert layout.basis is not None
    basis = layout.basis._replace(powers=layout.basis.powers._replace(degree=degree))
    if isinstance(data, Design):
        return basis.expand(data), layout._replace(basis=basis)
    if (count := basis.powers.counts()[-1]) < data.n_features:
        data = data.select(np.arange(count))
    return data, layout._replace(basis=basis)


def _about_training_means(
    train: Design | CrossProducts, test: Design | CrossProducts, layout: Layout
) -> tuple[Design | CrossProducts, Design | CrossProducts, Layout]:
    """Fit a fold's basis to its training rows, so that the test rows have no say in it."""
    own = relearn_basis(train, layout)
    train, test = (
        own.expand(data) if isinstance(data, Design) else recode(data, layout, own)
        for data in (train, test)
    )
    return train, test, own
