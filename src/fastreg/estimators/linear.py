"""What linear models share: coefficients, and fitting from rows, moments or Dask."""

import math
from dataclasses import KW_ONLY, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastreg._base.checks import check_flag, check_memory
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.report import CoefTable
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.containers import is_dask, is_frame
from fastreg._data.names import label_intercept
from fastreg._data.targets import read_target
from fastreg._moments.problem import Problem
from fastreg._moments.retained import Retained
from fastreg._moments.stream import Stream
from fastreg._moments.training import Recipe, Training
from fastreg._predictors.contributions import contributions, like_frame
from fastreg._predictors.fit import LinearFit, Results
from fastreg._predictors.predictor import LinearPredictor, Predictor
from fastreg._solvers.solve import solve
from fastreg._solvers.task import Solution, Task
from fastreg._terms.column_encoding import ColumnEncoding
from fastreg._terms.encoder import Encoder
from fastreg._terms.encoding import Encoding, References
from fastreg._terms.formula.parsing import parse
from fastreg._terms.reading import names_of
from fastreg._terms.terms import Polynomial, Targets, Terms
from fastreg.estimators import dask_collections
from fastreg.estimators.base import Estimator
from fastreg.estimators.moments import Moments
from fastreg.inference.target_fit import check_target


@parameters
class LinearModel(Estimator):
    """A regressor that predicts ``X @ coef_.T + intercept_``."""

    _keeps_target_axis: ClassVar[bool] = False  # of `coef_`, when y is a single column

    _: KW_ONLY
    formula: str | None = None
    encoder: Encoder | None = None
    n_jobs: int | None = None

    if TYPE_CHECKING:
        coef_: ClassVar[Floats]
        intercept_: ClassVar[Any]

    def _linear_fit(self) -> LinearFit:
        fit = self.__fastreg_fit__()
        assert isinstance(fit, LinearFit)
        return fit

    def _is_unconstrained(self) -> bool:
        """Whether the coefficients have neither a penalty nor a bound."""
        return False

    def _polynomial(self) -> Polynomial | None:
        """Return the polynomial that the features are expanded into, if any."""
        return None

    def _absorbed(self) -> tuple[str, ...]:
        """Return the columns whose levels are effects."""
        return ()

    def _has_response(self) -> bool:
        """Whether a formula says what y is."""
        return self.formula is not None and parse(self.formula).response is not None

    def _recipe(self) -> Recipe:
        """Return how terms are learnt. A constrained fit would depend on a reference level."""
        centre = check_flag("fit_intercept", getattr(self, "fit_intercept", True))
        if self.formula is not None:
            centre = centre and parse(self.formula).has_intercept
            if self._polynomial() and not centre:
                raise ValueError(
                    "A polynomial always has an intercept, so its formula cannot drop it."
                )
        references: References = (
            ("all" if centre else "later") if self._is_unconstrained() else "no"
        )
        return Recipe(
            self.encoder,
            self.n_jobs,
            centre,
            references,
            self._polynomial(),
            False,
            self._absorbed(),
            self.formula,
        )

    def _task(self, training: Training) -> Task:
        """Return what the parameters ask of a solver."""
        raise NotImplementedError

    def _results(self, solution: Solution, problem: Problem) -> Results:
        """Return the fitted attributes other than the coefficients."""
        raise NotImplementedError

    def _solve(self, training: Training) -> LinearFit:
        solution = solve(training.problem, self._task(training), warn=True)
        return self._fitted(training, solution, self._results(solution, training.problem))

    @documented
    def fit(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> Self:
        """Fit the model. If the data is refused, the model stays as it was.

        Parameters
        ----------
        {X}
            Or a Dask array or frame; or `Moments`, without y.
        {y}

        Returns
        -------
        self
        """
        recipe = self._recipe()
        if type(X) is not np.ndarray and (stream := self._as_stream(X, y, sample_weight)):
            return self._adopt(self._solve_stream(stream))
        return self._adopt(self._solve(recipe.read(X, y, sample_weight)))

    def _new_stream(self, n_jobs: int | None) -> Any:
        return Stream(self._recipe()._replace(n_jobs=n_jobs))

    def _solve_stream(self, stream: Any) -> LinearFit:
        return self._solve(stream.training(self._recipe()))

    def _as_stream(self, X: Features, y: Target | None, sample_weight: Weights) -> Any:
        if is_dask(X):
            if y is None and not self._has_response():
                read_target(y)  # which refuses it
            if self.formula is not None and is_frame(X):  # so that Dask reads no other columns
                wanted = parse(self.formula, names_of(X)).absorbing(self._absorbed()).all_columns()
                X = X[[name for name in X.columns if str(name) in wanted]]
            return dask_collections.summarise(self._new_stream(1), X, y, sample_weight)
        if not isinstance(X, Moments):
            return X if isinstance(X, Stream) else None
        if y is not None or sample_weight is not None:
            raise TypeError("Moments already hold y and the weights; call fit(moments).")
        if self._polynomial() or self.formula or not isinstance(self._new_stream(1), Stream):
            raise TypeError(f"Moments are not enough for {type(self).__name__}. Use fit_batches.")
        return X.stream

    def _shaped(self, coef: Floats, intercept: Floats, targets: Targets) -> tuple[Floats, Any]:
        """Turn one row of coefficients for each target into the attributes' shapes."""
        if not targets.shape:
            return coef[0], intercept[0]
        is_flat = targets.shape == (1,) and not self._keeps_target_axis
        return coef[0] if is_flat else np.ascontiguousarray(coef), intercept.copy()

    def _new_predictor(
        self, terms: Terms, targets: Targets, coef: Floats, intercept: Any
    ) -> LinearPredictor:
        return LinearPredictor(terms, targets, coef, intercept)

    def _fitted(
        self, training: Training, solution: Solution, results: Results, *, retain: bool = True
    ) -> LinearFit:
        """Return the state for one row of a solution per target; `retain` what later calls need."""
        problem, terms, targets, source = training
        coef = solution.coef if solution.columns is None else solution.full_coef(problem.n_features)
        coef, intercept = self._shaped(coef, solution.intercept, targets)
        results["coef_"], results["intercept_"] = coef, intercept
        fit = LinearFit(
            self._new_predictor(terms, targets, coef, intercept), results, problem.centre
        )
        if terms.encoding is not None and terms.encoding.absorbed:
            results["coef_"] = coef[..., terms.reported]
            if (path := results.get("coef_path_")) is not None:
                cut = [
                    one[..., terms.reported, :] for one in (path if type(path) is list else [path])
                ]
                results["coef_path_"] = cut if type(path) is list else cut[0]
        if retain:
            fit.retained, fit.is_least_squares = Retained(problem), self._is_unconstrained()
            fit.stream = source if type(source) is Stream else None
        else:
            fit.scales, fit.means = (
                problem.marginals.deviations,
                problem.marginals.means[: problem.n_features],
            )
        return fit

    def _predictor(self) -> Predictor:
        """Return the fitted predictor, or one for a `coef_` or `intercept_` set by hand."""
        state = self.__dict__
        fit, coef, intercept = state.get("_fit"), state.get("coef_"), state.get("intercept_")
        if (
            fit is not None
            and coef is fit.results["coef_"]
            and intercept is fit.results["intercept_"]
        ):
            return fit.predictor  # type: ignore[no-any-return]
        if coef is None or intercept is None or self._polynomial():
            return super()._predictor()
        coef = np.ascontiguousarray(coef, np.float64)
        intercept = np.array(intercept, np.float64).ravel()
        names = state.get("feature_names_in_", ())
        terms = Terms(coef.shape[-1], Encoding.of_numbers(names, True) if len(names) else None)
        terms, targets = (
            (fit.predictor.terms, fit.predictor.targets)
            if fit
            else (terms, Targets(coef.shape[:-1]))
        )
        k = math.prod(targets.shape)
        if (
            coef.ndim > 2
            or np.atleast_2d(coef).shape != (k, np.count_nonzero(terms.reported))
            or len(intercept) not in (1, k)
        ):
            raise ValueError(
                "coef_ must have shape (n_features,) or (n_targets, n_features), intercept_ one "
                "value or one per target, and any feature_names_in_ one name per feature."
            )
        check_finite(coef, "coef_")
        check_finite(intercept, "intercept_")
        if fit and not terms.reported.all():  # the effects stay as they were fitted
            given, coef = coef, np.atleast_2d(fit.predictor.coef).copy()
            coef[:, terms.reported] = given
        coef, intercept = self._shaped(np.atleast_2d(coef), np.resize(intercept, k), targets)
        if fit:
            return replace(fit.predictor, coef=coef, intercept=intercept)  # type: ignore[no-any-return]
        return self._new_predictor(terms, targets, coef, intercept)

    @property
    def feature_importances_(self) -> Floats:
        """For each input column, the standard deviation of its part in the training predictions."""
        if (importances := self._linear_fit().importances()) is None:
            raise AttributeError("feature_importances_ needs a fit by this version of fastreg.")
        return importances

    def _absorbed_codes(self, attribute: str) -> list[ColumnEncoding]:
        encoding = self._linear_fit().predictor.terms.encoding
        if encoding is None or not encoding.absorbed:
            raise AttributeError(f"{attribute} needs a fit with absorbed effects.")
        return [code for code in encoding.codes if code.is_absorbed]

    @property
    def effects_(self) -> dict[str, dict[Any, Any]]:
        """The absorbed effects, by column and then by level."""
        codes, fit = self._absorbed_codes("effects_"), self._linear_fit()
        if fit.effects is None:
            fit.effects, (_, encoding, _) = {}, fit.predictor.terms
            assert encoding is not None
            for code in codes:
                effects = fit.predictor.coef.T[encoding.slices[code.name]]
                values = effects.tolist() if effects.ndim == 1 else effects.copy()
                fit.effects[code.name] = dict(zip(code.entry_levels(), values, strict=True))
        return fit.effects

    @property
    def n_levels_(self) -> dict[str, int]:
        """The number of absorbed effects of each column."""
        return {code.name: code.n_features for code in self._absorbed_codes("n_levels_")}

    def get_feature_names_out(self) -> list[str]:
        """Return the name of each coefficient, such as ``city=Oslo``, ``age^2`` or ``educ:female``.

        Returns
        -------
        list of str
        """
        return self._predictor().terms.labels()

    @documented
    def design_matrix(self, X: Features) -> Floats:
        """Return the features that `coef_` multiplies, which fitting and predicting never build.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n, n_features)
            In the order of `get_feature_names_out`, without an intercept or absorbed effects.
        """
        terms = self._predictor().terms
        design = terms.read(X, self.n_jobs, type(self).__name__)
        incomplete, reported = design.incomplete, terms.reported
        design.check_finite()
        check_memory(
            2 * design.n_rows * int(reported.sum()), "The design matrix", "Pass fewer rows."
        )
        if terms.basis is not None:  # `coef_` is for the raw powers
            n = len(terms.basis.scale)
            design = terms.basis._replace(centre=np.zeros(n), scale=np.ones(n)).expand(design)
        elif not reported.all():
            design = design.select(np.flatnonzero(reported))
        matrix = design.table().read(0, design.n_rows)
        if incomplete is not None:
            matrix[incomplete] = np.nan
        return matrix

    @documented
    def contributions(self, X: Features, *, target: int | None = None) -> Any:
        """Return each term's share of each prediction, measured from the training mean.

        Parameters
        ----------
        {X}
        target : int, optional
            Which column of y, or which of a list of quantiles, by position.

        Returns
        -------
        data frame like X, or else ndarray of shape (n, n_terms + 1)
            A column for each input column or term of a formula, and last the ``baseline``: the
            prediction at the training mean. A row adds up to its prediction, before any link.
        """
        predictor, means = self._predictor(), self._linear_fit().feature_means
        if means is None:
            raise ValueError("contributions needs a fit by this version of fastreg.")
        assert isinstance(predictor, LinearPredictor)
        k = check_target(target, math.prod(predictor.targets.shape))
        return like_frame(X, *contributions(predictor, means, k, X, self.n_jobs))

    def coef_table(self) -> CoefTable:
        """Return the intercept and coefficients by name, in the data's units.

        A reference level is listed too, with coefficient zero.

        Returns
        -------
        CoefTable
        """
        fit, coef = self._linear_fit(), np.atleast_2d(self.coef_).T
        terms = fit.predictor.terms
        if terms.encoding is None or terms.basis is not None:
            labels = terms.labels()
            rows: list[int | None] = [None] * len(labels)
        else:
            codes = [code for code in terms.encoding.codes if not code.is_absorbed]
            starts = accumulate((code.n_features for code in codes), initial=0)
            references = [at for at, code in zip(starts, codes, strict=False) if code.drops_first]
            coef = np.insert(coef, references, 0, axis=0)
            labels = [label for own in terms.encoding.entry_labels.values() for label in own]
            rows = [n for code in codes for n in code.rows()]
        if fit.centre:
            labels, rows = label_intercept(labels), [None, *rows]
            coef = np.vstack([self.intercept_, coef])
        return CoefTable(
            labels, coef[:, 0] if coef.shape[1] == 1 else coef, rows if any(rows) else None
        )

    @documented
    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        target: str | float | None = None,
        original_scale: bool = False,
    ) -> str:
        """Return one SQL expression that computes `predict` from the input columns.

        It is NULL for a row that `predict` refuses or drops, such as one with an unseen level. It
        leaves out any column whose coefficients are all zero. It needs the ``sql`` extra.

        Parameters
        ----------
        dialect : {"duckdb", "postgres", "sqlite", "spark", "bigquery", "snowflake"}
        target : str, int or float, optional
            Which of several predictions: a target's name or position, or a quantile.
        {original_scale}

        Returns
        -------
        str
            An array's columns are ``x0``, ``x1`` and so on.
        """
        from fastreg._files import sql

        predictor = self._predictor()
        assert isinstance(predictor, LinearPredictor)
        return sql.render(sql.prediction(predictor, dialect, target, original_scale), dialect)
