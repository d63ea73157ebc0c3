"""What the cross-validated models share: getting their folds from rows or from a stream."""

from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np

from fastreg._base.checks import check_choice, check_integer
from fastreg._base.docs import documented
from fastreg._base.parameters import parameters
from fastreg._base.types import Features, Target, Weights
from fastreg._data.containers import is_dask
from fastreg._moments.stream import Stream
from fastreg._moments.training import Training
from fastreg._predictors.fit import LinearFit
from fastreg._validation.folds import Folds, StreamFolds, folds_of_rows
from fastreg._validation.splits import is_count, read_splits, warn_of_drift
from fastreg.estimators import streams
from fastreg.estimators.linear import LinearModel

_RULES = ("min", "1se")


@parameters
class ValidatedModel(LinearModel):
    """A linear model that chooses one of its settings by cross-validation."""

    _: KW_ONLY
    cv: Any = None
    shuffle: bool = False
    random_state: Any = None
    rule: str = "min"

    fit_batches = streams.fit_batches

    def _search(self, folds: Folds) -> LinearFit:
        raise NotImplementedError

    @documented
    def fit(
        self,
        X: Features,
        y: Target | None = None,
        sample_weight: Weights = None,
        groups: Any = None,
    ) -> Self:
        """Cross-validate, then fit the chosen model to all the rows.

        Parameters
        ----------
        {X}
            Or a Dask array or frame, whose row i goes to fold i mod `cv`, as in `fit_batches`.
        {y}
        groups : array-like of shape (n,), optional
            Passed to the splitter.

        Returns
        -------
        self
        """
        check_choice("rule", self.rule, _RULES)
        if groups is not None and is_dask(X):
            raise ValueError("A Dask collection's folds cannot follow groups. Pass X.compute().")
        if stream := self._as_stream(X, y, sample_weight):
            return self._adopt(self._solve_stream(stream))
        training = (recipe := self._recipe()).read(X, y, sample_weight)
        batch = training.source
        if batch.dropped is not None and is_count(self.cv) and groups is None:  # for even folds
            training = recipe.learn(batch.take(np.flatnonzero(~batch.dropped)), None)
            assert training.terms.encoding is not None
            encoding = replace(training.terms.encoding, n_dropped=batch.n_dropped)
            training = training._replace(terms=training.terms._replace(encoding=encoding))
        y = batch.y if y is None else y
        return self._adopt(self._validate(training, X, y, groups))

    def _validate(self, training: Training, X: Features, y: Any, groups: Any) -> LinearFit:
        """Search the folds of rows in memory. A polynomial's interleave, as its stream's do.

        Without X they are one group's of many, and get no warning.
        """
        rows, recipe = training.problem.design, self._recipe()
        order = {"shuffle": self.shuffle, "interleave": recipe.polynomial is not None}
        splits = read_splits(
            self.cv,
            y if X is None else X,
            y,
            groups,
            rows.n_rows,
            random_state=self.random_state,
            **order,
        )
        fit = self._search(folds_of_rows(training, splits, recipe, self._task(training)))
        if X is not None:
            warn_of_drift(splits, training.source.y, rows.weights)
        return fit

    def _new_stream(self, n_jobs: int | None) -> Any:
        """Return an empty stream for each fold."""
        if not is_count(self.cv):
            raise ValueError(
                "A stream has no row numbers for a splitter. Set cv to a number of folds."
            )
        check_choice("rule", self.rule, _RULES)
        count = 5 if self.cv is None else check_integer("cv", self.cv, 2)
        return StreamFolds([Stream(self._recipe()._replace(n_jobs=n_jobs))] * count)

    def _solve_stream(self, stream: Any) -> LinearFit:
        """Search the folds of a stream."""
        return self._search(stream.folds(self._recipe()))

    def _default_request(self, name: str) -> bool | str | None:
        """Ask scikit-learn's routers for `groups` just as the splitter asks for them."""
        from sklearn.utils.metadata_routing import get_routing_for_object

        default = super()._default_request(name)
        split = getattr(get_routing_for_object(self.cv), "split", None)
        return split.requests.get(name, default) if split and name == "groups" else default
