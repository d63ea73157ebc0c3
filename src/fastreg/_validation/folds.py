"""Cross-validation folds of rows or of streams, as merged cross-products wherever those serve."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Features, Indices, Target, Weights
from fastreg._data.frames import Frame
from fastreg._moments.measuring import is_small, measure_each
from fastreg._moments.problem import Problem
from fastreg._moments.products import CrossProducts, merge
from fastreg._moments.stream import Stream
from fastreg._moments.training import Recipe, Training
from fastreg._runtime.parallel import once
from fastreg._solvers.plan import uses_products
from fastreg._solvers.task import Solution, Task
from fastreg._terms.powers import Powers
from fastreg._terms.terms import Terms
from fastreg._validation.splits import Rows, Split, count_of, partition

_FEW_FOLDS = 20  # more folds keep their own products only if those are smaller than their rows
_KEPT_VALUES = 2**24  # of all the folds' products, up to which they are kept between visits
# Streams serve while there are at most this many features, and few more than a part has rows.
_MOST_STREAMED, _FEW_MORE = 1000, 16


class Fold(NamedTuple):
    """One fold's data, under the terms that its training rows decided."""

    train: Problem
    test: Problem
    terms: Terms

    def with_mean_effects(self, fits: Solution) -> Solution:
        """Give each level that the training rows lack the mean effect of those that they have."""
        factors = [] if self.terms.basis else self.terms.factors
        means = self.train.marginals.means if factors else np.zeros(0)
        if not (lacking := [levels for levels, _ in factors if not means[levels].all()]):
            return fits
        coef = fits.full_coef(self.train.n_features).copy()
        for levels in lacking:
            effects = coef[:, levels]
            effects[:, means[levels] == 0] = np.einsum("kj,j->k", effects, means[levels])[:, None]
        return fits._replace(coef=coef, columns=None)


class Folds(NamedTuple):
    """All the data, and its folds on demand."""

    whole: Training
    n_folds: int
    get: Callable[[int], Fold]

    def each_target(self) -> list[Folds]:
        """Return the folds with one target at a time."""
        if self.whole.problem.n_targets == 1:
            return [self]
        kept = once(self.get)

        def get(t: int, k: int) -> Fold:
            train, test, terms = kept(k)
            return Fold(train.for_target(t), test.for_target(t), terms)

        wholes = enumerate(self.whole.each_target())
        return [Folds(whole, self.n_folds, partial(get, t)) for t, whole in wholes]


def folds_of_rows(training: Training, splits: list[Split], recipe: Recipe, task: Task) -> Folds:
    """Return the folds in the form that the plan for a task on all the rows calls for."""
    problem, terms, _, batch = training
    rows, by_products, centre = problem.design, uses_products(problem, task), problem.centre
    n, relearns = rows.n_rows, terms.encoding is not None and terms.encoding.depends_on_rows
    if terms.basis is not None and terms.factors and not relearns:
        relearns = not all(batch.has_every_level(split.train_rows(n)) for split in splits)
    by_rows, plan = (problem.coded if by_products else rows).by_rows(), None
    if (
        by_products
        and not relearns
        and (len(splits) <= _FEW_FOLDS or len(splits) * (rows.n_features + 16) <= n)
    ):
        plan = partition(splits, n)
    if plan is not None:  # test sets that do not overlap take one pass in all
        pieces = [by_rows.take(piece) for piece in plan[0]]

        @once
        def parts(precise: bool) -> list[CrossProducts]:
            return measure_each(pieces, precise=precise or is_small(rows), whole=rows)

        problem = Problem(rows, centre, lambda precise: merge(parts(precise)))
    if by_products:
        problem.products()

    def get(k: int) -> Fold:
        split, own = splits[k], terms
        if plan is not None and (members := plan[1][k]) is not None:

            def merged(precise: bool) -> CrossProducts:
                return merge([parts(precise)[i] for i in members])

            test = Problem(pieces[k], centre, lambda precise: parts(precise)[k])
            return _checked(Fold(Problem(merged(False), centre, merged), test, terms), k)
        if relearns:  # fills and levels come from the training rows alone
            train, own, *_ = recipe.learn(batch.take(split.train_rows(n)), check=None)
            test = Problem(
                own.expand(batch.take(split.test).design(own.encoding, rows.n_jobs)), centre
            )
        elif by_products:
            train, test = (
                Problem(by_rows.take(some), centre) for some in (split.train_rows(n), split.test)
            )
        else:  # weights choose the training rows, which leaves X as it lies
            stored = rows if rows.expansion else training.problem.columns.design
            weights = np.bincount(split.train_rows(n), minlength=n) * rows.row_weights()
            train = Problem(replace(stored, weights=weights), centre)
            test = Problem(by_rows.take(split.test), centre)
        fold = _checked(Fold(train, test, own), k)
        if by_products:
            train.products()
            test.products()
        return fold

    copied = terms.n_columns if by_products else rows.n_features  # a fold's own values, by row
    n_values = 4 * rows.n_features**2 * by_products + n * (copied if relearns else 2)
    is_kept = len(splits) * n_values <= _KEPT_VALUES
    return Folds(training._replace(problem=problem), len(splits), cache(get) if is_kept else get)


def _checked(fold: Fold, k: int) -> Fold:
    for problem, role in (fold.train, "training"), (fold.test, "test"):
        if not problem.n_rows:
            raise ValueError(
                f"Fold {k} has no {role} rows of positive weight. Drop the rows of weight zero, or "
                "choose other splits."
            )
    return fold


class StreamFolds:
    """One stream for each of K folds: row i of all the batches belongs to fold i mod K."""

    def __init__(self, parts: list[Stream], n_seen: int = 0) -> None:
        self.parts, self.n_seen = parts, n_seen

    def updated(self, X: Features, y: Target | None, sample_weight: Weights = None) -> StreamFolds:
        """Return the folds with a batch's rows dealt to them."""
        first, count = self.parts[0], len(self.parts)
        batch = first.read(X, y, sample_weight)
        parts = first.of_parts(batch, [slice(k, None, count) for k in range(count)])
        return self + StreamFolds(parts, batch.source.n_rows)

    @property
    def n_level_values(self) -> int:
        """See `Stream`."""
        return sum(part.n_level_values for part in self.parts)

    def __add__(self, other: StreamFolds) -> StreamFolds:
        turned = np.roll(np.arange(len(self.parts)), self.n_seen).tolist()
        parts = [part + other.parts[k] for part, k in zip(self.parts, turned, strict=True)]
        return StreamFolds(parts, self.n_seen + other.n_seen)

    def folds(self, recipe: Recipe) -> Folds:
        """Return the folds, each under the terms that its own training rows call for."""
        whole = (every := reduce(operator.add, self.parts)).training(recipe)
        if not all(part.n_rows for part in self.parts):
            raise ValueError(
                f"The stream has too few rows of positive weight for {len(self.parts)} folds."
            )
        parts = [part.matched(whole.targets.names) for part in self.parts]

        def get(k: int) -> Fold:
            others = reduce(operator.add, parts[:k] + parts[k + 1 :]).with_samples_of(every)
            train, terms, *_ = others.training(recipe, None)
            return Fold(train, Problem(parts[k].under(terms), recipe.centre), terms)

        return Folds(whole, len(parts), cache(get))


class SharedPieces:
    """Rows cut at the test sets and at `cuts`, and read once for all estimators and folds."""

    def __init__(
        self, rows: tuple[Features, Target, Weights], splits: list[Split], n_rows: int
    ) -> None:
        self.rows, self.n_rows, self.plan = rows, n_rows, cache(partial(partition, splits, n_rows))
        self.cuts = [0, n_rows]  # row numbers at which a shortened training set may end
        self._streams: dict[tuple[Any, ...], list[list[Stream]] | None] = {}

    def fold(self, empty: Stream, k: int, train: Indices | None) -> tuple[Stream, Stream] | None:
        """Return a fold's training rows, or those in `train`, and test rows, if they merge."""
        plan, end = self.plan(), self.n_rows if train is None else train[-1] + 1
        if plan is None or (members := plan[1][k]) is None or end not in self.cuts:
            return None
        if train is not None:  # it must be all the rows of those pieces before `end`
            n_before = sum(count_of(_between(plan[0][i], 0, end)) for i in members)
            if len(train) != n_before or (np.diff(train) <= 0).any():
                return None
        key = empty.encoder.missing, empty.recipe.polynomial, empty.recipe.absorbed
        if key not in self._streams:
            self._streams[key] = self._measure(empty, plan[0])
        if (parts := self._streams[key]) is None:
            return None
        trained = sum((part for i in members for part in parts[i][: self.cuts.index(end)]), empty)
        return Stream(empty.recipe, trained.state), sum(parts[k], empty)

    def _measure(self, empty: Stream, pieces: list[Rows]) -> list[list[Stream]] | None:
        batch, runs = empty.read(*self.rows), list(pairwise(self.cuts))
        if isinstance(batch.source, Frame):
            width = sum(len(column.levels) or 1 for column in batch.source.columns)
        else:
            width = batch.source.n_features
        if empty.recipe.polynomial is not None:
            width = Powers.of(*empty.recipe.polynomial, width, None).counts()[-1]
        if width > min(_MOST_STREAMED, self.n_rows / len(pieces) / len(runs) + _FEW_MORE):
            return None
        return [empty.of_parts(batch, [_between(piece, *run) for run in runs]) for piece in pieces]


def _between(rows: Rows, start: int, stop: int) -> Rows:
    """Return those of the rows that lie from `start` to `stop`."""
    if isinstance(rows, slice):
        first = max(rows.start, start)
        return slice(first, max(min(rows.stop, stop), first))
    return rows[(start <= rows) & (rows < stop)]
