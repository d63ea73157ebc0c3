"""Regression trees and random forests: the non-linear baseline."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np

from fastreg._base.checks import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    random_generator,
)
from fastreg._base.docs import documented
from fastreg._base.exceptions import warn
from fastreg._base.parameters import parameters
from fastreg._base.progress import progress
from fastreg._base.types import Features, Floats, Indices, Mask, Target, Weights
from fastreg._data.arrays import check_finite
from fastreg._data.design import Design
from fastreg._moments.training import Recipe
from fastreg._predictors.fit import Fit, Results
from fastreg._predictors.predictor import ForestPredictor
from fastreg._terms.encoder import Encoder
from fastreg._trees.forest import Forest, Grown, Growth, grow_forest
from fastreg._trees.ranks import rank_columns
from fastreg.estimators.base import Estimator
from fastreg.metrics import r2_score

_FEW_DRAWS = 30  # too few for a tree to learn from


def _count(
    name: str, value: Any, whole: float, least: int, rounding: Callable[[float], int]
) -> int:
    """Return a parameter that is a count, or a share of `whole`."""
    if isinstance(value, Integral):
        return check_integer(name, value, least)
    share = check_number(name, check_number(name, value, strict=True), 0, 1)
    return max(rounding(share * whole), least)


@parameters
class _Trees(Estimator):
    """The parameters that trees and forests share, and growing by them."""

    _: KW_ONLY
    criterion: str = "squared_error"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    max_features: float | str | None = None
    random_state: Any = None
    encoder: Encoder | None = None
    n_jobs: int | None = None

    def _allows_nan(self) -> bool:
        return True

    def _forests(self) -> list[Forest]:
        predictor = self._predictor()
        assert isinstance(predictor, ForestPredictor)
        return predictor.forests

    def _growth(self, design: Design) -> Growth:
        n, p, features = design.n_rows, design.n_features, self.max_features
        check_choice("criterion", self.criterion, ["squared_error"])
        if isinstance(features, str):
            root = check_choice("max_features", features, ("sqrt", "log2")) == "sqrt"
            features = max(int(math.sqrt(p) if root else math.log2(p)), 1)
        return Growth(
            n if self.max_depth is None else min(check_integer("max_depth", self.max_depth), n),
            _count("min_samples_split", self.min_samples_split, n, 2, math.ceil),
            _count("min_samples_leaf", self.min_samples_leaf, n, 1, math.ceil),
            p if features is None else min(_count("max_features", features, p, 1, int), p),
            None,
        )

    def _grow(self, design: Design, growth: Growth) -> tuple[list[Grown], Results]:
        raise NotImplementedError

    @documented
    def fit(self, X: Features, y: Target, sample_weight: Weights = None) -> Self:
        """Grow the trees. NaN in X is a missing value; each target gets trees of its own.

        Parameters
        ----------
        {X}
        {y}

        Returns
        -------
        self
        """
        recipe = Recipe(self.encoder, self.n_jobs, routes_missing=True)
        problem, terms, targets, batch = recipe.read(X, y, sample_weight)
        check_finite(batch.y, "y")
        grown, results = self._grow(problem.design, self._growth(problem.design))
        importances = np.mean([one.importances for one in grown], axis=0)
        results["feature_importances_"] = (
            terms.by_column(importances) if terms.encoding else importances
        )
        results["n_outputs_"] = len(grown)
        return self._adopt(
            Fit(ForestPredictor(terms, targets, [one.forest for one in grown]), results)
        )

    def _grow_each(
        self, design: Design, growth: Growth, n_trees: int, verbose: bool | int, *, out_of_bag: bool
    ) -> list[Grown]:
        seeds = random_generator(self.random_state).integers(2**63, size=n_trees)
        columns = rank_columns(design).for_trying(growth.max_features)
        with progress(verbose, n_trees * design.n_targets, "tree") as advance:
            return [
                grow_forest(
                    design.for_target(k), columns, growth, seeds, advance, out_of_bag=out_of_bag
                )
                for k in range(design.n_targets)
            ]


@dataclass(frozen=True, eq=False)
class Tree:
    """A tree's nodes, under scikit-learn's names. The root is node 0.

    Attributes
    ----------
    feature, children_left, children_right : ndarray of int
        At a leaf, -2, -1 and -1.
    threshold : ndarray
        Values up to it go left; -2 at a leaf.
    missing_go_to_left : ndarray of bool
    value : ndarray
        Each leaf's prediction; NaN at a split.
    """

    feature: Indices
    threshold: Floats
    children_left: Indices
    children_right: Indices
    missing_go_to_left: Mask
    value: Floats

    @property
    def node_count(self) -> int:
        """The number of splits and leaves."""
        return len(self.feature)


@documented
@parameters
class DecisionTreeRegressor(_Trees):
    """One regression tree, with exact splits on float64 values.

    Parameters
    ----------
    {tree}
    {common}

    Attributes
    ----------
    tree_ : Tree
        Of the first target.
    {tree_fitted}
    """

    def _grow(self, design: Design, growth: Growth) -> tuple[list[Grown], Results]:
        return self._grow_each(design, growth, 1, verbose=False, out_of_bag=False), {}

    @property
    def tree_(self) -> Tree:
        """The fitted tree."""
        nodes = self._forests()[0].nodes
        leaf, left = nodes["feature"] < 0, np.abs(nodes["left"])
        return Tree(
            np.where(leaf, -2, nodes["feature"]),
            np.where(leaf, -2, nodes["value"]),
            np.where(leaf, -1, left),
            np.where(leaf, -1, left + 1),
            nodes["left"] < 0,
            np.where(leaf, nodes["value"], np.nan),
        )

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return (self.tree_.node_count + 1) // 2

    def get_depth(self) -> int:
        """Return the most splits between the root and a leaf."""
        left, level, depth = self.tree_.children_left, np.zeros(1, dtype=np.intp), 0
        while len(children := left[level][left[level] > 0]):
            level, depth = np.concatenate([children, children + 1]), depth + 1
        return depth


@documented
@parameters
class RandomForestRegressor(_Trees):
    """The mean of many trees, each grown on a resample of the rows.

    Parameters
    ----------
    n_estimators : int, default=100
    {tree}
    bootstrap : bool, default=True
        Draw each tree's rows with replacement, with probabilities that follow the weights.
    max_samples : int or float, optional
        How many to draw, or what share of the total weight; by default, the number of rows.
    oob_score : bool or callable, default=False
        Score each row by the trees that did not draw it: by R2, or by a function of
        ``(y_true, y_pred)``.
    {verbose}
    {common}

    Attributes
    ----------
    estimators_ : list of DecisionTreeRegressor
    oob_score_ : float
    oob_prediction_ : ndarray, shaped as y
        NaN for a row that every tree drew. Model files leave it out.
    {tree_fitted}
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_features: float | str | None = 1.0
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: Any = False
    verbose: bool | int = False

    def _grow(self, design: Design, growth: Growth) -> tuple[list[Grown], Results]:
        n_trees = check_integer("n_estimators", self.n_estimators)
        scored = callable(self.oob_score) or check_flag("oob_score", self.oob_score)
        if check_flag("bootstrap", self.bootstrap):
            size = design.n_rows if self.max_samples is None else self.max_samples
            weight = design.row_weights().sum()
            n_draws = _count("max_samples", size, weight, 1, int)
            is_share = not isinstance(size, Integral)
            if is_share and n_draws < min(_FEW_DRAWS, size * design.n_rows // 2):
                warn(
                    f"max_samples={size:g} is a share of the total weight, {weight:g}, so each "
                    f"tree draws {n_draws} row(s). Scale the weights up, or give a count of rows."
                )
            growth = growth._replace(n_draws=n_draws)
        elif scored or self.max_samples is not None:
            raise ValueError("oob_score and max_samples need bootstrap=True.")
        grown = self._grow_each(design, growth, n_trees, self.verbose, out_of_bag=scored)
        if not scored:
            return grown, {}
        return grown, self._out_of_bag(design, grown)

    def _out_of_bag(self, design: Design, grown: list[Grown]) -> Results:
        by_target, weights = np.array([one.out_of_bag for one in grown]), design.row_weights()
        predictions = by_target.T.reshape(-1, *design.target_shape)
        known = ~np.isnan(by_target[0]) & (weights > 0)
        if not known.any():
            raise ValueError(
                "Every tree drew every row, so oob_score has none. Raise n_estimators."
            )
        if n_unknown := np.count_nonzero(weights) - np.count_nonzero(known):
            warn(
                f"Every tree drew {n_unknown} row(s), which oob_score_ leaves out. "
                "Raise n_estimators."
            )
        pair = design.targets().reshape(predictions.shape)[known], predictions[known]
        if callable(self.oob_score):
            score = self.oob_score(*pair)
        else:
            score = r2_score(*pair, sample_weight=weights[known])
        return {"oob_prediction_": predictions, "oob_score_": float(score)}

    @property
    def estimators_(self) -> list[DecisionTreeRegressor]:
        """The trees, as models that share this one's memory."""
        terms, targets = self._predictor().terms, self._predictor().targets
        each = zip(*(forest.trees() for forest in self._forests()), strict=True)
        forests = ([Forest(nodes, np.zeros(1, np.intp)) for nodes in trees] for trees in each)
        return [
            DecisionTreeRegressor()._adopt(Fit(ForestPredictor(terms, targets, one), {}))
            for one in forests
        ]
