"""`to_sql` equals `predict` in real databases, and parses in the other dialects."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy.testing import assert_allclose
from sqlglot import exp

import fastreg as fr
from fastreg._files import sql
from tests.databases import POSTGRES, run
from tests.processes import python

PARSED = ["spark", "bigquery", "snowflake"]
NEEDS_SERVER = pytest.mark.skipif(not POSTGRES, reason="set FASTREG_POSTGRES; see .ci/release")
RUN = ["duckdb", "sqlite", pytest.param("postgres", marks=NEEDS_SERVER)]
in_databases = pytest.mark.parametrize("dialect", RUN)
in_every_dialect = pytest.mark.parametrize("dialect", RUN + PARSED)

ENCODERS = {
    "strict": fr.Encoder(),
    "drop": fr.Encoder(missing="drop"),
    "impute": fr.Encoder(missing="impute"),
    "ignore": fr.Encoder(unseen="ignore"),
    "rare": fr.Encoder(min_count=15),
    "all": fr.Encoder(missing="impute", unseen="ignore", min_count=15),
}
AWKWARD = [
    *("it's", 'say "hi"', "a;b", "'; DROP TABLE new_rows; --", "back\\slash", "ends\\", "\\'"),
    *("/* open", "*/ shut", "-- line", "two\nlines", "cr\rtab\t", "100%", "%s %(a)s", "?", ":x"),
    *("$1 $$", "{x}", "`tick`", "[b]", "Zürich", "東京", "🙂", "no\u00a0break", " pad ", "NULL"),
    *("select", "a.b", "x", "k", "v", "column1", "zone", "binary", "c", "\\n", "\\u0041"),
]


def table(n, seed=0):
    rng = np.random.default_rng(seed)
    micros = pd.to_timedelta(rng.integers(0, 3 * 365 * 86_400 * 10**6, n), unit="us")
    return pd.DataFrame(
        {
            "a": rng.normal(size=n),
            "b": rng.uniform(0.5, 9, n),
            "small": rng.normal(size=n).astype(np.float32),
            "i": rng.integers(1, 6, n),
            "big": rng.integers(2 * 10**9, 2**31, n).astype(np.int32),
            "flag": rng.random(n) < 0.4,
            "city": rng.choice(list("pqrstu"), n, p=[0.35, 0.3, 0.26, 0.03, 0.03, 0.03]),
            "kind": pd.Categorical(rng.choice(["low", "high"], n), ["low", "high"]),
            "dose": pd.Categorical(rng.choice([0.1, 1.0, 2.5], n)),
            "day": (pd.Timestamp("2020-01-01") + micros).date,
            "at": pd.Timestamp("1968-06-01") + micros[::-1],
            "local": (pd.Timestamp("2021-01-01", tz="UTC") + micros[rng.permutation(n)]).tz_convert(
                "Europe/Oslo"
            ),
            "wait": micros[rng.permutation(n)] // 100,
        }
    )


def outcome(rows, seed=0):
    return np.random.default_rng(seed).uniform(1, 5, len(rows))


def with_gaps(rows, share, seed=0):
    rng = np.random.default_rng(seed)
    rows = rows.astype({"i": "Int64", "big": "Int32", "flag": "boolean"})
    return rows.mask(rng.random(rows.shape) < share)


def new_rows():
    """Return rows with gaps, unseen levels and values outside the range of training."""
    rows = table(50, seed=1)
    rows.loc[:4, "city"], rows.loc[3:7, "i"] = "new", 9
    rows.loc[8:10, "a"] = [-5, 6, -4]
    return with_gaps(rows, 0.03, seed=1)


def predictions(model, rows, **options):
    """Return `predict`, with NaN for each row that it refuses."""
    try:
        return model.predict(rows, **options)
    except ValueError:
        if len(rows) == 1:
            return np.full((1, *np.shape(model.intercept_)), np.nan)
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return np.concatenate([predictions(model, half, **options) for half in halves])


def columns_of(text, dialect):
    (tree,) = sqlglot.parse(f"SELECT {text}", dialect=dialect)
    assert len(tree.expressions) == 1
    return {one.name for one in tree.find_all(exp.Column) if one.this.quoted}


def check(model, rows, dialect, target=None, column=None, **options):
    text = model.to_sql(dialect, target=target, **options)
    if dialect in PARSED:
        known = getattr(model, "feature_names_in_", [f"x{j}" for j in range(model.n_features_in_)])
        assert columns_of(text, dialect) - {getattr(model, "exposure", None)} <= set(known)
        return
    expected = predictions(model, rows, **options)
    assert np.isfinite(expected).any()
    expected = expected if column is None else expected[:, column]
    assert_allclose(run(dialect, text, rows), expected, rtol=1e-10, atol=1e-10)


def training(encoder):
    return with_gaps(table(400), 0.02) if encoder in ("drop", "all") else table(400)


@in_every_dialect
@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("estimator", [fr.LinearRegression, fr.Ridge])
def test_every_kind_of_column(estimator, encoder, dialect):
    rows = training(encoder)
    model = estimator(encoder=ENCODERS[encoder]).fit(rows, outcome(rows), outcome(rows, 1))
    check(model, new_rows(), dialect)


@in_databases
@pytest.mark.parametrize(
    "model",
    [
        *(fr.Lasso(0.01), fr.ElasticNet(0.01), fr.LassoCV(), fr.RidgeCV(), fr.ElasticNetCV()),
        *(fr.HuberRegressor(), fr.QuantileRegressor(alpha=0), fr.GradientDescentRegressor()),
        *(fr.PoissonRegressor(), fr.GammaRegressor(), fr.TweedieRegressor()),
        *(fr.PolynomialRegression(3), fr.PolynomialRegressionCV((2, 3))),
        fr.LinearRegression(fit_intercept=False),
    ],
    ids=repr,
)
def test_every_linear_model_of_an_array(model, dialect):
    X = np.random.default_rng(0).normal(size=(200, 3))
    check(model.fit(X, np.exp(X @ [0.3, -0.2, 0.1])), 2 * X[:20], dialect)


FORMULAS = [
    "log(b) + log1p(b) + sqrt(b) + exp(a) + abs(a) + log1p(b / 1e12)",
    "I(i / big) + I(big * big) + I(7 / i) + I(big^4) + I(-a - -b) + I(a - (b - i))",
    "I(b^a) + I(a^3) + I(a^5) + I(b^-0.5) + I(a / (b * i)) + I((a > 0) / ((b > 3) + 1))",
    "log(a + 4) + sqrt(a + 4) + I(1 / (i - 9)) + I((a + 4)^1.5) + log1p(a / 4)",
    'I(a > 0 & b <= 4) + I(flag | i == 2) + I(city == "p") + I(city != "q"):a',
    "I(log(a + 4) > 1) + b",
    'I(day >= "2021-03-01") + I(local < "2022-01-01T00:00+01:00") + wait + at',
    'C(i) + C(flag) + C(dose) + C(city, reference="r") + flag:a',
    "C(i) + i:a + C(i * 2 > 5):b + C(i / 2):small",
    "poly(a, 4) + poly(big, 3) + poly(b, 3, raw=True) + poly(day, 2)",
    "poly(b, 20)",
    'spline(a, df=5) + spline(log(b), knots=[1, 1.5], extend="flat") + spline(at, df=3)',
    "spline(a, df=3):poly(b, 2) + spline(b, df=2) * kind",
    "year(at) + month(at) + weekday(at) + hour(at) + weekday(day)",
    "year(local) + month(local) + weekday(local) + hour(local)",
    "city * kind * flag",
    "city:C(i) + a:city:kind",
    "city * C(i)",
    "0 + a:city + kind",
    "a + kind | city + i^flag",
]


@in_every_dialect
@pytest.mark.parametrize("encoder", ["strict", "all"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas(formula, encoder, dialect):
    rows = training(encoder)
    model = fr.LinearRegression(formula=formula, encoder=ENCODERS[encoder])
    check(model.fit(rows, outcome(rows)), new_rows(), dialect)


VARIABLES = [
    *("a", "b", "i", "flag", "city", "kind", "dose", "wait", "log(b)", "sqrt(b)", "exp(a / 3)"),
    *("C(i)", "I(a > 0.3)", "I(b / i)", 'I(city == "q")', "poly(a, 2)", "spline(b, df=3)"),
    *("weekday(day)", "year(local)", "month(at)"),
]


@in_databases
@pytest.mark.parametrize("seed", range(30))
def test_random_formulas(seed, dialect):
    rng, encoder = np.random.default_rng(seed), list(ENCODERS)[seed % len(ENCODERS)]
    terms = [
        str(rng.choice([":", "*"])).join(rng.choice(VARIABLES, size, replace=False))
        for size in rng.choice([1, 2, 3], 3, p=[0.4, 0.45, 0.15])
    ]
    estimator, rows = [fr.Ridge, fr.LinearRegression][rng.integers(2)], training(encoder)
    model = estimator(formula=" + ".join(terms), encoder=ENCODERS[encoder])
    check(model.fit(rows, outcome(rows)), new_rows(), dialect)


@in_databases
def test_comparisons_and_negations_are_numbers(dialect):
    rows = table(100)
    model = fr.Ridge(formula='I((city != "q") * a) + I((dose == 0.1) + b) + I((!flag) * b)')
    check(model.fit(rows, outcome(rows)), new_rows(), dialect)


@in_databases
def test_a_formula_fitted_to_a_stream(dialect):
    rows = training("all").assign(y=lambda rows: outcome(rows))
    formula = "y ~ poly(a, 3) + spline(b, knots=[3, 6]) * kind"
    model = fr.LinearRegression(formula=formula, encoder=ENCODERS["all"])
    check(model.fit_batches([rows[:150], rows[150:]]), new_rows(), dialect)


@in_every_dialect
@pytest.mark.parametrize("encoder", ["strict", "drop", "all"])
@pytest.mark.parametrize("formula", [None, "log(b) + city + a:kind"])
def test_polynomials_use_their_centred_basis(formula, encoder, dialect):
    rows = training(encoder)[["a", "b", "big", "day", "city", "kind"]]
    model = fr.PolynomialRegression(3, alpha=0.01, formula=formula, encoder=ENCODERS[encoder])
    check(model.fit(rows, outcome(rows)), new_rows(), dialect)


@in_databases
def test_a_high_power_of_calendar_years_keeps_its_digits(dialect):
    X = np.arange(1990.0, 2030)[:, None]
    check(fr.PolynomialRegression(12).fit(X, outcome(X)), X, dialect)


@in_every_dialect
@pytest.mark.parametrize("left", ["y", "log(y)", "log1p(y)", "sqrt(y)"])
def test_original_scale(left, dialect):
    rows = table(100).assign(y=lambda rows: (rows.a + 3) ** 2)
    model = fr.LinearRegression(formula=f"{left} ~ a + city").fit(rows)
    check(model, new_rows().assign(a=lambda rows: 3 * rows.a), dialect, original_scale=True)


@in_every_dialect
def test_the_log_link_with_an_exposure(dialect):
    rows = table(200)
    model = fr.PoissonRegressor(formula="i ~ a + city", exposure="b").fit(rows)
    new = new_rows()
    new.loc[20:21, "a"], new.loc[22:23, "b"] = [-1e7, 1e7], [0, -1]
    check(model, new, dialect)


@in_every_dialect
def test_crossing_quantiles_are_sorted(dialect):
    rows = table(80)[["a", "b", "city"]].rename(columns={"a": "v", "b": "column1"})
    model = fr.QuantileRegressor([0.6, 0.4, 0.5], alpha=0).fit(rows, outcome(rows))
    model.coef_[0, 0] = 0  # a gap in this column must still make every quantile NULL
    new = pd.concat([rows, rows.assign(v=rows.v * 30), rows[:2].assign(v=np.nan)])
    for column, quantile in enumerate([0.6, 0.4, 0.5]):
        check(model, new, dialect, target=quantile, column=column)


@in_databases
def test_one_of_several_targets(dialect):
    rows = table(80)
    model = fr.Ridge().fit(rows[["a", "city"]], rows[["b", "i"]])
    check(model, rows, dialect, target="i", column=1)
    check(model, rows, dialect, target=0, column=0)
    for target in None, "c", 2, True:
        with pytest.raises(ValueError, match=r"target must be one of \['b', 'i'\]"):
            model.to_sql(dialect, target=target)


@in_every_dialect
@pytest.mark.parametrize(
    "levels",
    [
        [2**62 + 1, 2**62 + 2, -5],
        [True, False],
        list(np.random.default_rng(0).normal(size=70)),
        list(pd.date_range("2020-01-01", periods=40).date),
        list(pd.date_range("2020-01-01", periods=5, freq="9h")),
        list(pd.date_range("2020-01-01", periods=5, freq="9h", tz="America/Lima")),
        ["2020-01-01", "2020-01-02"],
    ],
    ids=["ids", "booleans", "floats", "dates", "times", "zoned", "ISO text"],
)
def test_absorbed_levels_of_any_type(levels, dialect):
    rows = pd.DataFrame({"g": levels * 4, "a": np.sin(np.arange(4 * len(levels)))})
    seen = rows[rows.g != levels[-1]] if len(levels) > 2 else rows
    check(fr.LinearRegression(absorb=["g"]).fit(seen, outcome(seen)), rows, dialect)


@in_databases
@pytest.mark.parametrize(
    "zone", ["America/New_York", "Australia/Lord_Howe", "CET", "-03:30", "UTC"]
)
def test_hours_follow_the_clock_of_training(zone, dialect):
    times = pd.date_range("2021-03-13", "2021-04-05", freq="30min", tz="UTC").tz_convert(zone)
    rows = pd.DataFrame({"t": times})
    model = fr.Ridge(formula="hour(t) + weekday(t)").fit(rows, outcome(rows))
    early = [rows - pd.Timedelta(microseconds=k) for k in (0, 1, 900)]
    check(model, pd.concat(early), dialect)


@in_every_dialect
def test_names_and_levels_stay_text(dialect):
    rng = np.random.default_rng(0)
    names = ["a b", "100%", "it's", "東京", "-- line"] if dialect == "bigquery" else AWKWARD
    rows = pd.DataFrame(rng.normal(size=(4 * len(AWKWARD), len(names))), columns=names)
    rows[names[0]] = pd.Categorical(AWKWARD * 4)
    model = fr.Ridge().fit(rows, outcome(rows))
    check(model, rows, dialect)
    if dialect in PARSED:
        tree = sqlglot.parse_one(text := model.to_sql(dialect), dialect=dialect)
        assert columns_of(text, dialect) == set(names)
        assert {one.name for one in tree.find_all(exp.Literal)} >= set(AWKWARD)


@pytest.mark.parametrize(
    ("dialect", "name", "level", "message"),
    [
        ("duckdb", "g", "nul\0", "cannot hold .* in the level"),
        ("sqlite", "g\0", "p", "cannot hold .* in the name"),
        ("postgres", "é" * 32, "p", "as long as"),
        ("bigquery", "g`", "p", "cannot hold '`'"),
        ("spark", "g", "${env:HOME}", "in the level"),
        ("duckdb", "A", "p", "cannot tell the columns"),
        ("oracle", "g", "p", "dialect must be one of"),
    ],
)
def test_what_a_dialect_cannot_hold_is_refused(dialect, name, level, message):
    rows = pd.DataFrame({"a": [1.0, 2, 4, 3], name: pd.Categorical([level, "q"] * 2)})
    with pytest.raises(ValueError, match=message):
        fr.Ridge().fit(rows, outcome(rows)).to_sql(dialect)


def test_sqlite_does_not_take_an_absent_column_for_text():
    rows = table(20)
    text = fr.Ridge().fit(rows[["a", "b"]], outcome(rows)).to_sql("sqlite")
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run("sqlite", text, rows[["a"]])


@in_databases
def test_many_features(dialect):
    X = np.random.default_rng(0).normal(size=(20, 1000))
    check(fr.Ridge().fit(X, outcome(X)), X, dialect)


@in_databases
@pytest.mark.parametrize("label", [int, "é{}".format, lambda k: f"{'aB'[k % 2]}_{k}"])
def test_thousands_of_levels(label, dialect):
    rows = pd.DataFrame({"g": [*map(label, range(5000))] * 2, "a": np.sin(np.arange(10_000))})
    model = fr.LinearRegression(absorb=["g"]).fit(rows, outcome(rows))
    check(model, pd.concat([rows[:5000], rows[:1].assign(g=label(5000))]), dialect)


@in_databases
@pytest.mark.parametrize("formula", [None, "a + spline(b, df=3) + city + small:kind"])
def test_unused_columns_are_not_named(formula, dialect):
    rows = table(200)[["a", "b", "city", "small", "kind"]]
    model = fr.Lasso(0.5, formula=formula).fit(rows, 3 * rows.a)
    assert_allclose(run(dialect, model.to_sql(dialect), rows[["a"]]), model.predict(rows), 1e-10)
    constant = fr.Lasso(100, formula=formula).fit(rows, rows.a)
    assert_allclose(run(dialect, constant.to_sql(dialect), rows[[]]), rows.a.mean(), 1e-10)


@pytest.mark.parametrize(
    "model",
    [
        fr.Ridge(encoder=ENCODERS["all"]),
        fr.LinearRegression(absorb=["i"], encoder=ENCODERS["drop"]),
        fr.PolynomialRegression(formula="a + city", encoder=ENCODERS["all"]),
        fr.PoissonRegressor(formula="a + city", encoder=ENCODERS["all"]),
        *(fr.Ridge(formula=formula, encoder=ENCODERS["all"]) for formula in FORMULAS),
    ],
)
def test_a_loaded_model_gives_the_same_sql(model, tmp_path):
    rows = training("all")
    model.fit(rows, outcome(rows), outcome(rows, 1)).save(tmp_path / "model.json")
    assert fr.load(tmp_path / "model.json").to_sql() == model.to_sql()


@in_databases
@pytest.mark.parametrize(("n_cases", "own"), [(100, [41, 981]), (50, [41, -9]), (0, [-9, -9])])
def test_a_case_chooses_each_groups_coefficients(n_cases, own, dialect):
    terms = fr.Ridge().fit([[0.0], [1.0]], [0, 1]).__fastreg_predictor__().terms

    def line(slope):
        return sql.linear_predictor(terms, np.array([slope]), 1.0, dialect)

    labels = {"shop": [f"it's {k}" for k in range(100)], "item": np.arange(100) % 3}
    case = sql.case_by_group(labels, {k: line(k) for k in range(n_cases)}, line(-1), dialect)
    shops = ["it's 4", "it's 98", "it's 4", "other", None]
    rows = pd.DataFrame({"shop": shops, "item": [1, 2, 2, 1, 1], "x0": 10.0})
    assert_allclose(run(dialect, sql.render(case, dialect), rows), [*own, -9, -9, np.nan])


def test_a_variable_that_would_grow_exponentially_is_refused():
    rows = table(20)
    model = fr.Ridge(formula="log1p(" * 12 + "b" + ")" * 12).fit(rows, outcome(rows))
    with pytest.raises(ValueError, match="nested too deeply"):
        model.to_sql()


def test_the_missing_extra_is_named():
    fit = "import fastreg; fastreg.Ridge().fit([[0], [1]], [0, 1]).to_sql()"
    assert "sql extra" in python(f"import sys; sys.modules['sqlglot'] = None; {fit}").stderr
