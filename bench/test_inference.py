"""Summaries, diagnostics and cross-validation."""

import importlib

import numpy as np
import pytest

import fastreg as fr
from bench import data, peers


def statsmodels_fit(X, y, **options):
    return peers.find("statsmodels.api.OLS")(y, np.column_stack([np.ones(len(y)), X])).fit(
        **options
    )


@pytest.mark.parametrize(
    ("cov", "target"), [("classical", 30), pytest.param("HC3", 15, marks=pytest.mark.long)]
)
def test_summary(race, cov, target):
    X, y = data.dense(1_000_000, 20)

    def ours():
        return fr.LinearRegression().fit(X, y).summary(X, y, cov=cov).stderr

    rivals = {
        "statsmodels": lambda: (
            statsmodels_fit(X, y, cov_type=cov.replace("classical", "nonrobust")).bse
        )
    }
    race(
        f"fit and {cov} summary, 1,000,000 x 20",
        ours,
        rivals,
        data.close_to(rivals["statsmodels"]()),
        {"statsmodels": target},
    )


@pytest.mark.long
def test_diagnose(race):
    X, y = data.dense(50_000, 20)  # statsmodels takes minutes on a million rows
    model = fr.LinearRegression().fit(X, y)

    def ours():
        report = fr.diagnose(model, X, y)
        return [report[name].statistic for name in ("RESET", "Breusch-Pagan", "White", "Cook")]

    def theirs():
        stats, fit = importlib.import_module("statsmodels.stats.api"), statsmodels_fit(X, y)
        (
            stats.durbin_watson(fit.resid),
            stats.jarque_bera(fit.resid),
            stats.acorr_ljungbox(fit.resid, [10]),
        )
        np.linalg.inv(np.corrcoef(X, rowvar=False))  # far quicker than its own variance inflation
        return [
            stats.linear_reset(fit, use_f=True).statistic,
            stats.het_breuschpagan(fit.resid, fit.model.exog)[0],
            stats.het_white(fit.resid, fit.model.exog)[0],
            fit.get_influence().cooks_distance[0].max(),
        ]

    race(
        "diagnose, 50,000 x 20",
        ours,
        {"statsmodels": theirs},
        data.close_to(theirs(), 6),
        {"statsmodels": 10},
    )


@pytest.mark.long
def test_cross_validate(race):
    X, y = data.dense(1_000_000, 20)

    def ours():
        return fr.model_selection.cross_validate(fr.LinearRegression(), X, y)["test_score"]

    def theirs():
        validate = peers.find("sklearn.model_selection.cross_validate")
        return validate(peers.sklearn("LinearRegression")(), X, y)["test_score"]

    race(
        "cross_validate, 1,000,000 x 20",
        ours,
        {"scikit-learn": theirs},
        data.close_to(theirs()),
        {"scikit-learn": 20},
    )
