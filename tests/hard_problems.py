"""Small hard problems, drawn at random, and a check of any fit to one in exact arithmetic."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy import sparse

import fastreg as fr
from tests.oracles import exact, exact_minimum, exact_moments

EPS = np.finfo(float).eps
VANISHING = Fraction(1, 2**400)  # a ridge whose only effect is to choose the least norm


class Case(NamedTuple):
    """The options of a problem, from which a seed draws its numbers."""

    seed: int
    n_rows: int
    penalty: str  # "none", "ridge", "lasso" or "net"
    centre: bool = True
    weighted: bool = False
    scaled: bool = False  # columns in very different units
    standardize: bool = False
    factors: bool = False
    bounded: bool = False
    sparse: bool = False
    dependent: bool = False
    timestamps: bool = False

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng([seed, 1])
        penalty = str(rng.choice(["none", "ridge", "lasso", "net"]))
        flags = rng.random(9) < [0.7, 0.4, 0.4, 0.25, 0.25, 0.4, 0.3, 0.4, 0.4]
        return cls(seed, int(rng.choice([3, 4, 5, 7, 12, 50])), penalty, *flags.tolist())

    def data(self):
        """Return X, y and weights. X holds scaled integers, so that any dependence is exact."""
        rng, n = np.random.default_rng(self.seed), self.n_rows
        X = rng.integers(-9, 10, (n, rng.integers(2, 4))).astype(float)
        X *= rng.random(X.shape) < (0.6 if self.sparse else 1)
        y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=n)
        if self.dependent:
            X = np.column_stack([X, X[:, :2] @ rng.integers(-2, 3, 2) + rng.integers(2)])
        if self.scaled:
            X *= 2.0 ** rng.integers(-20, 21, X.shape[1])
        if self.timestamps:
            start, duration = np.round([1.7e12 + 3e10 * rng.random(n), 5e3 * rng.random(n)])
            X = np.column_stack([X, start, start + duration, duration][: 3 + rng.integers(2)])
            y += rng.normal() * duration / 1e3
        weights = np.append([1, 2], rng.integers(0, 5, n - 2)) / 4 if self.weighted else None
        return X[:, rng.permutation(X.shape[1])], y, weights

    def model(self, p):
        rng, options = np.random.default_rng([self.seed, 2]), {"fit_intercept": self.centre}
        options["standardize"] = self.standardize
        if self.factors:
            options["penalty_factor"] = rng.choice([0, 0.5, 1, 3], p)
        if self.bounded:
            lower = rng.choice([-np.inf, -np.inf, 0, 0, -0.5], p)
            options["bounds"] = lower, rng.choice([np.inf, np.inf, np.inf, 0.5], p)
        if self.penalty in ("none", "ridge"):
            return fr.Ridge((self.penalty == "ridge") * 10.0 ** rng.integers(-6, 3), **options)
        ratio = 1 if self.penalty == "lasso" else 0.5
        return fr.ElasticNet(10.0 ** rng.integers(-3, 1), l1_ratio=ratio, **options)

    def fit(self):
        X, y, weights = self.data()
        return self.model(X.shape[1]).fit(sparse.csr_array(X) if self.sparse else X, y, weights)

    def errors(self, model):
        """Return the objective's excess over the variance of y, and the coefficients' error.

        The first leaves out what rounding the optimum to float64 could cost.
        """
        X, y, weights = self.data()
        p = X.shape[1]
        gram, products, means, y_mean, weight = exact_moments(X, y, weights, self.centre)
        s = np.ones(len(y)) if weights is None else weights
        total = float(exact(s) @ (exact(y) - y_mean) ** 2)
        factor = exact(np.ones(p) if model.penalty_factor is None else model.penalty_factor)
        variances = exact_moments(X, y, weights)[0].diagonal() / weight
        squared_scale = variances if self.standardize else exact(np.ones(p))
        ratio = Fraction(getattr(model, "l1_ratio", 0))
        strength = Fraction(model.alpha) * (weight if ratio else 1) * factor
        l1 = strength * ratio * exact(np.sqrt(squared_scale.astype(float)))
        hessian = gram + np.diag(strength * (1 - ratio) * squared_scale)
        limits = model.bounds or (np.full(p, -np.inf), np.full(p, np.inf))
        lower, upper = ([Fraction(v) if np.isfinite(v) else v for v in side] for side in limits)
        assert (limits[0] <= model.coef_).all()
        assert (model.coef_ <= limits[1]).all()
        tilted = hessian + np.eye(p, dtype=int).astype(object) * VANISHING
        best, coef = exact_minimum(tilted, products, l1, lower, upper), exact(model.coef_)

        def objective(w):
            return w @ hessian @ w / 2 - products @ w + l1 @ np.abs(w)

        sizes = np.abs(best.astype(float))
        rounding = (8 * EPS * sizes @ np.sqrt(gram.diagonal().astype(float))) ** 2
        excess = (float(objective(coef) - objective(best)) - rounding) / total
        miss = abs(float(y_mean - means @ coef) - model.intercept_)
        assert miss <= 1e-9 * (sizes @ np.abs(means.astype(float)) + np.abs(y).max())
        unpenalised = (l1 == 0) & (hessian.diagonal() == gram.diagonal())
        is_flat = self.timestamps or np.count_nonzero(unpenalised) >= np.count_nonzero(s)
        if ratio or (self.bounded and is_flat):
            return excess, 0.0  # for these, only the objective is promised
        errors = np.abs((coef - best).astype(float))
        if model.alpha:  # an unpenalised coefficient also fits the rounding of the others' terms
            errors -= unpenalised * 8 * EPS * (sizes @ np.abs(X).max(0)) / X.std(0).clip(1e-300)
        return excess, errors.max() / (sizes.max() or 1)
