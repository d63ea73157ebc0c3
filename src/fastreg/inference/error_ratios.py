"""Tests that no robust standard error is much larger than the one that assumes more."""

import math
from collections.abc import Callable

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg.inference.assumptions import ERROR_RATIO, NOTHING, Evidence
from fastreg.inference.whitening import Whitening

_TERMS_AT_ONCE = 32  # bounds the memory of their influences


def error_ratio(
    whitening: Whitening,
    design: Design,
    covariances: tuple[Floats, Floats],
    terms: Callable[[int], str],
    leverages: Floats,
    kurtosis: float = 3,
    codes: Indices | None = None,
) -> Evidence:
    """Compare a robust covariance with a plainer one, for each slope and for the mean of y.

    With a a term's unit vector of influences, the squared ratio of its errors is a sum of
    chi-squared variables weighted by a^2, per row or per cluster. Pearson's approximation matches
    that sum's first three cumulants. The p-value has Bonferroni's correction.
    """
    from scipy.special import chdtrc

    aliased = whitening.null_vectors[:-1].any(axis=1)
    known = np.flatnonzero(~aliased & whitening.explicit & whitening.loadings[:-1].any(axis=1))
    has_mean = whitening.has_constant and whitening.explicit.all()
    names = [repr(terms(j)) for j in known.tolist()] + ["the mean of y"] * int(has_mean)
    loadings = np.vstack([whitening.loadings[known], *[whitening.ones] * int(has_mean)])
    if not names:
        return NOTHING
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    robust, plain = (((loadings @ matrix) * loadings).sum(axis=1) for matrix in covariances)
    ratios, p_values = robust / np.where(plain > 0, plain, np.inf), np.ones(len(names))
    large, weights = np.flatnonzero(ratios > ERROR_RATIO**2), design.row_weights()
    # Residuals of high leverage repeat each other, and heavy tails make squares more variable.
    spread = max(kurtosis - 1, 2) / 2 / np.maximum(1 - leverages, 1 / 2)
    for first in range(0, len(large), _TERMS_AT_ONCE):
        some = large[first : first + _TERMS_AT_ONCE]
        influences = whitening.project(design, loadings[some].T).read(0, design.n_rows)
        for j, shares in zip(some, weights * influences.T**2, strict=True):
            sizes = shares * spread
            if codes is not None:
                shares = sizes = np.bincount(codes, shares)
            second, third = shares @ sizes, shares @ sizes**2
            df = second**3 / third**2
            p_values[j] = chdtrc(df, max(df + (ratios[j] - 1) * second / third, 0))
    j = np.lexsort([-ratios, p_values])[0]
    ratio = math.sqrt(max(ratios[j], 0))
    subject = f"The standard error of {names[j]} should be {ratio:.2g} times as large."
    return Evidence(ratio, min(float(p_values[j]) * len(names), 1.0), ratio, subject=subject)
