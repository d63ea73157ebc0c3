"""A table of each group's coefficients, with the standard errors of separate least squares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._base.report import Report
from fastreg._base.types import Array, Floats, Indices, Mask
from fastreg._data.design import Design
from fastreg._data.names import distinct
from fastreg._solvers.shrinkage import group_stacks
from fastreg.inference.passes import other_rows

_NULL = 1e-7  # the share of a coefficient that may lie in the null space


@dataclass(frozen=True, repr=False, eq=False)
class GroupTable(Report):
    """Each group's coefficients. As a frame, it has a row for each group and term.

    Attributes
    ----------
    by : list of str
    groups : ndarray of shape (n_groups,) or (n_groups, len(by))
    terms : list of str
        ``"intercept"`` first, if there is one.
    coef : ndarray of shape (n_groups, n_terms)
    stderr : ndarray of shape (n_groups, n_terms) or None
        NaN for what a group's own rows do not determine.
    n_rows : ndarray of shape (n_groups,)
    """

    by: list[str]
    groups: Array
    terms: list[str]
    coef: Floats
    stderr: Floats | None
    n_rows: Indices

    def _columns(self) -> dict[str, Any]:
        n_groups, k = self.coef.shape
        columns = {"term": self.terms * n_groups, "coef": self.coef.ravel()}
        columns |= {} if self.stderr is None else {"stderr": self.stderr.ravel()}
        columns["rows"] = self.n_rows.repeat(k)
        names = distinct([*columns, *self.by], range(len(columns)))[len(columns) :]
        return (
            dict(zip(names, self.groups.reshape(n_groups, -1).repeat(k, axis=0).T, strict=True))
            | columns
        )


@np.errstate(all="ignore")
def separate_variances(
    design: Design, codes: Indices, fits: Floats, is_own: Mask, centre: bool
) -> Floats:
    """Return the classical variances of each group's coefficients and then intercept."""
    p, out = design.n_features, np.full(fits.shape, np.nan)
    resolution = np.maximum(design.resolution, 1e-15)
    for groups, X, y, weights in group_stacks(design, codes, len(fits)):
        roots, total, n = np.sqrt(weights), weights.sum(axis=1, keepdims=True), y.shape[1]
        residuals = (y - fits[groups, None, p:] - X @ fits[groups, :p, None]) * roots
        noise = (
            64
            * np.linalg.norm(
                (np.abs(y) + np.abs(X) @ np.abs(fits[groups, :p, None])) * roots, axis=1
            )
            * 1e-16
        )
        raw, first = np.linalg.norm(X * roots, axis=1, keepdims=True), X[:, :1] * centre
        X -= first
        means = centre * (X * weights).sum(axis=1, keepdims=True) / total
        X = (X - means) * roots
        norms = np.linalg.norm(X, axis=1, keepdims=True)
        is_varying = norms > resolution * raw
        scales = np.where(is_varying, norms, np.inf)
        left, values, right = np.linalg.svd(X / scales, full_matrices=False)
        is_kept = values > 4 * p**0.5 * (resolution * raw / scales).max(axis=2)
        df = n - is_kept.sum(axis=1) - centre
        squares = (residuals**2).sum(axis=1)
        unfitted = np.linalg.norm((left.swapaxes(1, 2) @ residuals)[..., 0] * is_kept, axis=1)
        if (unfitted > 1e-4 * np.sqrt(squares[:, 0]) + noise[:, 0])[is_own[groups]].any():
            raise other_rows()
        # Each parameter as a combination of the scaled features: a unit vector, or minus the means.
        targets = np.concatenate(
            [
                np.eye(p) / np.where(is_varying, norms, 1),
                -(means + first) / np.where(is_varying, norms, raw + 1e-300),
            ],
            axis=1,
        )
        along = targets @ right.swapaxes(1, 2) * is_kept[:, None]
        variances = ((along / np.where(is_kept, values, 1)[:, None]) ** 2).sum(axis=2)
        variances[:, p] += centre / total[:, 0, 0]
        missed = np.linalg.norm(targets - along @ right, axis=2) > _NULL * np.linalg.norm(
            targets, axis=2
        )
        out[groups] = np.where(
            missed | (df < 1)[:, None], np.nan, variances * squares / df[:, None]
        )
    out[~is_own] = np.nan
    return out
