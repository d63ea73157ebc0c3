"""A regression for every row, over the window that ends there."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._base.checks import check_flag, check_integer, check_jobs, check_number
from fastreg._base.docs import documented
from fastreg._base.report import Report
from fastreg._base.types import Array, Features, Floats, Indices, Target, Weights
from fastreg._data.chunks import as_part
from fastreg._data.containers import is_frame
from fastreg._data.design import Design
from fastreg._data.frames import Frame, default_names, split_columns
from fastreg._data.groups import labels_for, read_groups, split_groups
from fastreg._data.levels import combine_codes
from fastreg._data.names import column_names
from fastreg._data.times import check_sorted, is_duration, read_duration, read_times, tick_of
from fastreg._data.values import TEXT
from fastreg._runtime.backend import kernels
from fastreg._solvers.rolling import Model, Windows, fit_rolling
from fastreg._terms.reading import read_outcome, read_source

_SHOWN_ROWS = 5  # at each end of a printed result


@dataclass(frozen=True, repr=False, eq=False)
class RollingFit(Report):
    """The fits of `rolling`: one for each row of X, in that order.

    Attributes
    ----------
    terms : list of str
        The name of each column of `coef`.
    coef : ndarray of shape (n, n_features)
        From the window that ends with the row. NaN if that has too few rows.
    intercept : ndarray of shape (n,)
    forecast : ndarray of shape (n,)
        The row's y as predicted by the fit of the row before it in its group.
    stderr : ndarray of shape (n, n_features) or None
        NaN for a term that the window's rows do not determine.
    intercept_stderr : ndarray of shape (n,) or None
    time : ndarray of shape (n,) or None
        In UTC, if it had a time zone.
    groups : list or None
        The sorted labels; tuples, if `by` had several columns.
    group_codes : ndarray of shape (n,) or None
        Each row's position in `groups`.
    """

    terms: list[str]
    coef: Floats
    intercept: Floats
    forecast: Floats
    stderr: Floats | None
    intercept_stderr: Floats | None
    time: Array | None
    group_codes: Indices | None
    _keys: dict[str, tuple[Array, Indices]]  # each `by` column's labels and codes
    _description: str
    _index: Any = None  # of a pandas X

    @property
    def groups(self) -> list[Any] | None:
        """The sorted labels of the groups."""
        if self.group_codes is None:
            return None
        rows = np.unique(self.group_codes, return_index=True)[1]
        labels = [names[codes[rows]].tolist() for names, codes in self._keys.values()]
        return labels[0] if len(labels) == 1 else list(zip(*labels, strict=True))

    def to_frame(self, library: str = "pandas") -> Any:
        """Return the groups, times, coefficients, forecasts and any standard errors as a frame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"
            A pandas frame has the index of a pandas X.

        Returns
        -------
        data frame
        """
        import narwhals

        columns = {
            name: values.tolist() if values.dtype == object else values
            for name, values in self._columns().items()
        }
        frame = narwhals.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]
        return frame if self._index is None or library != "pandas" else frame.set_axis(self._index)

    def _columns(self, rows: slice | Indices = slice(None)) -> dict[str, Any]:
        named = [(name, labels[codes[rows]]) for name, (labels, codes) in self._keys.items()]
        if self.time is not None:  # frames have no unit coarser than these
            is_coarse = self.time.dtype.kind in "mM" and tick_of(self.time.dtype) > 10**6
            unit = f"{self.time.dtype.kind}8[ms]" if is_coarse else self.time.dtype
            named.append(("time", self.time[rows].astype(unit)))
        terms = ["intercept", *self.terms]
        named += zip(terms, [self.intercept[rows], *self.coef[rows].T], strict=True)
        named.append(("forecast", self.forecast[rows]))
        if self.stderr is not None and self.intercept_stderr is not None:
            errors = self.intercept_stderr[rows], *self.stderr[rows].T
            named += zip([f"{term}_stderr" for term in terms], errors, strict=True)
        columns: dict[str, Any] = {}
        for name, values in named:
            while name in columns:
                name += "_"
            columns[name] = values
        return columns

    def _cells(self) -> tuple[list[list[str]], list[bool]]:
        n = len(self.coef)
        rows = np.unique(np.r_[: min(_SHOWN_ROWS, n), max(n - _SHOWN_ROWS, 0) : n])
        columns = {"": rows} | self._columns(rows)
        if self.time is not None and self.time.dtype.kind in "mM":
            times, name = self.time[rows], list(columns)[len(self._keys) + 1]
            is_date = times.dtype.kind == "M"
            columns[name] = np.datetime_as_string(times, "auto") if is_date else times.astype(str)
        cells, is_text = _Rows(columns)._cells()
        if len(rows) < n:
            cells.insert(1 + _SHOWN_ROWS, ["..."] * len(columns))
        return cells, is_text

    def _notes(self) -> list[str]:
        n_fitted = np.count_nonzero(~np.isnan(self.intercept))
        return [f"{self._description}: {n_fitted:,} of {len(self.coef):,} rows have a fit."]


@dataclass(frozen=True, repr=False, eq=False)
class _Rows(Report):
    columns: dict[str, Any]

    def _columns(self) -> dict[str, Any]:
        return self.columns


@documented
def rolling(
    X: Features,
    y: Target | str,
    window: Any = None,
    *,
    half_life: Any = None,
    time: Any = None,
    by: Any = None,
    sample_weight: Weights | str = None,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    min_rows: int | None = None,
    stderr: bool = False,
    n_jobs: int | None = None,
) -> RollingFit:
    """Fit least squares or ridge to the window that ends at each row.

    Each fit is as exact as `LinearRegression` or `Ridge` on that window's rows alone, and no result
    depends on a later row. A row with a NaN is left out of the fits, but keeps its place.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, n_features)
        Numbers. A column that another argument names is not a feature.
    y : array-like of shape (n,) or str
    window : int, timedelta or str, optional
        A number of rows, or a length of time such as ``"30D"``: the rows up to this one that are
        less than that much older. By default the window expands from the first row.
    half_life : float, timedelta or str, optional
        Instead of `window`: the rows, or the time, over which a row's weight halves.
    time : array-like of shape (n,) or str, optional
        Dates or timestamps, which must not decrease within a group.
    by : array-like of shape (n,), str, or a list of those, optional
        The groups, each of which has its own windows. Their rows may be interleaved.
    sample_weight : array-like of shape (n,) or str, optional
    alpha : float, default=0
        The strength of a ridge penalty, as in `Ridge`.
    fit_intercept : bool, default=True
    min_rows : int, optional
        A window with fewer complete rows of positive weight gives NaN. By default, one more than
        the number of coefficients and intercept, or all of a window of fewer rows.
    stderr : bool, default=False
        Also give standard errors, for independent errors of variance proportional to
        ``1 / sample_weight``. Not with `alpha`.
    n_jobs : int, optional
        Threads; by default, all the cores that the process may use. It never changes a result.

    Returns
    -------
    RollingFit
        With `coef`, `intercept` and `forecast` for each row, `terms`, and `to_frame`.

    Examples
    --------
    >>> import fastreg as fr
    >>> r = fr.rolling([[0], [1], [2], [3], [4]], [0, 1, 2, 5, 8], window=3)
    >>> r.coef.ravel().round(9).tolist()
    [nan, nan, 1.0, 2.0, 3.0]
    >>> r.forecast.round(2).tolist()
    [nan, nan, nan, 3.0, 6.67]
    """
    alpha, centre = check_number("alpha", alpha), check_flag("fit_intercept", fit_intercept)
    if check_flag("stderr", stderr) and alpha:
        raise ValueError("Ridge coefficients are biased, so they have no stderr. Use alpha=0.")
    kinds = _split_by(X, by)
    design, terms = _read_rows(X, y, sample_weight, [time, *kinds], check_jobs(n_jobs))
    keys, codes = _read_keys(X, kinds, design.n_rows)
    times = None if time is None else read_times(labels_for(X, time, "time"), design.n_rows)
    order, edges = None, np.array([0, design.n_rows])
    if codes is not None:
        order, edges = kernels.sort_by_group(codes, int(codes.max()) + 1)
        design = design.take(order)
    ordered = times if times is None or order is None else times[order]
    if ordered is not None:
        check_sorted(ordered, order, edges)
    windows = _read_windows(window, half_life, ordered, edges)
    p, most = design.n_features, windows.length if windows.times is None else 0
    least = min(p + centre + 1, most or math.inf) if min_rows is None else min_rows
    if (least := check_integer("min_rows", least)) > most > 0:
        raise ValueError(f"min_rows is {least}, but a window has only {most} rows.")
    model = Model(alpha, centre, min(least, design.n_rows + 1), np.full(p, design.resolution))
    out = fit_rolling(design, windows, model, has_errors=stderr)
    errors = (out[:, p + 2 : -1], out[:, -1]) if stderr else (None, None)
    description = _describe(window, half_life, None if codes is None else len(edges) - 1)
    index = X.index if hasattr(X, "iloc") else None
    fits = out[:, :p], out[:, p], out[:, p + 1], errors[0], errors[1]
    return RollingFit(terms, *fits, times, codes, keys, description, index)


def _split_by(X: Features, by: Any) -> list[Any]:
    """Return each kind of group in `by`: a column's name, or labels."""
    if by is None or isinstance(by, str):
        return [] if by is None else [by]
    is_text = isinstance(by, list | tuple) and all(isinstance(one, str) for one in by)
    if is_text and is_frame(X) and {*by} <= {*column_names(X)}:
        return list(by)
    return split_groups(by, X.shape[0] if hasattr(X, "shape") else len(X))


def _read_rows(
    X: Features, y: Any, sample_weight: Any, others: list[Any], n_jobs: int | None
) -> tuple[Design, list[str]]:
    """Return the rows with their gaps, and the features' names. Named columns are no features."""
    named = [one for one in (y, sample_weight, *others) if isinstance(one, str)]
    features = split_columns(X, list(dict.fromkeys(named)))[0] if named else X
    source = read_source(features, n_jobs, by_columns=False)
    if isinstance(source, Frame):
        if text := [column.name for column in source.columns if column.kind == TEXT]:
            raise TypeError(
                f"Column {text[0]!r} holds text. Name it in by or time, drop it, or turn it into "
                "columns of 0 and 1."
            )
        terms = [column.name for column in source.columns]
        parts = tuple(enumerate(as_part(column.values) for column in source.columns))
        parts = parts if source.matrix is None else ((0, source.matrix),)
        source = Design(source.n_rows, len(terms), parts)
    else:
        terms = default_names(source.n_features)
    if not (source.n_rows and terms):
        raise ValueError(f"X needs a row and a feature, but has {source.n_rows} and {len(terms)}.")
    y, sample_weight = labels_for(X, y, "y"), labels_for(X, sample_weight, "sample_weight")
    y, weights = read_outcome(X, y, sample_weight, source.n_rows, may_be_missing=True)
    if y.size != len(y):
        raise ValueError(f"y must be one target, but has shape {y.shape}. Pass each in turn.")
    if weights is not None and not (weights > 0).any():
        raise ValueError("sample_weight is zero or missing for every row.")
    design = replace(source.by_rows(), y=y, weights=weights, names=terms.__getitem__, n_jobs=n_jobs)
    return design, terms


def _read_keys(
    X: Features, kinds: list[Any], n_rows: int
) -> tuple[dict[str, tuple[Array, Indices]], Indices | None]:
    """Return each kind of group's labels and codes, and the code of each row's combination."""
    keys = {}
    for k, kind in enumerate(kinds):
        name = kind if isinstance(kind, str) else "group" if len(kinds) == 1 else f"group_{k}"
        keys[name] = read_groups(labels_for(X, kind, "by"), n_rows, "by", check_spelling=True)
    if len(keys) < 2:
        return keys, next((codes for _, codes in keys.values()), None)
    labels, codes = zip(*reversed(keys.values()), strict=True)
    return keys, combine_codes(codes, [*map(len, labels)])[1].astype(np.intp)


def _read_windows(window: Any, half_life: Any, times: Array | None, edges: Indices) -> Windows:
    """Return the windows that the arguments ask for. A number always counts rows."""
    if window is not None and half_life is not None:
        raise ValueError("Give a window or a half_life, not both.")
    name, value = ("half_life", half_life) if window is None else ("window", window)
    if value is None:
        return Windows(edges)
    if not is_duration(value):
        if window is None:
            return Windows(edges, half_life=check_number(name, value, strict=True))
        return Windows(edges, length=min(check_integer(name, value), 2**63))
    nanoseconds = read_duration(value, name)
    if times is None or times.dtype.kind not in "mM":
        raise ValueError(f"{name}={value!r} is a length of time, so it needs dates in time=.")
    ticks, clock = nanoseconds / tick_of(times.dtype), times.view(np.int64)
    if window is None:
        return Windows(edges, clock, half_life=float(ticks))
    return Windows(edges, clock, min(math.ceil(ticks), 2**64 - 1))


def _describe(window: Any, half_life: Any, n_groups: int | None) -> str:
    name, value = ("Half-life", half_life) if window is None else ("Window", window)
    text = f"{name} of {value}{'' if is_duration(value) else ' rows'}"
    return ("Expanding window" if value is None else text) + (
        "" if n_groups is None else f", in {n_groups:,} group{'s' * (n_groups > 1)}"
    )
