"""Each term's share of each prediction."""

from typing import Any

import numpy as np

from fastreg._base.checks import check_memory
from fastreg._base.types import Features, Floats
from fastreg._data.containers import is_frame, unwrap
from fastreg._data.names import distinct
from fastreg._predictors.predictor import LinearPredictor
from fastreg._terms.reading import read_exposures


def contributions(
    predictor: LinearPredictor, means: Floats, k: int, X: Features, n_jobs: int | None
) -> tuple[list[str], Floats]:
    """Return the terms and then the baseline, and for target k each row's share of each."""
    terms, coef = predictor.terms, np.atleast_2d(predictor.coef)[k]
    design = terms.read(X, n_jobs)
    if terms.basis is None:
        names, owners = terms.names, terms.owners
    else:
        groups, owners = terms.groups(), np.zeros(len(coef), dtype=np.intp)
        for at, features in enumerate(groups.values()):
            owners[features] = at
        names = list(groups)
    n, count, rows = design.n_rows, len(names), terms.expand(design)
    is_plain = np.array_equal(owners, np.arange(count))
    check_memory(
        (3 * n + 2 * len(coef) * (not is_plain)) * count, "The contributions", "Pass fewer rows."
    )
    if is_plain:
        design.check_finite()
        shares = (rows.table().read(0, n) - means) * coef
    else:
        by_term = np.zeros((count, len(coef)))
        by_term[owners, np.arange(len(coef))] = coef
        shares = rows.predict(by_term, -np.bincount(owners, coef * means, count), (count,))
    columns = [shares, np.full(n, np.ravel(predictor.intercept)[k] + np.sum(coef * means))]
    if predictor.exposure:
        with np.errstate(divide="ignore"):
            columns.insert(1, np.log(read_exposures(X, n, predictor.exposure)))
        names = [*names, f"log({predictor.exposure})"]
    table = np.column_stack(columns)
    if design.incomplete is not None:
        table[design.incomplete] = np.nan
    return distinct([*names, "baseline"], range(len(names))), table


def like_frame(X: Features, names: list[str], table: Floats) -> Any:
    """Return a table as a frame of the library of X, with its index; or as it is, if X is none."""
    if not is_frame(X):
        return table
    import narwhals

    X = unwrap(X)
    bases = (kind.__module__.partition(".")[0] for kind in type(X).__mro__)
    library: Any = next((name for name in bases if name in ("polars", "pyarrow")), "pandas")
    frame = narwhals.from_dict(dict(zip(names, table.T, strict=True)), backend=library).to_native()
    return frame.set_axis(X.index) if hasattr(frame, "set_axis") and hasattr(X, "index") else frame
