"""The one form in which solvers see data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._data.arrays import check_finite, unusable_values
from fastreg._data.codes import Codes, one_hot
from fastreg._data.computed import Computed
from fastreg._data.sparse import Compressed, as_sparse_columns
from fastreg._runtime.backend import kernels
from fastreg._runtime.parallel import TASK_VALUES, row_spans, run, spans

_EPS, _EPS32 = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)
_TERM_RESOLUTION = 64 * _EPS
_DENSE_WIDTH = 2  # features per numeric one, up to which codes are joined to those densely
_ROWS_PER_TASK = 96  # of a product with several fits


class Unseen(NamedTuple):
    """Rows whose level of one text column training never saw.

    Their indicators stand at the training means, so that they get the mean effect of the levels.
    """

    rows: Mask  # of the stored rows
    features: slice
    shares: Floats  # of the training weight, for each of those features


@dataclass(slots=True)
class Design:
    """Features, targets and weights, left where and how the caller stores them."""

    n_rows: int
    n_features: int
    parts: tuple[
        tuple[int, Any], ...
    ]  # arrays, `Chunks` or `Computed`, each with its first column's position
    sparse: Compressed | None = None  # of full width, empty where a part lies
    y: Array | None = None
    weights: Floats | None = None
    rows: Indices | None = None  # a selection of the stored rows
    expansion: tuple[Floats, Floats, Indices] | None = None  # polynomial terms; see `Table`
    names: Callable[[int], Any] | None = None  # of each feature
    n_jobs: int | None = None
    first_resolution: float | Floats | None = None  # of features since copied to another dtype
    unseen: tuple[Unseen, ...] = ()  # which have no level in `codes`; see `filled`
    codes: tuple[Codes, ...] = ()  # in the features' order, and never beside `sparse`
    incomplete: Mask | None = None  # stored rows with stand-in values, whose predictions are NaN

    @classmethod
    def of(cls, matrix: Array | Compressed, n_jobs: int | None = None) -> Design:
        """Wrap one checked matrix."""
        if isinstance(matrix, np.ndarray):
            n_rows, n_features = matrix.shape
            return cls(n_rows, n_features, ((0, matrix),), n_jobs=n_jobs)
        shape = len(matrix.indptr) - 1, matrix.length
        n_rows, n_features = shape if matrix.by_rows else shape[::-1]
        return cls(n_rows, n_features, (), matrix, n_jobs=n_jobs)

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one row of y."""
        return () if self.y is None else self.y.shape[1:]

    @property
    def n_targets(self) -> int:
        """The number of columns of y."""
        return 0 if self.y is None else self.y.shape[1] if self.y.ndim == 2 else 1

    @property
    def is_one_matrix(self) -> bool:
        """Whether the features are all the rows of one dense or sparse matrix."""
        return self.rows is None and self.is_in_one_matrix

    @property
    def is_in_one_matrix(self) -> bool:
        """Whether the features are some or all of the rows of one dense or sparse matrix."""
        n_matrices = len(self.parts) + (self.sparse is not None) + len(self.unseen)
        return self.expansion is None and n_matrices == 1 and self._is_plain

    @property
    def _is_plain(self) -> bool:
        return not self.codes and all(isinstance(part, np.ndarray) for _, part in self.parts)

    @property
    def is_sparse(self) -> bool:
        """Whether the stored features leave out their zeros."""
        return self.sparse is not None or bool(self.codes)

    @property
    def row_values(self) -> float:
        """The number of values in an average row."""
        if (self.sparse is None and not self.codes) or self.expansion is not None:
            return self.n_features
        n_entries: float = len(self.codes)
        if sparse := self.sparse:
            n_entries = sparse.n_entries / max(
                len(sparse.indptr) - 1 if sparse.by_rows else sparse.length, 1
            )
        return float(1 + sum(part.shape[1] for _, part in self.parts) + 3 * n_entries)

    @property
    def resolution(self) -> float | Floats:
        """The relative precision that each feature was stored in."""
        if self.expansion is not None:  # terms are computed exactly from the stored values
            return _TERM_RESOLUTION
        if self.first_resolution is not None:
            return self.first_resolution
        if len(self.parts) == 1 and self.sparse is None and not self.codes:
            return _EPS32 if self.parts[0][1].dtype.char == "f" else _EPS
        coarse = [(at, part.shape[1]) for at, part in self.parts if part.dtype.char == "f"]
        resolution = np.full(
            self.n_features, max(_EPS, self.sparse.resolution if self.sparse else 0)
        )
        for at, width in coarse:
            resolution[at : at + width] = _EPS32
        return resolution

    def table(self) -> kernels.Table:
        """Return the kernels' view."""
        if self.unseen:
            return self.filled().table()
        sparse = self.sparse and self.sparse.oriented(by_rows=True).arrays
        return kernels.Table(
            self.n_rows,
            self.n_features,
            self.parts,
            sparse,
            self.y,
            self.weights,
            self.rows,
            self.expansion,
            self.codes,
        )

    def plain(self) -> Design:
        """Return the design in arrays and sparse rows alone, without chunks or codes."""
        if self._is_plain:
            return self
        sparse = one_hot(self.codes, self.n_features) if self.codes else self.sparse
        parts = tuple((at, np.asarray(part)) for at, part in self.parts)
        return replace(self, parts=parts, sparse=sparse, codes=())

    @property
    def factors(self) -> list[Codes]:
        """The codes that are indicators."""
        return [one for one in self.codes if one.times is None]

    def dense_features(self) -> tuple[Design, Indices]:
        """Return the design of the features other than `factors`, and their positions."""
        kept = np.ones(self.n_features, dtype=bool)
        for one in self.factors:
            kept[one.features] = False
        positions, codes = np.flatnonzero(kept), []
        parts = tuple((int(np.searchsorted(positions, at)), part) for at, part in self.parts)
        for one in (one for one in self.codes if one.times is not None):
            first = int(np.searchsorted(positions, one.features.start))
            lookup = np.where(one.lookup < 0, -1, one.lookup + np.int32(first - one.features.start))
            codes.append(one._replace(lookup=lookup, features=slice(first, first + one.n_features)))
        design = replace(
            self, n_features=len(positions), parts=parts, codes=tuple(codes), unseen=()
        )
        design.first_resolution = np.broadcast_to(self.resolution, self.n_features)[positions]
        design.names = partial(_name_at, self.names, positions)
        return design, positions

    @property
    def counts_unseen(self) -> bool:
        """Whether some row of positive weight has an unseen level."""
        return any(self.row_weights()[self.chosen(one.rows)].any() for one in self.unseen)

    def filled(self) -> Design:
        """Return the design with the indicators of unseen levels written out."""
        if not self.unseen:
            return self
        from scipy.sparse import csr_array

        plain = self.plain()
        assert plain.sparse is not None
        n_entries = sum(int(rows.sum()) * len(shares) for rows, _, shares in self.unseen)
        check_memory(4 * n_entries, "The rows with unseen levels", "Pass fewer rows at once.")
        means = np.zeros((len(self.unseen), plain.sparse.length))
        for row, (_, features, shares) in zip(means, self.unseen, strict=True):
            row[features] = shares
        marks = csr_array(np.column_stack([rows for rows, _, _ in self.unseen]))
        matrix = plain.sparse.matrix() + marks @ csr_array(means)
        matrix.sort_indices()
        return replace(plain, sparse=Compressed.of(matrix), unseen=())

    def by_rows(self) -> Design:
        """Return the design that is quickest to read row by row, again and again."""
        if self.sparse is None:
            return self
        return replace(self, sparse=self.sparse.oriented(by_rows=True))

    def take(self, rows: slice | Indices) -> Design:
        """Return some rows, without copying features."""
        parts, sparse, y, weights, chosen = self.parts, self.sparse, self.y, self.weights, None
        unseen, codes = self.unseen, self.codes
        if not isinstance(rows, slice) or self.rows is not None:
            chosen = np.ascontiguousarray(rows if self.rows is None else self.rows[rows], np.intp)
            n_rows = len(chosen)
        else:
            start, stop, _ = rows.indices(self.n_rows)
            n_rows, parts = stop - start, tuple((at, part[rows]) for at, part in parts)
            y, weights = (None if values is None else values[rows] for values in (y, weights))
            if sparse is not None:
                sparse = sparse.oriented(by_rows=True)
                sparse = sparse._replace(indptr=sparse.indptr[start : stop + 1])
            unseen = tuple(one._replace(rows=one.rows[rows]) for one in unseen)
            codes = tuple(one.take(rows) for one in codes)
        rest = self.expansion, self.names, self.n_jobs, self.first_resolution, unseen, codes
        return Design(n_rows, self.n_features, parts, sparse, y, weights, chosen, *rest)

    def gathered(self) -> Design:
        """Return a selection of rows as a copy, in which codes stay codes."""
        if self.rows is None:
            return self
        if not self.codes or self.unseen or self.expansion is not None:
            return self.consolidated()
        y, weights = (None if x is None else x[self.rows] for x in (self.y, self.weights))
        parts = tuple((at, part[self.rows]) for at, part in self.parts)
        codes = tuple(one.take(self.rows) for one in self.codes)
        return replace(self, parts=parts, codes=codes, y=y, weights=weights, rows=None)

    def select(self, columns: Indices) -> Design:
        """Return a copy of some columns."""
        if self.factors and self.expansion is None:
            dense, positions = self.dense_features()
            if len(columns) and np.isin(columns, positions).all():
                return dense.select(np.searchsorted(positions, columns))
        if not self.is_in_one_matrix:
            return self.consolidated().select(columns)
        matrix: Array | Compressed
        if self.sparse is None:
            matrix = self.parts[0][1][:, columns]
        else:
            some = self.sparse.matrix()[:, columns]
            some.sort_indices()
            matrix = Compressed.of(some, self.sparse.resolution)
        resolution = np.broadcast_to(self.resolution, self.n_features)[columns]
        return replace(
            Design.of(matrix, self.n_jobs),
            n_rows=self.n_rows,
            y=self.y,
            weights=self.weights,
            rows=self.rows,
            first_resolution=resolution,
        )

    def widened(self, columns: Floats) -> Design:
        """Return the design with more features, whose values are exact."""
        rows = self if self.expansion is None and self.rows is None else self.consolidated()
        rows, p = rows.filled().by_rows(), self.n_features + columns.shape[1]
        sparse, parts = (
            rows.sparse and rows.sparse._replace(length=p),
            (*rows.parts, (self.n_features, columns)),
        )
        resolution = np.pad(
            np.broadcast_to(rows.resolution, self.n_features), (0, columns.shape[1])
        )
        return replace(
            rows, n_features=p, parts=parts, sparse=sparse, names=None, first_resolution=resolution
        )

    def chosen(self, values: Array) -> Array:
        """Return the selected rows of something that has one entry per stored row."""
        return values if self.rows is None else values[self.rows]

    def targets(self) -> Floats:
        """Return y as a float64 matrix."""
        assert self.y is not None
        return self.chosen(self.y).astype(np.float64, copy=False).reshape(self.n_rows, -1)

    def row_weights(self) -> Floats:
        """Return each row's weight."""
        return np.ones(self.n_rows) if self.weights is None else self.chosen(self.weights)

    def weighted(self, weights: Floats) -> Design:
        """Return the design with other weights, several times sooner than `replace` would."""
        first = self.n_rows, self.n_features, self.parts, self.sparse, self.y
        rest = self.rows, self.expansion, self.names, self.n_jobs, self.first_resolution
        return Design(*first, weights, *rest, self.unseen, self.codes, self.incomplete)

    def for_target(self, k: int) -> Design:
        """Return the design with one of its targets."""
        return self if self.y is None or self.y.ndim == 1 else replace(self, y=self.y[:, k])

    def consolidated(self) -> Design:
        """Return the rows as one dense matrix or one set of compressed columns."""
        if self.unseen:
            return self.filled().consolidated()
        n_dense = sum(part.shape[1] for _, part in self.parts)
        has_many_levels = self.codes and self.n_features > _DENSE_WIDTH * n_dense
        if (self.sparse or has_many_levels) and self.expansion is None and not self._is_plain:
            return self.plain().consolidated()
        if self.sparse is not None and self.expansion is None:
            matrix: Array | Compressed = self._sparse_columns(self.sparse)
        elif self.is_one_matrix:
            return self
        else:
            check_memory(self.n_rows * self.n_features, "Joining the columns", "Use fewer.")
            matrix = self.table().read(0, self.n_rows)
            if np.max(self.resolution) == _EPS32 == np.min(self.resolution) and not self.expansion:
                matrix = matrix.astype(np.float32)
        return replace(
            Design.of(matrix, self.n_jobs),
            y=None if self.y is None else self.chosen(self.y),
            weights=None if self.weights is None else self.row_weights(),
            names=self.names,
            first_resolution=self.resolution,
        )

    def transposed(self) -> Design:
        """Return the features of a `consolidated` design as rows."""
        sparse = self.sparse and self.sparse._replace(by_rows=True)
        return Design.of(sparse or self.parts[0][1].T, self.n_jobs)

    def _sparse_columns(self, sparse: Compressed) -> Compressed:
        if not self.parts and self.rows is None:
            return sparse.oriented(by_rows=False)
        from scipy.sparse import hstack

        stored = sparse.matrix() if self.rows is None else sparse.matrix()[self.rows]
        stored, blocks, end = stored.tocsc(), [], 0
        for at, part in self.parts:
            blocks += [stored[:, end:at], as_sparse_columns(self.chosen(part))]
            end = at + part.shape[1]
        joined: Any = hstack([*blocks, stored[:, end:]], format="csc") if blocks else stored
        joined.sort_indices()
        return Compressed.of(joined, sparse.resolution)

    def predict(self, coef: Floats, intercept: Any, shape: tuple[int, ...] = ()) -> Floats:
        """Return X @ coef.T + intercept, with rows of the given shape."""
        if self.unseen:
            out: Floats = replace(self, unseen=()).predict(coef, intercept, shape)
            for rows, features, shares in self.unseen:
                out[self.chosen(rows)] += np.einsum("...j,j->...", coef[..., features], shares)
            return out
        if self.sparse and not self.sparse.by_rows and self.is_one_matrix:
            product = self.sparse.matrix() @ np.asarray(coef).T + intercept  # beats converting
            out = product.reshape(self.n_rows, *shape)
            finite = bool(np.isfinite(out).all())
        else:
            table, out = self.table(), np.empty((self.n_rows, *shape))
            if (self.n_rows + out.size // 8) * self.n_features < 2 * TASK_VALUES:
                finite = kernels.predict(table, coef, intercept, out, 0, self.n_rows)
            else:
                finite = all(
                    run(
                        lambda span: kernels.predict(table, coef, intercept, out, *span),
                        self._prediction_spans(out[0].size),
                        self.n_jobs,
                    )
                )
        if not finite:
            self.check_finite()
            raise ValueError("The predictions overflow float64. Check X for huge values.")
        return out

    def _prediction_spans(self, n_fits: int) -> list[tuple[int, int]]:
        work = self.row_values * (1 + n_fits // 8)
        if n_fits == 1:
            return row_spans(self.n_rows, work)
        # Each task rearranges the coefficients, so it must read much more than those.
        least = min(_ROWS_PER_TASK * self.n_features / self.row_values, self.n_rows // 2)
        return row_spans(self.n_rows, work, least)

    def name(self, j: int) -> str:
        """Refer to a feature or, past the last, a target in a message."""
        if j >= self.n_features:
            return "y" if self.n_targets == 1 else f"column {j - self.n_features} of y"
        if self.expansion is not None and j >= len(self.expansion[0]):
            return f"polynomial term {j}"
        return f"column {j if self.names is None else repr(self.names(j))} of X"

    def check_finite(self) -> None:
        """Raise for a NaN or infinity. Passes call this only once their sums show one."""
        factors = [(one.features.start, one.times) for one in self.codes if one.times is not None]
        for at, part in (*self.parts, *factors):
            for start, stop in spans(len(part), 2**20 / part.shape[1]):
                if len(bad := np.argwhere(~np.isfinite(np.asarray(part[start:stop])))):
                    i, j = bad[0].tolist()
                    if isinstance(part, Computed):
                        raise part.error_at(start + i)
                    raise unusable_values(self.name(at + j), np.asarray(part)[:, j], start + i)
        if self.sparse and not np.isfinite(self.sparse.values).all():
            entries = self.sparse.matrix().tocoo()
            for e in np.flatnonzero(~np.isfinite(entries.data))[:1]:
                column = np.zeros(entries.shape[0])
                held = entries.col == entries.col[e]
                column[entries.row[held]] = entries.data[held]
                raise unusable_values(self.name(entries.col[e]), column, entries.row[e])
        if self.y is not None:
            check_finite(self.y, "y")


def _name_at(names: Callable[[int], Any] | None, positions: Indices, j: int) -> Any:
    return names(int(positions[j])) if names else int(positions[j])
