"""The methods that take rows in batches. An estimator lists those that it has."""

import operator
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

from fastreg._base.docs import documented
from fastreg._base.progress import progress
from fastreg._base.types import Features, Target, Weights
from fastreg._data.containers import is_frame
from fastreg._data.names import select_columns
from fastreg._data.sources import as_batches
from fastreg._moments.stream import Stream
from fastreg._moments.training import Recipe
from fastreg._runtime.parallel import lock_of
from fastreg._terms.formula.parsing import parse, split_beside
from fastreg._terms.formula.syntax import Formula
from fastreg._terms.powers import Powers
from fastreg._terms.statistics import ROWS_SO_FAR
from fastreg.estimators.linear import LinearModel

_FEW_VALUES = 2**15
_JOINED_BYTES, _MOST_JOINED = 2**26, 256  # of Arrow batches that are read as one table


def fit_batches[Model: LinearModel](
    self: Model,
    batches: Any,
    target: str | list[str] | None = None,
    sample_weight: str | None = None,
    *,
    verbose: bool = False,
) -> Model:
    """Fit to a stream in one pass, in memory that does not grow with its length.

    Parameters
    ----------
    batches : iterable or lazy table
        Of ``(X, y)`` or ``(X, y, sample_weight)`` tuples, or of frames. Or a Polars `LazyFrame`, a
        DuckDB relation, an Arrow dataset or `ParquetFile`, or anything with Arrow's stream
        protocol.
    target : str or list of str, optional
        For frames, the column or columns to predict, unless a formula has a left side.
    sample_weight : str, optional
        For frames, the column of weights.
    verbose : bool, default=False
        Count the rows on a progress bar. So does the model's own `verbose`, if it has one.

    Returns
    -------
    self
    """
    empty, has_response = self._new_stream(self.n_jobs), self._has_response()
    parts = [empty]  # sums by level wait for others of their size, so that merging takes n log n

    def summarise(batch: Any, k: int) -> Any:
        with _naming(f"In batch {k} (counting from 0)"):
            return empty.updated(*_unpack(batch, target, sample_weight, self.formula, has_response))

    def wanted(names: tuple[str, ...]) -> Collection[str]:
        if self.formula is None:
            return names
        used = parse(self.formula, names).absorbing(self._absorbed()).all_columns()
        targets = [target] if isinstance(target, str) else target or []
        return [*used, *([sample_weight] if sample_weight else ()), *targets]

    batches = _counted(as_batches(batches, wanted), verbose or getattr(self, "verbose", False))
    for first, some in _runs(batches):
        try:
            parts.append(summarise(some[0] if len(some) == 1 else _as_table(some), first))
        except ValueError, TypeError:
            for k, batch in enumerate(some[len(some) == 1 :], first):  # to name the one at fault
                summarise(batch, k)
            raise
        is_next = len(parts) == 2  # else a conflict may show some batches after it began
        place = f"In batch {first}" if is_next else f"By batch {first + len(some) - 1}"
        while (
            len(parts) > 1
            and parts[-2].n_level_values <= 2 * parts[-1].n_level_values + _FEW_VALUES
        ):
            with _naming(f"{place} (counting from 0)"):
                parts[-2:] = [parts[-2] + parts[-1]]
    return self._adopt(self._solve_stream(reduce(operator.add, parts)))


def _counted(batches: Iterable[Any], verbose: bool) -> Iterator[Any]:
    with progress(verbose, None, " rows") as advance:
        for batch in batches:
            yield batch
            if verbose:
                rows = batch[0] if isinstance(batch, tuple | list) else batch
                advance(rows.shape[0] if hasattr(rows, "shape") else len(rows))


def _runs(batches: Iterable[Any]) -> Iterator[tuple[int, list[Any]]]:
    """Yield batches in runs, each with the number of its first. Only Arrow's never change."""
    run, size, k = list[Any](), 0, -1
    for k, batch in enumerate(batches):
        is_arrow = type(batch).__name__ == "RecordBatch"
        if run and not (is_arrow and batch.schema == run[0].schema):
            yield k - len(run), run
            run, size = [], 0
        run.append(batch)
        size += batch.nbytes if is_arrow else _JOINED_BYTES
        if size >= _JOINED_BYTES or len(run) == _MOST_JOINED:
            yield k + 1 - len(run), run
            run, size = [], 0
    if run:
        yield k + 1 - len(run), run


def _as_table(batches: list[Any]) -> Any:
    import pyarrow

    return pyarrow.Table.from_batches(batches)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{place}: {error}") from None


@documented
def partial_fit[Model: LinearModel](
    self: Model, X: Features, y: Target | None = None, sample_weight: Weights = None
) -> Model:
    """Add rows, and become the exact fit to all the rows so far.

    Parameters
    ----------
    {X}
    {y}

    Returns
    -------
    self
    """
    with lock_of(self):
        recipe = self._recipe()
        stream = _stream_so_far(self, recipe).updated(X, y, sample_weight)
        if stream.n_rows and stream.has_features(recipe):
            self._adopt(self._solve(stream.training(recipe, ROWS_SO_FAR)))
        elif not self.__sklearn_is_fitted__():  # rows of reference levels alone wait for others
            vars(self)["_waiting"] = stream
        return self


def _stream_so_far(model: LinearModel, recipe: Recipe) -> Stream:
    """Return a stream that holds the rows of the last fit."""
    if not model.__sklearn_is_fitted__():
        waiting: Stream | None = vars(model).get("_waiting")
        return Stream(recipe, waiting and waiting.state, waiting.n_dropped if waiting else 0)  # type: ignore[arg-type]
    fit = model._linear_fit()
    terms, stream = fit.predictor.terms, fit.stream
    asked = recipe.polynomial and Powers.of(*recipe.polynomial, terms.n_encoded, terms.encoding)
    if asked != (terms.basis and terms.basis.powers):
        raise ValueError("The polynomial's terms changed since the last fit. Call fit instead.")
    before = getattr(terms.encoding, "formula", None)
    now = (
        parse(recipe.formula, tuple(terms.columns)).absorbing(recipe.absorbed)
        if recipe.formula
        else None
    )
    if _outline(before) != _outline(now):
        raise ValueError("The formula changed since the last fit. Call fit instead.")
    absorbed = (
        {code.name for code in terms.encoding.codes if code.is_absorbed}
        if terms.encoding
        else set()
    )
    if before is None and len(absorbed) != len({*recipe.absorbed}):
        raise ValueError("absorb changed since the last fit. Call fit instead.")
    if stream is not None:
        return Stream(
            recipe._replace(encoder=recipe.encoder or stream.encoder),
            stream.state,
            stream.n_dropped,
        )
    if fit.retained is None:
        raise ValueError(
            "This model was loaded from a file that keeps no cross-products, so rows cannot be "
            "added. Write it with save(path, resumable=True)."
        )
    return Stream.resume(recipe, fit.retained.products(), terms, fit.predictor.targets)


def _outline(formula: Formula | None) -> Any:
    """Return what matters of a formula, whatever the order of its terms."""
    return formula and (formula.response, {*map(frozenset, formula.terms)}, formula.absorbed)


def empty_stream(estimator: Any) -> Stream | None:
    """Return a stream that an estimator's `fit` takes once it has rows, if there is one."""
    if (
        getattr(type(estimator), "partial_fit", None) is not partial_fit
        or estimator.formula is not None
    ):
        return None
    return Stream(estimator._recipe())


def _unpack(
    batch: Any,
    target: str | list[str] | None,
    weight: str | None,
    formula: str | None,
    has_response: bool,
) -> tuple[Any, ...]:
    if has_response and is_frame(batch):
        X, (weights,) = split_beside(formula, batch, [weight]) if weight else (batch, [None])
        return X, None, weights
    if target is None:
        if weight is not None or not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise TypeError("Give (X, y) pairs, or frames and target='the column to predict'.")
        return tuple(batch)
    targets = [target] if isinstance(target, str) else list(target)
    X, columns = split_beside(formula, batch, targets + ([weight] if weight else []))
    y = columns[0] if isinstance(target, str) else select_columns(batch, targets)
    return X, y, columns[-1] if weight else None
