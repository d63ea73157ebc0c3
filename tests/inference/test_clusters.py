"""Clustered errors: published figures, the textbook formulas, and their coverage."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import fastreg as fr
from tests.panels import Dummies, panels
from tests.tables import public


@pytest.mark.parametrize(
    "form",
    [
        lambda table: ["firm", "year"],
        lambda table: [table.firm, table.year.astype(str)],
        lambda table: table[["firm", "year"]],
        lambda table: table[["firm", "year"]].to_numpy(),
    ],
)
def test_petersens_panel_by_firm_and_year(form):
    table = public("sandwich", "PetersenCL")
    model = fr.LinearRegression().fit(table[["x"]], table.y)
    summary = model.summary(table, table.y, cov="cluster", groups=form(table))
    assert_allclose(summary["x"].stderr, 0.053558, 0, 5e-7)
    assert (summary.n_clusters, summary["x"].df) == ((500, 10), 9)
    assert "from 500 and 10 clusters, on 9 degrees of freedom" in str(summary)


@pytest.mark.filterwarnings("ignore:The term .* rests on too few clusters")
@given(panel=panels())
def test_explicit_levels_give_the_textbook_errors(panel):
    X, y, weights, clusters = panel.data()
    exact, data = (
        Dummies(X, y, weights, panel.factors),
        (panel.as_text(X.drop(columns="c", errors="ignore")), y, weights),
    )
    model = fr.LinearRegression().fit(*data)
    summary = model.summary(*data, cov="cluster", groups=clusters)
    assert_allclose(
        [summary["a"].stderr, summary["b"].stderr], exact.stderr("cluster", clusters), 1e-9
    )
    summary = model.summary(*data, cov="CR2", groups=clusters[0])
    ours = [[summary[term].stderr, summary[term].df] for term in "ab"]
    assert_allclose(np.transpose(ours), exact.cr2(clusters[0]), 1e-8)


def treated(n_treated, rng):
    cluster = np.repeat(np.arange(20), 10)
    X = pd.DataFrame({"treated": cluster < n_treated})
    return X, rng.normal(size=20)[cluster] + rng.normal(size=200), cluster


def test_two_treated_clusters_get_a_warning_and_cr2_covers(rng):
    covered = []
    for _ in range(300):
        X, y, cluster = treated(2, rng)
        model = fr.LinearRegression().fit(X, y)
        with pytest.warns(
            UserWarning, match="'treated' rests on too few clusters: in effect 2.5 of the 20"
        ):
            usual = model.summary(X, y, cov="cluster", groups=cluster)
        covered.append(
            [
                one["treated"].p > 0.05
                for one in (usual, model.summary(X, y, cov="CR2", groups=cluster))
            ]
        )
    usual, reduced = np.mean(covered, axis=0)
    assert usual < 0.82
    assert reduced > 0.93


@pytest.mark.parametrize("n_treated", [5, 10])
def test_enough_treated_clusters_get_no_warning(n_treated, rng):
    X, y, cluster = treated(n_treated, rng)
    with warnings.catch_warnings(action="error"):
        assert (
            not fr.LinearRegression().fit(X, y).summary(X, y, cov="cluster", groups=cluster).notes
        )


def test_a_summary_names_its_lags_and_the_nearest_term(rng):
    X, y, _ = treated(10, rng)
    summary = fr.LinearRegression().fit(X, y).summary(X, y, cov="HAC")
    assert "HAC standard errors with 4 lags" in str(summary)
    with pytest.raises(KeyError, match="Did you mean 'treated'"):
        summary["treatd"]
