"""Gradient descent: full batch, mini-batch or stochastic."""

import copy
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import numpy as np

from fastreg._base.checks import (
    check_choice,
    check_flag,
    check_integer,
    check_memory,
    check_number,
    random_generator,
)
from fastreg._base.docs import documented
from fastreg._base.exceptions import warn_unconverged
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Features, Floats, Target, Weights
from fastreg._data.names import target_names
from fastreg._moments.problem import Problem
from fastreg._moments.training import Recipe, Training
from fastreg._predictors.fit import LinearFit, Results, join_results
from fastreg._runtime.parallel import lock_of
from fastreg._solvers.certificate import EXACT
from fastreg._solvers.descent.batch import Descent, Iterates, descend, prepare
from fastreg._solvers.descent.early_stopping import EarlyStopping, hold_out
from fastreg._solvers.descent.stochastic import DescentState, Sampling, epochs
from fastreg._solvers.task import Solution
from fastreg._terms.formula.parsing import parse
from fastreg._terms.reading import read_known_outcome
from fastreg._terms.terms import Targets
from fastreg.estimators.linear import LinearModel

_POWERS = {"constant": 0.0, "inverse_sqrt": 0.5, "inverse": 1.0}
_OR_AUTO = ' or use learning_rate="auto"'
_HISTORIES = "cost_history_", "coef_history_", "intercept_history_"
_LIKELY_EPOCHS = 8  # assessing each takes a pass over the rows, which products may be cheaper than


class _Run(NamedTuple):
    """One target's descent."""

    parameters: Floats  # the coefficients, and then the intercept
    results: Results
    problem: Problem  # of the features


@documented
@parameters
class GradientDescentRegressor(LinearModel):
    """Linear regression by gradient descent on the cost ``sum(residual**2) / (2 * n)``.

    With a number as `learning_rate` it is the textbook algorithm: it starts at zero, works on
    the raw columns, and updates all parameters at once. With ``"auto"`` it scales the columns,
    chooses its own steps and accelerates, and so needs no tuning whatever the units.
    Several targets are fitted in turn, and the attributes then have one entry for each.

    Parameters
    ----------
    learning_rate : float or "auto", default="auto"
        A rate that diverges raises an error that names the largest stable one.
    batch_size : int, optional
        Rows per step: all by default, 1 for stochastic descent.
    max_iter : int, optional
        Steps, or with `batch_size` epochs. By default 1,000, or 100,000 steps for ``"auto"``.
    tol : float, optional
        Stop once no slope of the cost exceeds this, in standard deviations of its column and
        of y. By default 1e-10, or 1e-3 with `batch_size`. With 0, run all of `max_iter`.
    alpha : float, default=0.0
    l1_ratio : float from 0 to 1, default=0.5
        These add the penalty of `ElasticNet`, by proximal steps.
    momentum : float from 0 to under 1, default=0.0
        The share of each step that is added to the next. Full-batch ``"auto"`` sets its own.
    schedule : {"auto", "constant", "inverse_sqrt", "inverse"}, default="auto"
        Divide the rate at step t by 1, by ``sqrt(1 + t / decay_steps)`` or by
        ``1 + t / decay_steps``. ``"auto"`` is the second for an automatic rate, else the first.
    decay_steps : float, default=1000
    average : bool or "auto", default="auto"
        With `batch_size`, return an average of the iterates that favours later ones.
        ``"auto"`` does so for an automatic rate.
    shuffle : bool, default=True
        Take the rows in a new order each epoch.
    random_state : int or numpy.random.Generator, optional
    early_stopping : bool, default=False
        Hold out `validation_fraction` of the rows, stop after `n_iter_no_change` iterations
        without a lower cost on them, and keep the best iterate.
    validation_fraction : float, default=0.1
    n_iter_no_change : int, default=5
    warm_start : bool, default=False
        Start from the last fit's parameters.
    store_history : bool, default=False
        Keep the parameters after every iteration.
    {fit_intercept}
    {verbose}
    {formula}
    {common}

    Attributes
    ----------
    {fitted}
    n_iter_ : int
    cost_history_ : ndarray of shape (n_iter,)
        The cost, with the penalty, after each step or epoch.
    coef_history_ : ndarray of shape (n_iter, n_features)
    intercept_history_ : ndarray of shape (n_iter,)
        Both only with `store_history`.
    validation_history_ : ndarray of shape (n_iter,)
        Only with `early_stopping`.
    """

    learning_rate: float | str = "auto"
    _: KW_ONLY
    batch_size: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    alpha: float = 0.0
    l1_ratio: float = 0.5
    momentum: float = 0.0
    schedule: str = "auto"
    decay_steps: float = 1000
    average: bool | str = "auto"
    shuffle: bool = True
    random_state: Any = None
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    warm_start: bool = False
    store_history: bool = False
    fit_intercept: bool = True
    verbose: bool | int = False

    def _is_unconstrained(self) -> bool:
        return not self.alpha

    @documented
    def fit(self, X: Features, y: Target | None = None, sample_weight: Weights = None) -> Self:
        """Descend until convergence or `max_iter`.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        self
        """
        descent, training = self._descent(), self._recipe().read(X, y, sample_weight)
        states = self._new_states(training, resume=check_flag("warm_start", self.warm_start))
        start = states[0].rows[0].copy()
        runs = [
            self._fit_one(one.problem, descent, state)
            for one, state in zip(training.each_target(), states, strict=True)
        ]
        fit = self._joined(training, runs)
        fit.start = start if descent.keep_all else None
        fit.descents = states if self.batch_size else None
        return self._adopt(fit)

    def _fit_one(self, problem: Problem, descent: Descent, state: DescentState) -> _Run:
        stopping = None
        if check_flag("early_stopping", self.early_stopping):
            share = check_number("validation_fraction", self.validation_fraction, 0, 1, strict=True)
            design, test = hold_out(problem.design, share, state.random)
            stopping = EarlyStopping(test, check_integer("n_iter_no_change", self.n_iter_no_change))
            problem = Problem(design, problem.centre)
        iterations = self._descend(problem, descent, state, self.batch_size)
        taken = self._take(stopping.watch(iterations) if stopping else iterations, descent)
        return self._record(taken, problem, stopping)

    def _joined(self, training: Training, runs: list[_Run]) -> LinearFit:
        parameters = np.array([run.parameters for run in runs])
        solution = Solution(parameters[:, :-1].copy(), parameters[:, -1], EXACT, "gradient descent")
        results = join_results([run.results for run in runs])
        training = training._replace(problem=runs[0].problem)  # whose marginals are measured
        return self._fitted(training, solution, results, retain=False)

    def _take(self, iterations: Iterator[Iterates], descent: Descent) -> list[Iterates]:
        """Run a descent to its end, showing progress and warning if it stops short."""
        taken: list[Iterates] = []
        unit = "epoch" if self.batch_size else "step"
        with progress(self.verbose, descent.max_iter, unit) as advance:
            for iterates in iterations:
                if taken and not descent.keep_all:
                    taken[-1] = taken[-1]._replace(parameters=np.empty(0))
                taken.append(iterates)
                advance(len(iterates.costs))
        if descent.tol and not taken[-1].converged:
            warn_unconverged(
                f"Gradient descent stopped short of the optimum after max_iter={descent.max_iter}. "
                f"Raise max_iter{'' if descent.rate is None else _OR_AUTO}, or set tol=0 if "
                "that many iterations is what you want."
            )
        return taken

    @documented
    def partial_fit(
        self, X: Features, y: Target | None = None, sample_weight: Weights = None
    ) -> Self:
        """Run one epoch on these rows, going on from the current parameters.

        Without `batch_size` that is one step. A frame's encoding is learnt from the first batch.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        self
        """
        with lock_of(self):
            return self._run_epoch(X, y, sample_weight)

    def _run_epoch(self, X: Features, y: Target | None, sample_weight: Weights) -> Self:
        descent = self._descent()._replace(max_iter=1)
        last = self._linear_fit() if self.__sklearn_is_fitted__() else None
        training = (
            self._read_more(last, X, y, sample_weight)
            if last
            else self._recipe().read(X, y, sample_weight)
        )
        if not (n_rows := training.problem.design.n_rows):
            return self
        states = copy.deepcopy(last and last.descents) or self._new_states(training, resume=True)
        runs = []
        for k, (one, state) in enumerate(zip(training.each_target(), states, strict=True)):
            iterations = self._descend(one.problem, descent, state, self.batch_size or n_rows)
            runs.append(self._record(list(iterations), one.problem))
            results: Any = runs[-1].results
            for name in set(_HISTORIES).intersection(results, last.results if last else ()):
                earlier = getattr(self, name)[k] if len(states) > 1 else getattr(self, name)
                results[name] = np.concatenate([earlier, results[name]])
            results["n_iter_"] = len(results["cost_history_"])
        fit = self._joined(training, runs)
        fit.descents = states
        return self._adopt(fit)

    def _read_more(
        self, last: LinearFit, X: Features, y: Target | None, sample_weight: Weights
    ) -> Training:
        """Read rows under the terms of the last fit."""
        terms, (shape, names) = last.predictor.terms, last.predictor.targets
        design = terms.read(X, self.n_jobs, type(self).__name__)
        outcome = read_known_outcome(
            terms.encoding, X, y, sample_weight, design.n_rows, names, design.incomplete
        )
        design = design.filled()
        design.y, design.weights = outcome
        if design.n_targets != math.prod(shape):
            raise ValueError(f"y had {math.prod(shape)} column(s) before, not {design.n_targets}.")
        return Training(
            Problem(design, last.centre), terms, Targets(shape, names or target_names(y))
        )

    def _descent(self) -> Descent:
        if isinstance(self.learning_rate, str):
            check_choice("learning_rate", self.learning_rate, ["auto"])
            rate = None
        else:
            rate = check_number("learning_rate", self.learning_rate, strict=True)
        if self.batch_size is None:
            max_iter, tol = 1000 if rate else 100_000, 1e-10
        else:
            check_integer("batch_size", self.batch_size)
            max_iter, tol = 1000, 1e-3
        if self.max_iter is not None:
            max_iter = check_integer("max_iter", self.max_iter)
        if self.tol is not None:
            tol = check_number("tol", self.tol)
        schedule = check_choice("schedule", self.schedule, ["auto", *_POWERS])
        if schedule == "auto":
            schedule = "constant" if rate else "inverse_sqrt"
        alpha = check_number("alpha", self.alpha)
        ratio = check_number("l1_ratio", self.l1_ratio, 0, 1)
        if check_number("momentum", self.momentum, 0, 1) == 1:
            raise ValueError("momentum must be under 1.")
        check_flag("fit_intercept", self.fit_intercept)
        return Descent(
            rate=rate,
            max_iter=max_iter,
            tol=tol,
            l1=alpha * ratio,
            l2=alpha * (1 - ratio),
            momentum=float(self.momentum),
            power=_POWERS[schedule],
            decay_steps=check_number("decay_steps", self.decay_steps, strict=True),
            keep_all=check_flag("store_history", self.store_history),
        )

    def _recipe(self) -> Recipe:
        if self.formula is not None and parse(self.formula).absorbed:
            raise ValueError(
                "Gradient descent cannot absorb effects. Use LinearRegression or Ridge."
            )
        return super()._recipe()

    def _new_states(self, training: Training, *, resume: bool) -> list[DescentState]:
        k, p = training.problem.n_targets, training.problem.n_features
        seed = self.random_state
        if seed is None and not (self.batch_size or self.early_stopping):
            seed = 0  # nothing is drawn, so NumPy's global state is left alone
        rows, random = np.zeros((k, 3, p + 1)), random_generator(seed)
        if resume and hasattr(self, "coef_") and np.atleast_2d(self.coef_).shape == (k, p):
            rows[:, 0, :p] = self.coef_
            if self.fit_intercept:
                rows[:, 0, p] = self.intercept_
        return [DescentState(own, random) for own in rows]

    def _descend(
        self, problem: Problem, descent: Descent, state: DescentState, batch_size: int | None
    ) -> Iterator[Iterates]:
        if descent.keep_all and self.max_iter:
            check_memory(
                2 * descent.max_iter * problem.n_features, "The history", "Lower max_iter."
            )
        n_passes = descent.max_iter if batch_size is None else min(descent.max_iter, _LIKELY_EPOCHS)
        quadratic, exact = prepare(problem, descent, n_passes)
        if batch_size is None:
            return descend(quadratic, descent, state.rows[0], exact, singly=self.early_stopping)
        average = (
            descent.rate is None if self.average == "auto" else check_flag("average", self.average)
        )
        sampling = Sampling(batch_size, check_flag("shuffle", self.shuffle), average)
        return epochs(problem.design, quadratic, descent, sampling, state)

    def _record(
        self, taken: list[Iterates], problem: Problem, stopping: EarlyStopping | None = None
    ) -> _Run:
        costs = np.concatenate([iterates.costs for iterates in taken])
        parameters = stopping.best if stopping else taken[-1].parameters[-1]
        if not (np.isfinite(costs[-1]) and np.isfinite(parameters).all()):
            raise ValueError(f"Gradient descent diverged. Lower learning_rate{_OR_AUTO}.")
        results = Results(cost_history_=costs, n_iter_=len(costs))
        if stopping:
            results["validation_history_"] = np.array(stopping.costs)
        if self.store_history:
            history = np.concatenate([iterates.parameters for iterates in taken])
            results["coef_history_"] = history[:, :-1]
            results["intercept_history_"] = history[:, -1]
        return _Run(parameters, results, problem)
