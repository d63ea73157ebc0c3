"""Cross-validation folds, as merged moments where that saves reading the rows again."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastreg._backend import kernels
from fastreg._data.design import Design
from fastreg._measuring import is_small, measure
from fastreg._parallel import run
from fastreg._recoding import Layout
from fastreg._solvers.elastic_net import lacks_precision
from fastreg._solvers.solution import Solution
from fastreg._sums import Sums, merge
from fastreg._typing import Floats, Indices, Mask

Rows: TypeAlias = slice | Indices
_FEW_FOLDS = 20  # more folds keep their own moments only if those are smaller than their rows


class Split(NamedTuple):
    """Rows to train on, where None means all but the test rows, and rows to test on."""

    train: Indices | None
    test: Rows

    def train_rows(self, n_rows: int) -> Indices:
        """Return the training rows."""
        return np.delete(np.arange(n_rows), self.test) if self.train is None else self.train

    def test_rows(self, n_rows: int) -> Indices:
        """Return the test rows."""
        return np.arange(*self.test.indices(n_rows)) if isinstance(self.test, slice) else self.test


def read_splits(cv: Any, X: Any, y: Any, groups: Any, n_rows: int) -> list[Split]:
    """Return the splits of a fold count (5 for None), a splitter or a list of index pairs."""
    if cv is None or (isinstance(cv, Integral) and not isinstance(cv, bool)):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold().")
        n_folds = 5 if cv is None else int(cv)
        if not 2 <= n_folds <= n_rows:
            raise ValueError(f"cv must be from 2 to n_samples={n_rows} folds, not {n_folds}.")
        size, longer = divmod(n_rows, n_folds)
        edges = [k * size + min(k, longer) for k in range(n_folds + 1)]
        return [Split(None, slice(edges[k], edges[k + 1])) for k in range(n_folds)]
    if hasattr(cv, "split") and not isinstance(cv, str):
        cv = cv.split(X, y) if groups is None else cv.split(X, y, groups)
    if not isinstance(cv, Iterable) or isinstance(cv, str):
        raise TypeError(f"cv must be a number, a splitter or a list of splits, not {cv!r}.")
    splits = [Split(_read_rows(train, n_rows), _read_rows(test, n_rows)) for train, test in cv]
    if not splits:
        raise ValueError("cv gave no splits. A generator can be used only once; pass a list.")
    return splits


def _read_rows(rows: Any, n_rows: int) -> Indices:
    index = np.asarray(rows)
    if index.dtype == bool and index.shape == (n_rows,):
        index = np.flatnonzero(index)
    if index.ndim != 1 or not len(index) or index.dtype.kind not in "iu":
        raise ValueError("Each split in cv needs a non-empty list of training and of test rows.")
    if index.min() < 0 or index.max() >= n_rows:
        raise ValueError(f"A split in cv names rows outside 0 to {n_rows - 1}.")
    return np.ascontiguousarray(index, dtype=np.intp)


class Fold(NamedTuple):
    """One fold's data, under the layout that its training rows decided."""

    train: Design | Sums
    test: Design | Sums
    layout: Layout
    test_rows: Design | None = None  # unless it came from a stream


class Folds(NamedTuple):
    """All the data, and its folds on demand."""

    whole: Design | Sums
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
        if not (data.n_rows if isinstance(data, Sums) else data.row_weights().any()):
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


def partition(splits: list[Split], n: int) -> tuple[list[Rows], list[list[int] | None]] | None:
    """Return the test sets and the other rows, and which of those each training set is made of."""
    count, pieces = len(splits), [split.test for split in splits]
    if all(split.train is None and isinstance(split.test, slice) for split in splits):
        return pieces, [[i for i in range(count) if i != k] for k in range(count)]
    labels = np.full(n, count, dtype=np.min_scalar_type(count))
    for k, split in enumerate(splits):
        labels[split.test] = k
    sizes = np.bincount(labels, minlength=count + 1)
    if any(len(split.test_rows(n)) != size for split, size in zip(splits, sizes, strict=False)):
        return None
    if sizes[count]:
        pieces.append(np.flatnonzero(labels == count))
    members: list[list[int] | None] = []
    for split in splits:
        rows, held = split.train_rows(n), np.zeros(n, dtype=bool)
        held[rows] = True
        counts = np.bincount(labels[held], minlength=count + 1)
        whole = counts.sum() == len(rows) and ((counts == 0) | (counts == sizes)).all()
        members.append(np.flatnonzero(counts).tolist() if whole else None)
    return pieces, members


def held_out_errors(test: Design | Sums, fits: Solution) -> tuple[Floats, bool]:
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
