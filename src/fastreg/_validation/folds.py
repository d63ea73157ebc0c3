"""Cross-validation folds, as merged moments where that saves reading the rows again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.types import Floats, Mask
from fastreg._data.design import Design
from fastreg._moments.measuring import is_small, measure
from fastreg._moments.products import CrossProducts, merge
from fastreg._moments.recoding import Layout
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import run
from fastreg._solvers.elastic_net import lacks_precision
from fastreg._solvers.solution import Solution
from fastreg._validation.splits import Split, partition

_FEW_FOLDS = 20  # more folds keep their own moments only if those are smaller than their rows


class Fold(NamedTuple):
    """One fold's data, under the layout that its training rows decided."""

    train: Design | CrossProducts
    test: Design | CrossProducts
    layout: Layout
    test_rows: Design | None = None  # unless it came from a stream

    def with_mean_effects(self, fits: Solution) -> Solution:
        """Give each level that the training rows lack the mean effect of those that they have."""
        (encoding, basis), train = self.layout, self.train
        if encoding is None or basis is not None or not encoding.shares:
            return fits
        if isinstance(train, CrossProducts):
            means = train.means
        else:
            weights = train.row_weights()
            means = train.sparse.matrix().T @ weights / weights.sum()  # type: ignore[union-attr]
        lacking = [levels for levels, _ in encoding.shares.values() if not means[levels].all()]
        if not lacking:
            return fits
        coef = fits.full_coef(train.n_features).copy()
        for levels in lacking:
            effects = coef[:, levels]
            effects[:, means[levels] == 0] = np.einsum("kj,j->k", effects, means[levels])[:, None]
        return fits._replace(coef=coef, columns=None)


class Folds(NamedTuple):
    """All the data, and its folds on demand."""

    whole: Design | CrossProducts
    n_folds: int
    get: Callable[[int], Fold]

    def for_target(self, t: int) -> "Folds":
        """Return the folds with one of the targets."""

        def get(k: int) -> Fold:
            fold = self.get(k)
            return Fold(fold.train.for_target(t), fold.test.for_target(t), fold.layout)

        return Folds(self.whole.for_target(t), self.n_folds, get)


def _checked(fold: Fold, k: int) -> Fold:
    for data, role in ((fold.train, "training"), (fold.test, "test")):
        if not (data.n_rows if isinstance(data, CrossProducts) else data.row_weights().any()):
            raise ValueError(
                f"Fold {k} has no {role} rows of positive weight. Drop the rows of weight zero, or "
                "choose other splits."
            )
    return fold


def _masked(columns: Design, rows: Design, split: Split, layout: Layout, k: int) -> Fold:
    """Return a fold whose training rows are chosen by weights, which leave X as it lies."""
    counts = np.bincount(split.train_rows(rows.n_rows), minlength=rows.n_rows)
    train, test = replace(columns, weights=counts * rows.row_weights()), rows.take(split.test)
    return _checked(Fold(train, test, layout, test), k)


def _measured(design: Design, split: Split, layout: Layout, precise: bool, k: int) -> Fold:
    train, test = design.take(split.train_rows(design.n_rows)), design.take(split.test)
    return _checked(
        Fold(measure(train, precise=precise), measure(test, precise=precise), layout, test), k
    )


def make_folds(design: Design, splits: list[Split], layout: Layout, precise: bool | None) -> Folds:
    """Return the folds, as moments of that precision or, for None, as rows.

    Where test sets do not overlap, their moments take one pass in all.
    """
    n = design.n_rows
    stored, design = design, design.by_rows()
    if precise is None:
        columns = stored if stored.expansion else stored.consolidated()
        return Folds(columns, len(splits), lambda k: _masked(columns, design, splits[k], layout, k))
    affordable = len(splits) <= _FEW_FOLDS or len(splits) * (design.n_features + 16) <= n
    if not affordable or (plan := partition(splits, n)) is None:
        whole = measure(design, precise=precise)
        return Folds(whole, len(splits), lambda k: _measured(design, splits[k], layout, precise, k))
    pieces, members = plan
    parts = run(
        lambda rows: measure(design.take(rows), precise=precise, whole=design),
        pieces,
        design.n_jobs if len(pieces) > _FEW_FOLDS and not is_small(design) else 1,
    )

    def get(k: int) -> Fold:
        chosen = members[k]
        if chosen is None:
            return _measured(design, splits[k], layout, precise, k)
        train = merge([parts[i] for i in chosen])
        return _checked(Fold(train, parts[k], layout, design.take(pieces[k])), k)

    return Folds(merge(parts), len(splits), get)


def held_out_errors(test: Design | CrossProducts, fits: Solution) -> tuple[Floats, bool]:
    """Return each fit's mean squared error, and whether any lacks precision.

    With k targets, fit i is of target i mod k.
    """
    if (k := test.n_targets) > 1:
        each = [
            held_out_errors(
                test.for_target(t),
                Solution(fits.coef[t::k], fits.intercept[t::k], columns=fits.columns),
            )
            for t in range(k)
        ]
        return np.column_stack([mse for mse, _ in each]).ravel(), any(coarse for _, coarse in each)
    if isinstance(test, Design):
        residuals = test.targets() - predictions(test, fits)
        return np.average(residuals**2, axis=0, weights=test.row_weights()), False
    p, coef = test.n_features, np.ascontiguousarray(fits.full_coef(test.n_features))
    squares = kernels.Gram(test.scatter[:1], p, p).sums_of_squares(coef)
    misses = test.means[p] - np.einsum("kj,j->k", coef, test.means[:p]) - fits.intercept
    coarse = lacks_precision(test, coef, squares + test.weight * misses**2)
    if coarse and test.precise:
        squares = kernels.Gram(test.scatter, p, p).sums_of_squares(coef)
    return squares / test.weight + misses**2, coarse and not test.precise


def predictions(design: Design, fits: Solution) -> Floats:
    """Return one column of predictions per fit, reading only the features that it uses."""
    if fits.columns is not None and len(fits.columns) and design.is_in_one_matrix:
        design, coef = design.select(fits.columns), fits.coef
    else:
        coef = fits.full_coef(design.n_features)
    return design.predict(coef, fits.intercept, (len(coef),))


def standard_error(errors: Floats) -> Any:
    """Return the standard error of the mean over the folds, which are the last axis."""
    if (n_folds := errors.shape[-1]) < 2:
        raise ValueError('rule="1se" needs at least two folds.')
    return errors.std(axis=-1, ddof=1) / np.sqrt(n_folds)


def one_standard_error(errors: Floats, best: int) -> Mask:
    """Return which candidates (rows) err, over the folds (columns), within an SE of the best."""
    close: Mask = errors.mean(axis=1) <= errors[best].mean() + standard_error(errors[best])
    return close
