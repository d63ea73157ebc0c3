"""What the cross-validated models share: getting their folds from rows or from a stream."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

from fastreg._base.checks import check_choice, check_integer
from fastreg._base.docs import documented
from fastreg._base.types import Features, Target, Weights
from fastreg._data.containers import is_dask
from fastreg._data.design import Design
from fastreg._moments.measuring import is_small, measure
from fastreg._moments.stream import FoldMoments, Moments
from fastreg._terms.reading import Batch
from fastreg._terms.statistics import ALL_ROWS, TextCheck
from fastreg._validation.folds import Fold, Folds, make_folds
from fastreg._validation.splits import Split, read_splits, warn_of_drift
from fastreg.estimators.base import Training
from fastreg.estimators.linear import MomentModel

_RULES = ("min", "1se")


class Search(NamedTuple):
    """The outcome of a search over folds."""

    fitted: dict[str, Any]
    needs_precision: bool
    warnings: list[Callable[[], object]]

    def announce(self) -> dict[str, Any]:
        """Give the warnings, now that this search is the one that stands; return the attributes."""
        for warning in self.warnings:
            warning()
        return self.fitted


class ValidatedModel(MomentModel):
    """A linear model that chooses one of its settings by cross-validation."""

    _interleaves: ClassVar[bool] = False  # whether a number as `cv` deals row i to fold i mod cv

    cv: Any
    shuffle: bool
    random_state: Any
    rule: str

    def _suits_moments(self, design: Design) -> bool:
        raise NotImplementedError

    def _search(self, folds: Folds, training: Training) -> Search:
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
            return self._fit_stream(stream)
        return self._become(self._validate(self._read(X, y, sample_weight), X, y, groups))

    def _default_request(self, name: str) -> bool | str | None:
        """Ask scikit-learn's routers for `groups` just as the splitter asks for them."""
        from sklearn.utils.metadata_routing import get_routing_for_object

        default = super()._default_request(name)
        split = getattr(get_routing_for_object(self.cv), "split", None)
        return split.requests.get(name, default) if split and name == "groups" else default

    def _validate(self, training: Training, X: Features, y: Any, groups: Any) -> dict[str, Any]:
        design = training.data
        assert isinstance(design, Design)
        order = {"shuffle": self.shuffle, "interleave": self._interleaves}
        splits = read_splits(
            self.cv, X, y, groups, design.n_rows, random_state=self.random_state, **order
        )
        precise = is_small(design) if self._suits_moments(design) else None
        search = self._search(self._folds(training, splits, precise), training)
        if search.needs_precision and precise is False:
            search = self._search(self._folds(training, splits, True), training)
        warn_of_drift(splits, training.source.y, design.weights)
        return search.announce()

    def _folds(self, training: Training, splits: list[Split], precise: bool | None) -> Folds:
        design, layout, _, batch = training
        assert isinstance(design, Design)
        relearns = layout.encoding is not None and layout.encoding.depends_on_rows
        if layout.encoding is not None and layout.basis is not None and layout.encoding.shares:
            trains = (split.train_rows(design.n_rows) for split in splits)
            relearns = relearns or not all(map(batch.has_every_level, trains))
        if not relearns:
            return make_folds(design, splits, layout, precise)

        def get(k: int) -> Fold:  # fills and levels come from the training rows alone
            rows: Batch = batch.take(splits[k].train_rows(design.n_rows))
            train, learnt, *_ = self._prepare(rows, check=None)
            assert isinstance(train, Design)
            test = learnt.expand(batch.take(splits[k].test).design(learnt.encoding, train.n_jobs))
            if precise is None:
                return Fold(train, test, learnt, test)
            return Fold(
                measure(train, precise=precise), measure(test, precise=precise), learnt, test
            )

        whole = design if precise is None else measure(design, precise=precise)
        return Folds(whole, len(splits), get)

    def _new_stream(self, n_jobs: int | None) -> Any:
        if not (self.cv is None or isinstance(self.cv, Integral)):
            raise ValueError(
                "A stream has no row numbers for a splitter. Set cv to a number of folds."
            )
        check_choice("rule", self.rule, _RULES)
        count = 5 if self.cv is None else check_integer("cv", self.cv, 2)
        return FoldMoments([super()._new_stream(n_jobs)] * count)

    def _fit_stream(self, stream: Any, check: TextCheck = ALL_ROWS) -> Self:
        parts: list[Moments] = stream.parts
        training = self._stream_training(sum(parts[1:], parts[0]), check)
        if not all(part.n_rows for part in parts):
            raise ValueError(
                f"The stream has too few rows of positive weight for {len(parts)} folds."
            )
        parts = [part._matched(training.target_names) for part in parts]

        def get(k: int) -> Fold:
            first, *others = parts[:k] + parts[k + 1 :]
            train, layout, *_ = self._stream_training(sum(others, first), None)
            return Fold(train, parts[k]._under(layout), layout)

        search = self._search(Folds(training.data, len(parts), get), training)
        return self._become(search.announce())
