"""Real tables: text columns, indicators that the user built, and fixed effects."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import fastreg as fr
from bench import data, peers
from bench.exact import PEER_GAP
from tests.panels import many_levels, workers
from tests.tables import public

NUMBERS, TEXT = ["dep_delay", "distance", "air_time", "hour", "day"], ["carrier", "origin", "dest"]


@cache
def flights():
    table = public("nycflights13", "flights").dropna(subset=["arr_delay", "air_time", "tailnum"])
    return table.reset_index(drop=True).astype(dict.fromkeys(NUMBERS, float))


@cache
def flights_as_dummies():
    X = pd.get_dummies(flights()[NUMBERS + TEXT], drop_first=True).to_numpy(float)
    return np.ascontiguousarray(X), flights().arr_delay.to_numpy()


@pytest.mark.long
@pytest.mark.parametrize("form", ["categorical", "Polars text", "pandas text", "Parquet batches"])
def test_text_columns(race, form, tmp_path):
    """The peer is the bound: five times the numbers alone, and any cast and reading."""
    table = pd.concat([flights()[[*NUMBERS, *TEXT, "arr_delay"]]] * 15, ignore_index=True)
    pq.write_table(pa.table(table), path := tmp_path / "flights.parquet")
    y, text = table.pop("arr_delay").to_numpy(), pl.from_pandas(table).rechunk()
    forms = {"categorical": table.astype(dict.fromkeys(TEXT, "category")), "Polars text": text}
    X, numbers = forms.get(form, table), table[NUMBERS]
    alone, model = fr.LinearRegression().fit(numbers, y), fr.LinearRegression()

    def bound(work, answer):
        for _ in range(5):
            work()
        if form != "categorical":
            text.with_columns(pl.col(TEXT).cast(pl.Categorical))
        if form == "Parquet batches":
            sum(1 for _ in pq.ParquetFile(path).iter_batches())
        return answer

    def fit():
        if form == "Parquet batches":
            return model.fit_batches(pq.ParquetFile(path).iter_batches(), "arr_delay").coef_
        return model.fit(X, y).coef_

    exact = peers.lstsq(*flights_as_dummies())[:5]
    race(
        f"4.9M flights, {form}",
        fit,
        {"the bound": lambda: bound(lambda: alone.fit(numbers, y), exact)},
        lambda coef: data.close_to(exact)(coef[:5]),
        {"the bound": 1},
    )


def test_dense_dummies(race):
    X, y = flights_as_dummies()
    race(
        "flights as dummies, 327,346 x 125",
        lambda: fr.LinearRegression().fit(X, y).coef_,
        {
            "NumPy normal equations": lambda: peers.normal_equations(X, y),
            "intelex": lambda: (
                peers.find("sklearnex.linear_model.LinearRegression")().fit(X, y).coef_
            ),
        },
        data.close_to(peers.lstsq(X, y), 6),
        {"fastest": 3},
    )


@pytest.mark.long
def test_one_hot_lasso(race):
    table = public("dslabs", "movielens")
    X = sparse.csc_matrix(
        peers.find("sklearn.preprocessing.OneHotEncoder")().fit_transform(
            table[["userId", "movieId"]]
        )
    )
    y = table.rating.to_numpy()
    alpha = data.alpha_max(X, y) / 100
    race(
        "Lasso, one-hot movielens",
        lambda: fr.Lasso(alpha).fit(X, y).coef_,
        {name: fit for name, fit in peers.lasso_fits(X, y, alpha).items() if name != "celer"},
        lambda coef: data.relative_gap(X, y, coef, alpha) < PEER_GAP,
        {"fastest": 5},
    )


def within_slopes(X, y, factors):
    """Return the slopes after the effects are taken out by SciPy's LSMR."""
    codes = [pd.factorize(X[name])[0] for name in factors]
    D = sparse.hstack(
        [sparse.csr_array((np.bincount(c)[c] ** -0.5, (np.arange(len(c)), c))) for c in codes]
    )
    columns = np.column_stack([X.drop(columns=factors), y]).T
    left = np.transpose(
        [v - D @ sparse.linalg.lsmr(D, v, atol=1e-10, btol=1e-10, maxiter=3000)[0] for v in columns]
    )
    return np.linalg.lstsq(left[:, :-1], left[:, -1])[0]


@pytest.mark.parametrize(
    "sizes",
    [
        None,
        *(pytest.param(sizes, marks=pytest.mark.long) for sizes in [(100_000,), (100_000, 1000)]),
    ],
    ids=str,
)
def test_fixed_effects(race, sizes):
    if sizes is None:
        factors, y = ["tailnum", "dest", "month"], flights().arr_delay.to_numpy()
        X = flights()[[*NUMBERS[:3], *factors]].astype({"tailnum": "str", "dest": "str"})
    else:
        (X, y), factors = many_levels(1_000_000, sizes, p=5), ["f0", "f1"][: len(sizes)]
        X = X.astype(dict.fromkeys(factors, int))
    formula, table = (
        f"y ~ {' + '.join(X.drop(columns=factors))} | {' + '.join(factors)}",
        X.assign(y=y),
    )
    name = "flights" if sizes is None else f"{sum(sizes):,} levels"
    race(
        f"fixed effects, clustered, {name}",
        lambda: (
            fr.LinearRegression(absorb=factors)
            .fit(X, y)
            .summary(X, y, cov="cluster", groups=factors[0])
            .coef
        ),
        {
            "pyfixest": lambda: (
                peers.find("pyfixest.feols")(formula, table, {"CRV1": factors[0]}).coef().to_numpy()
            )
        },
        data.close_to(within_slopes(X, y, factors), 5),
        {"pyfixest": 12},
    )


@pytest.mark.long
def test_weakly_connected_effects(race):
    X, y = workers(100_000, 5000, 1, 0.1, years=10)
    X, factors = X.drop(columns="year"), ["worker", "firm"]
    codes, columns = np.asfortranarray(X[factors], np.uint32), np.column_stack([X.x, y])

    def within():
        left = peers.find("within.solve_batch")(codes, np.asfortranarray(columns)).demeaned
        return np.linalg.lstsq(left[:, :1], left[:, 1])[0]

    race(
        "fixed effects, clustered, weak links",
        lambda: (
            fr.LinearRegression(absorb=factors)
            .fit(X, y)
            .summary(X, y, cov="cluster", groups="worker")
            .coef
        ),
        {"within": within},
        data.close_to(within_slopes(X, y, factors), 4),
        {"within": 5},
    )


@pytest.mark.long
def test_formula(race):
    table, spline = flights(), "cr({}, knots={}, constraints='center')"
    rest = "* origin + carrier * air_time + C(month) + log(distance)"
    delay, hour = (
        spline.format(name, table[name].quantile(np.arange(1, df) / df).tolist())
        for name, df in (("dep_delay", 5), ("hour", 4))
    )

    def statsmodels():
        formula = f"arr_delay ~ {delay} + {hour} {rest.replace('log', 'np.log')}"
        return peers.find("statsmodels.formula.api.ols")(formula, table).fit()

    formula = f"arr_delay ~ spline(dep_delay, df=5) + spline(hour, df=4) {rest}"
    is_right = data.close_to(statsmodels().fittedvalues.to_numpy()[:1000], 6)
    race(
        "splines and interactions, flights",
        lambda: fr.LinearRegression(formula=formula).fit(table),
        {"statsmodels": statsmodels},
        lambda model: is_right(np.asarray(model.predict(table[:1000]))),
        {"statsmodels": 50},
    )
