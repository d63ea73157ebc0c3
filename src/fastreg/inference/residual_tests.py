"""The tests of a diagnosis that read the residuals."""

from collections.abc import Callable

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._data.design import Design
from fastreg._moments.problem import Problem
from fastreg._terms.terms import Terms
from fastreg.inference import assumptions, sandwich
from fastreg.inference.assumptions import Evidence
from fastreg.inference.cluster_sums import total_scores
from fastreg.inference.error_ratios import error_ratio
from fastreg.inference.linearity import ColumnPowers, curvature, reset, residuals_of
from fastreg.inference.meat import Scores
from fastreg.inference.sandwich import FULL_LEVERAGE
from fastreg.inference.whitening import Whitening

_SIMULATIONS = 32  # whose mean adds 3% to the variance of an autocorrelation


class ResidualTests:
    """Each method returns the evidence of some checks, by name."""

    def __init__(
        self,
        whitening: Whitening,
        rows: Design,
        fitted: Floats,
        leverages: Floats,
        significance: float,
    ) -> None:
        """`rows` all have a positive weight, and their residuals as y."""
        self.whitening, self.rows, self.fitted = whitening, rows, fitted
        self.leverages, self.significance = leverages, significance
        self.roots = np.sqrt(rows.row_weights())
        self.errors = self.roots * rows.targets()[:, 0]

    def linearity(self, encoded: Design, terms: Terms) -> dict[str, Evidence]:
        """Test powers of the fit, and of the `encoded` rows before any polynomial expands them."""
        whitening, rows, h, level = self.whitening, self.rows, self.leverages, self.significance
        return {
            "RESET": reset(whitening, rows, self.fitted, h, level),
            "Curvature": curvature(whitening, rows, *_numeric_powers(encoded, terms), h, level),
        }

    def independence(self, order: slice | Indices, lags: int | None) -> dict[str, Evidence]:
        """Test for correlation between rows that are near each other in some order."""
        roots, df = self.roots[:, None], self.whitening.degrees_of_freedom

        def simulate() -> Floats:
            noise = np.random.default_rng(0).normal(size=(len(roots), _SIMULATIONS))
            return (residuals_of(self.rows, noise / roots, self.whitening.centre) * roots)[order].T

        found = assumptions.independence(self.errors[order], lags, self.significance, df, simulate)
        return dict(zip(("Durbin-Watson", "Ljung-Box"), found, strict=True))

    def distribution(
        self, label: Callable[[int], str], kurtosis: float, clusters: Indices | None
    ) -> dict[str, Evidence]:
        """Test normality and equal variance, and whether robust errors exceed plainer ones."""
        errors, rows, h = self.errors, self.rows, self.leverages
        scaled = errors / np.sqrt(np.where(h < FULL_LEVERAGE, 1 - h, np.nan))
        sizes = assumptions.variance_targets(errors, scaled)
        unequal, *clustered = _error_ratios(self.whitening, rows, label, h, kurtosis, clusters)
        pagan = assumptions.breusch_pagan(rows, sizes)
        if unequal.p < self.significance:
            pagan = pagan._replace(is_costly=True, subject=unequal.subject)
        return {
            "Jarque-Bera": assumptions.jarque_bera(errors, scaled, self.significance),
            "Breusch-Pagan": pagan,
            "White": assumptions.white(rows, self.fitted, sizes),
        } | ({"Clusters": clustered[0]} if clustered else {})


def _numeric_powers(rows: Design, terms: Terms) -> tuple[ColumnPowers, list[str]]:
    """Return the next two powers of all columns but levels and flags, and their names."""
    label, numeric = terms._replace(basis=None).label, np.flatnonzero(terms.numeric)
    means = deviations = np.zeros(0)
    if len(numeric):
        rows = rows.select(numeric) if len(numeric) < rows.n_features else rows
        marginals = Problem(rows, True).marginals
        means, deviations = marginals.means[: len(numeric)], marginals.deviations
    is_flag = np.abs(means * (1 - means) - deviations**2) < 1e-12 * np.abs(means)
    kept = np.flatnonzero((deviations > 0) & ~is_flag)
    rows = rows.select(kept) if 0 < len(kept) < len(numeric) else rows
    degree, lacks_powers = terms.polynomial or (1, False)
    first = 2 if lacks_powers else degree + 1
    powers = ColumnPowers(rows.by_rows(), means[kept], deviations[kept], first)
    return powers, [label(j) for j in numeric[kept].tolist()]


def _error_ratios(
    whitening: Whitening,
    rows: Design,
    labels: Callable[[int], str],
    leverages: Floats,
    kurtosis: float,
    clusters: Indices | None,
) -> list[Evidence]:
    """Compare HC2 errors with classical ones, and then any clustered ones with HC2."""
    residuals, k = rows.targets()[:, 0], whitening.size
    variance = float(rows.row_weights() @ residuals**2) / whitening.degrees_of_freedom
    robust = sandwich.heteroskedastic(whitening, rows, residuals, "HC2", leverages, variance).dense
    found = [
        error_ratio(whitening, rows, (robust, variance * np.eye(k)), labels, leverages, kurtosis)
    ]
    if clusters is not None:
        if clusters.min() == clusters.max():
            raise ValueError("Clustering needs at least two groups.")
        errors, count = rows.row_weights() * residuals, int(clusters.max()) + 1
        totals = total_scores(
            whitening.project(rows), rows, errors, clusters, count, np.zeros((0, k))
        )[0]
        pair = Scores(totals).meat().dense, robust
        found.append(error_ratio(whitening, rows, pair, labels, leverages, codes=clusters))
    return found
