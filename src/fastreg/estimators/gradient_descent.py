"""Gradient descent: full batch, mini-batch or stochastic."""

import copy
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Self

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
from fastreg._data.design import Design
from fastreg._data.names import target_names
from fastreg._runtime.parallel import lock_of
from fastreg._solvers.gradient.batch import Plan, Stretch, descend, make_problem
from fastreg._solvers.gradient.early_stopping import EarlyStopping, hold_out
from fastreg._solvers.gradient.stochastic import Sampling, Walk, epochs
from fastreg._solvers.solution import Solution
from fastreg._terms.reading import Batch, read_outcome
from fastreg.estimators.base import Training
from fastreg.estimators.linear import LinearModel

_POWERS = {"constant": 0.0, "inverse_sqrt": 0.5, "inverse": 1.0}
_OR_AUTO = ' or use learning_rate="auto"'
_HISTORIES = {"cost_history_", "coef_history_", "intercept_history_"}
_LIKELY_EPOCHS = 8  # judging each takes a pass over the rows, which moments may be cheaper than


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
    {common}

    Attributes
    ----------
    {fitted}
    n_iter_ : int
    cost_history_ : ndarray of shape (n_iter_,)
        The cost, with the penalty, after each step or epoch.
    coef_history_ : ndarray of shape (n_iter_, n_features)
    intercept_history_ : ndarray of shape (n_iter_,)
        Both only with `store_history`.
    validation_history_ : ndarray of shape (n_iter_,)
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
    def fit(self, X: Features, y: Target, sample_weight: Weights = None) -> Self:
        """Descend until convergence or `max_iter`.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        self
        """
        plan, training = self._plan(), self._read(X, y, sample_weight)
        walks = self._new_walks(training, resume=check_flag("warm_start", self.warm_start))
        fits = [
            self._fit_one(one, plan, walk)
            for one, walk in zip(training.each_target(), walks, strict=True)
        ]
        fitted = self._join_targets(fits, training)
        return self._become(fitted | {"_walks": walks if self.batch_size else None})

    def _fit_one(self, training: Training, plan: Plan, walk: Walk) -> dict[str, Any]:
        design, stopping = training.data, None
        assert isinstance(design, Design)
        if check_flag("early_stopping", self.early_stopping):
            share = check_number("validation_fraction", self.validation_fraction, 0, 1, strict=True)
            design, test = hold_out(design, share, walk.random)
            stopping = EarlyStopping(test, check_integer("n_iter_no_change", self.n_iter_no_change))
        start = walk.state[0].copy()
        stretches, deviations = self._descend(design, plan, walk, self.batch_size)
        taken = self._take(stopping.watch(stretches) if stopping else stretches, plan)
        fitted = self._record(taken, deviations, training, stopping)
        return fitted | {"_start": start} if plan.keep_all else fitted

    def _take(self, stretches: Iterator[Stretch], plan: Plan) -> list[Stretch]:
        """Run a descent to its end, showing progress and warning if it stops short."""
        taken: list[Stretch] = []
        unit = "epoch" if self.batch_size else "step"
        with progress(self.verbose, plan.max_iter, unit) as advance:
            for stretch in stretches:
                if taken and not plan.keep_all:
                    taken[-1] = taken[-1]._replace(parameters=np.empty(0))
                taken.append(stretch)
                advance(len(stretch.costs))
        if plan.tol and not taken[-1].converged:
            warn_unconverged(
                f"Gradient descent stopped short of the optimum after max_iter={plan.max_iter}. "
                f"Raise max_iter{'' if plan.rate is None else _OR_AUTO}, or set tol=0 if that many "
                "iterations is what you want."
            )
        return taken

    @documented
    def partial_fit(self, X: Features, y: Target, sample_weight: Weights = None) -> Self:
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

    def _run_epoch(self, X: Features, y: Target, sample_weight: Weights) -> Self:
        plan = self._plan()._replace(max_iter=1)
        read = self._read_more if self.__sklearn_is_fitted__() else self._read
        training = read(X, y, sample_weight)
        if not training.data.n_rows:
            return self
        walks = copy.deepcopy(getattr(self, "_walks", None))
        walks = walks or self._new_walks(training, resume=True)
        fits = []
        for k, (one, walk) in enumerate(zip(training.each_target(), walks, strict=True)):
            assert isinstance(one.data, Design)
            size = self.batch_size or one.data.n_rows
            stretches, deviations = self._descend(one.data, plan, walk, size)
            fitted = self._record(list(stretches), deviations, one)
            for name in _HISTORIES.intersection(fitted, self._fitted_names):
                earlier = getattr(self, name)[k] if len(walks) > 1 else getattr(self, name)
                fitted[name] = np.concatenate([earlier, fitted[name]])
            fits.append(fitted | {"n_iter_": len(fitted["cost_history_"])})
        return self._become(self._join_targets(fits, training) | {"_walks": walks})

    def _read_more(self, X: Features, y: Target | None, sample_weight: Weights) -> Training:
        """Read rows under the layout of the last fit."""
        design, n_targets = self._read_features(X).filled(), np.size(self.intercept_)
        names = self._named_targets()
        design.y, design.weights = read_outcome(X, y, sample_weight, design.n_rows, names)
        if design.n_targets != n_targets:
            raise ValueError(f"y had {n_targets} column(s) before, not {design.n_targets}.")
        batch = Batch(design, design.y, design.weights, names or target_names(y))
        return Training(design, self._layout, self._target_shape, batch)

    def _plan(self) -> Plan:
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
        return Plan(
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

    def _new_walks(self, training: Training, *, resume: bool) -> list[Walk]:
        k, p = training.data.n_targets, training.data.n_features
        seed = self.random_state
        if seed is None and not (self.batch_size or self.early_stopping):
            seed = 0  # nothing is drawn, so NumPy's global state is left alone
        states, random = np.zeros((k, 3, p + 1)), random_generator(seed)
        if resume and hasattr(self, "coef_") and np.atleast_2d(self.coef_).shape == (k, p):
            states[:, 0, :p] = self.coef_
            if self.fit_intercept:
                states[:, 0, p] = self.intercept_
        return [Walk(state, random) for state in states]

    def _descend(
        self, design: Design, plan: Plan, walk: Walk, batch_size: int | None
    ) -> tuple[Iterator[Stretch], Floats]:
        """Return the steps, and the features' standard deviations."""
        if plan.keep_all and self.max_iter:
            check_memory(2 * plan.max_iter * design.n_features, "The history", "Lower max_iter.")
        n_passes = plan.max_iter if batch_size is None else min(plan.max_iter, _LIKELY_EPOCHS)
        problem, exact = make_problem(design, plan, n_passes, centre=self.fit_intercept)
        if batch_size is None:
            steps = descend(problem, plan, walk.state[0], exact, singly=self.early_stopping)
            return steps, problem.deviations
        average = (
            plan.rate is None if self.average == "auto" else check_flag("average", self.average)
        )
        sampling = Sampling(batch_size, check_flag("shuffle", self.shuffle), average)
        return epochs(design, problem, plan, sampling, walk), problem.deviations

    def _record(
        self,
        taken: list[Stretch],
        deviations: Floats,
        training: Training,
        stopping: EarlyStopping | None = None,
    ) -> dict[str, Any]:
        costs = np.concatenate([stretch.costs for stretch in taken])
        parameters = stopping.best if stopping else taken[-1].parameters[-1]
        if not (np.isfinite(costs[-1]) and np.isfinite(parameters).all()):
            raise ValueError(f"Gradient descent diverged. Lower learning_rate{_OR_AUTO}.")
        solution = Solution(parameters[None, :-1].copy(), parameters[-1:], deviations=deviations)
        fitted = self._fitted(solution, training)
        fitted |= {"cost_history_": costs, "n_iter_": len(costs)}
        if stopping:
            fitted["validation_history_"] = np.array(stopping.costs)
        if self.store_history:
            history = np.concatenate([stretch.parameters for stretch in taken])
            fitted |= {"coef_history_": history[:, :-1], "intercept_history_": history[:, -1]}
        return fitted
