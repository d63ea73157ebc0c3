"""One race for each linear estimator, on whatever data it is given."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

import fastreg as fr
from bench import data, exact, peers
from tests.losses import huber_violation, pinball_objective, tweedie_violation

SLOW_PEERS_VALUES = 400_000  # Huber's and a quantile's peers get no more


class Case(NamedTuple):
    name: str
    X: Any  # as the user holds it
    y: np.ndarray
    weights: np.ndarray | None
    plain: Callable[[bool], np.ndarray]  # its features in float64, given whether to drop references
    encodes: bool = False  # whether peers have to call that too

    def theirs(self, drops):
        return self.plain(drops) if self.encodes else self.X

    def peer(self, path, drops=False, y=None, **options):
        y = self.y if y is None else y
        return lambda: peers.find(path)(**options).fit(
            self.theirs(drops), y, sample_weight=self.weights
        )

    def ours(self, name, y=None, **options):
        return lambda: getattr(fr, name)(**options).fit(
            self.X, self.y if y is None else y, self.weights
        )


def direct(race, case, name):
    alpha, (_, X, y, weights, *_) = float(name == "Ridge"), case
    plain = case.plain(not alpha)
    others = {
        "scikit-learn": case.peer(f"sklearn.linear_model.{name}", not alpha),
        "intelex": case.peer(f"sklearnex.linear_model.{name}", not alpha),
    }
    if plain.shape[1] > 4000:  # where it takes many minutes
        del others["intelex"]
    if not sparse.issparse(X):
        others["NumPy normal equations"] = lambda: peers.normal_equations(
            np.asarray(case.theirs(not alpha)), y, alpha, weights
        )
        if not alpha and weights is None:
            others["NumPy lstsq"] = lambda: peers.lstsq(np.asarray(case.theirs(True)), y)
    coef = exact.ridge(plain, y, alpha, weights)
    checks = [exact.predicts_like(coef, plain, digits) for digits in (4, 7)]
    race(f"{name}, {case.name}", case.ours(name), others, checks[0], strict=checks[1])


def penalised(race, case, name):
    (_, X, y, weights, *_), plain = case, case.plain(False)
    is_tall = len(plain) > 2 * plain.shape[1]
    options = {} if is_tall or name == "RidgeCV" else {"eps": 0.03}
    if "CV" not in name:
        options = {"alpha": 0.02 * data.alpha_max(plain, y)}
    others = {"scikit-learn": case.peer(f"sklearn.linear_model.{name}", **options)}
    if "CV" not in name and is_tall and not sparse.issparse(X):
        others["scikit-learn, precomputed"] = case.peer(
            f"sklearn.linear_model.{name}", precompute=True, **options
        )
    elif "CV" not in name and weights is None:
        ratio = {} if name == "Lasso" else {"l1_ratio": 0.5}
        others["celer"] = lambda: peers.find(f"celer.{name}")(**options, **ratio).fit(
            case.theirs(False), y
        )
    if name == "RidgeCV":
        checks = [
            lambda model: exact.predicts_like(
                exact.ridge(plain, y, model.alpha_, weights), plain, 3
            )(model)
        ] * 2
    else:
        checks = [exact.has_gap_under(limit, plain, y, weights) for limit in (exact.PEER_GAP, 1e-8)]
    race(f"{name}, {case.name}", case.ours(name, **options), others, checks[0], strict=checks[1])


def generalised(race, case, name):
    """The target is y on a positive scale, with the ranks that it had."""
    plain, weights = case.plain(True), case.weights
    y = np.exp(np.tanh((case.y - np.median(case.y)) / case.y.std()))
    options = {"power": 1.5} if name == "TweedieRegressor" else {}
    others = {
        f"scikit-learn, {solver}": case.peer(
            f"sklearn.linear_model.{name}", True, y, alpha=0, solver=solver, **options
        )
        for solver in ("newton-cholesky", "lbfgs")
    }
    checks = [
        lambda model, limit=limit: tweedie_violation(model, plain, y, weights) < limit
        for limit in (1e-3, 1e-9)
    ]
    race(f"{name}, {case.name}", case.ours(name, y, **options), others, checks[0], strict=checks[1])


def huber(race, case, name):
    plain, others = (
        case.plain(True),
        {"scikit-learn": case.peer(f"sklearn.linear_model.{name}", True, alpha=0, max_iter=1000)},
    )
    checks = [
        lambda model, limit=limit: huber_violation(model, plain, case.y, case.weights) < limit
        for limit in (1e-2, 1e-8)
    ]
    race(f"{name}, {case.name}", case.ours(name), others, checks[0], strict=checks[1])


def quantile(race, case, name):
    plain, y = case.plain(True), case.y

    def statsmodels():
        X = case.theirs(True)
        X = np.column_stack([X.toarray() if sparse.issparse(X) else X, np.ones(len(y))])
        weights = np.ones(len(y)) if case.weights is None else case.weights
        fit = peers.find("statsmodels.api.QuantReg")(y * weights, X * weights[:, None]).fit().params
        return SimpleNamespace(
            coef_=fit[:-1], intercept_=fit[-1], fit_intercept=True, quantile=0.5, alpha=0
        )

    others = {"statsmodels": statsmodels}
    if len(y) <= 3000:
        others["scikit-learn"] = case.peer(f"sklearn.linear_model.{name}", True, alpha=0)
    least = min(pinball_objective(call(), plain, y, case.weights) for call in others.values())
    checks = [
        lambda model, slack=slack: (
            pinball_objective(model, plain, y, case.weights) <= least * (1 + slack)
        )
        for slack in (1e-4, 1e-10)
    ]
    race(f"{name}, {case.name}", case.ours(name), others, checks[0], strict=checks[1])


SQUARES = dict.fromkeys(["LinearRegression", "Ridge"], direct) | dict.fromkeys(
    ["Lasso", "ElasticNet", "LassoCV", "ElasticNetCV", "RidgeCV"], penalised
)
OTHER_LOSSES = {"HuberRegressor": huber, "QuantileRegressor": quantile} | dict.fromkeys(
    ["PoissonRegressor", "GammaRegressor", "TweedieRegressor"], generalised
)
RACES = SQUARES | OTHER_LOSSES
