"""One formula through every estimator and container, and what is refused."""

import pickle
import subprocess
import sys
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model

import fastreg as fr
from tests.databases import run
from tests.tables import LIBRARIES

FORMULAS = [
    "log(y) ~ a * x + log(z)",
    "y ~ a * b + C(k):z + I(x > 0)",
    "y ~ poly(x, 3) + spline(z, knots=[3, 5]) * a",
    "y ~ spline(z, knots=[4], extend='flat') + month(day) + C(firm):x",
    "y ~ x * b | firm + k",
]


def least_squares(model, table):
    """Fitted values from NumPy, on the design matrix and any absorbed dummies."""
    dummies = (
        pd.get_dummies(table[["firm", "k"]].astype(str)) if "|" in model.formula else table[[]]
    )
    A = np.column_stack([model.design_matrix(table), dummies, np.ones(len(table))]).astype(float)
    y = np.log(table.y) if model.formula.startswith("log") else table.y
    return A @ np.linalg.lstsq(A, y)[0]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_route_predicts_the_same(table, formula, gaps, tmp_path):
    if gaps:
        table.loc[::17, "x"], table.loc[3::19, "z"], table.loc[5::11, "a"] = np.nan, np.nan, None
    table = table.sort_values(["b", "z"], ignore_index=True)
    new = partial(
        fr.LinearRegression,
        formula=formula,
        encoder=fr.Encoder(missing="drop" if gaps else "error"),
    )
    model = new().fit(table)
    expected = model.predict(table)
    known = ~np.isnan(expected)
    assert_allclose(expected[known], least_squares(model, table[known]), 1e-8, 1e-9)
    batches, lazy = [table[k : k + 50] for k in range(0, 600, 50)], dd.from_pandas(table, 4)
    model.save(tmp_path / "model.json")
    models = [new().fit_batches(batches), new().fit(lazy), fr.load(tmp_path / "model.json")]
    models += [pickle.loads(pickle.dumps(model)), new()]
    for batch in batches:
        models[-1].partial_fit(batch)
    for other in models:
        assert_allclose(other.predict(table), expected, 1e-8, 1e-9)
        assert_allclose(other.summary().stderr, model.summary().stderr, 1e-7)
    for convert in LIBRARIES.values():
        assert_allclose(new().fit(convert(table)).predict(convert(table)), expected, 1e-8, 1e-9)
    assert_allclose(model.predict(lazy).compute(), expected, 1e-8, 1e-9)
    assert_allclose([*map(model.predict_one, table[:40].to_dict("records"))], expected[:40], 1e-8)


@pytest.mark.parametrize("formula", ["y ~ a * x + z", "y ~ log(z) + x + a:b"])
def test_gaps_are_filled_alike_in_memory_and_in_a_stream(table, formula):
    table.loc[::17, "x"], table.loc[3::19, "z"], table.loc[5::11, "a"] = np.nan, np.nan, None
    model = fr.LinearRegression(formula=formula, encoder=fr.Encoder(missing="impute")).fit(table)
    expected = least_squares(model, table)
    assert_allclose(model.predict(table), expected)
    model.fit_batches(table[k : k + 50] for k in range(0, 600, 50))
    assert_allclose(model.predict(table), expected)


def test_imputed_text_equals_no_level_in_arithmetic(table, tmp_path):
    level, table.loc[5::11, "a"] = table.a[0], None
    formula, product = f"y ~ I((a != '{level}') * x)", table.x.where(table.a != level, 0)
    expected = np.polyval(np.polyfit(product, table.y, 1), product)
    model = fr.LinearRegression(formula=formula, encoder=fr.Encoder(missing="impute")).fit(table)
    model.save(tmp_path / "model.json")
    assert_allclose(fr.load(tmp_path / "model.json").predict(table), expected)
    assert_allclose(model.predict_one(table.loc[5].to_dict()), expected[5])
    assert_allclose(run("sqlite", model.to_sql("sqlite"), table[["a", "x"]]), expected)
    with pytest.raises(ValueError, match=r"missing.*'a'"):
        fr.LinearRegression(formula=formula).fit(table)
    with pytest.raises(ValueError, match=r"missing.*'a'"):
        fr.LinearRegression(formula=formula).fit(table.dropna()).predict(table)


def test_imputed_text_equals_no_level_in_a_stream(table):
    level, table.loc[5::11, "a"] = table.a[0], None
    formula, doubled = f"y ~ I((a != '{level}') * 2)", 2.0 * (table.a.fillna("") != level)
    model = fr.LinearRegression(formula=formula, encoder=fr.Encoder(missing="impute"))
    model.fit_batches(table[k : k + 50] for k in range(0, 600, 50))
    assert_allclose([*model.coef_, model.intercept_], np.polyfit(doubled, table.y, 1))


def test_a_loaded_model_goes_on_with_more_rows(table, tmp_path):
    fr.LinearRegression(formula=FORMULAS[1]).fit(table[:300]).save(tmp_path / "model.json")
    model = fr.load(tmp_path / "model.json").partial_fit(table[300:])
    assert_allclose(model.predict(table), least_squares(model, table))


@pytest.mark.parametrize("formula", FORMULAS[:4])
@pytest.mark.parametrize("name", ["Ridge", "Lasso", "ElasticNet"])
def test_penalised_fits_are_those_of_the_design_matrix(table, name, formula):
    formula = formula.replace("log(y)", "y")
    model = getattr(fr, name)(alpha=0.01, formula=formula).fit(table)
    A = model.design_matrix(table)
    peer = getattr(linear_model, name)(alpha=0.01, tol=1e-12, max_iter=100_000).fit(A, table.y)
    assert_allclose(model.predict(table), peer.predict(A), atol=1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "RidgeCV",
        "LassoCV",
        "ElasticNetCV",
        "GradientDescentRegressor",
        "PolynomialRegression",
        "PolynomialRegressionCV",
    ],
)
def test_other_estimators_take_a_formula(table, name, tmp_path):
    model = getattr(fr, name)(formula="log(y) ~ x + log(z)").fit(table)
    A, y = np.column_stack([table.x, np.log(table.z)]), np.log(table.y)
    expected = getattr(fr, name)().fit(A, y).predict(A)
    model.save(tmp_path / "model.json")
    assert_allclose(fr.load(tmp_path / "model.json").predict(table), expected, atol=1e-6)


def test_a_model_for_each_group(table, tmp_path):
    fr.GroupedRegressor(fr.LinearRegression(formula="y ~ log(z)"), by="a").fit(table).save(
        tmp_path / "m.json"
    )
    rows = table[table.a == "q"]
    line = np.polyfit(np.log(rows.z), rows.y, 1)
    assert_allclose(fr.load(tmp_path / "m.json").predict(rows), np.polyval(line, np.log(rows.z)))


def test_knots_are_learnt_within_each_fold(table):
    formula, folds = "log(y) ~ a + spline(z, df=4)", np.arange(600).reshape(3, -1)
    splits = [(np.setdiff1d(folds, test), test) for test in folds]
    errors = []
    for train, test in splits:
        part = fr.Ridge(alpha=2, formula=formula).fit(table.iloc[train])
        errors.append(np.log(table.y[test]) - part.predict(table.iloc[test]))
    found = fr.model_selection.cross_validate(
        fr.Ridge(alpha=2, formula=formula), table, cv=splits, scoring="neg_mean_squared_error"
    )
    assert_allclose(-found["test_score"], np.square(errors).mean(axis=1))
    model = fr.RidgeCV(alphas=[2], cv=splits, formula=formula).fit(table)
    assert_allclose(model.mse_path_.mean(), np.mean(np.square(errors)))


@pytest.mark.parametrize(("extend", "slope"), [("linear", 2), ("flat", 0)])
def test_a_spline_past_its_ends(table, extend, slope):
    formula = f"I(2 * z) ~ spline(z, df=3, extend={extend!r})"
    model, end = fr.LinearRegression(formula=formula).fit(table), table.z.max()
    assert_allclose(model.predict_one({"z": end + 5}), 2 * end + 5 * slope)


def test_a_loaded_model_needs_no_formulaic(table, tmp_path):
    model = fr.LinearRegression(formula="y ~ a * spline(z, df=3)").fit(table)
    model.save(tmp_path / "model.json")
    script = (
        "import sys; sys.modules['formulaic'] = None; import fastreg;"
        "print(fastreg.load(sys.argv[1]).predict_one({'a': 'q', 'z': 2}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.json"])
    assert float(printed) == pytest.approx(model.predict_one({"a": "q", "z": 2}))


def test_backquoted_names(table):
    table = table.rename(columns={"z": "size (m²) ~ net"})
    model = fr.LinearRegression(formula="y ~ log(`size (m²) ~ net`)").fit(table)
    assert_allclose(model.coef_[0], np.polyfit(np.log(table.iloc[:, 1]), table.y, 1)[0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ frim", "frim.*firm"),
        ("y ~ sin(x)", "sin.*log.*spline"),
        ("y ~ log(x)", r"'x'.*row 1\b|row 1\b.*'x'"),
        ("log(x) ~ z", r"row 1\b"),
        ("y ~ log(a)", "'a'"),
        ("y ~ I(a == 'qq')", "no row has"),
        ("y ~ C(a, reference='s')", "no row has"),
        ("y ~ month(x)", "'x'"),
        ("y ~ . - Firm", "'Firm'.*firm"),
        ("y ~ x + (0 + a)", "in brackets"),
        ("y ~ x z", "between .x. and .z."),
        ("y ~ x +", "not understood"),
        ("y ~ (x + z]", "square bracket"),
        ("y ~ x ~ z", "must have the form"),
        ("y ~ " + "x + " * 6000 + "z", "at most 20,000 characters"),
        ("y ~ " + "(" * 40 + "x" + ")" * 40, "at most 30 brackets"),
        ("y ~ " + " * ".join(f"I(x + {k})" for k in range(30)), "more than 10,000 terms"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named(table, formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.LinearRegression(formula=formula).fit(table)


@pytest.mark.parametrize("form", ["{}", "I({})", "{{{}}}", "C(a, reference={})", "poly(x, {})"])
def test_a_formula_runs_no_code(table, form, tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(ValueError, match="open"):
        fr.LinearRegression(formula="y ~ " + form.format(call)).fit(table)
    assert not list(tmp_path.iterdir())


def test_a_stream_asks_for_knots(table):
    with pytest.raises(ValueError, match="knots"):
        fr.LinearRegression(formula="y ~ spline(z, df=4)").fit_batches([table, table])


def test_times_with_a_zone(table):
    table = table.assign(day=table.day.dt.tz_localize("UTC").dt.tz_convert("America/New_York"))
    other = table.assign(day=table.day.dt.tz_convert("UTC"))
    with pytest.raises(ValueError, match="New_York in one batch and UTC"):
        fr.LinearRegression(formula="y ~ hour(day)").fit_batches([table, other])
    with pytest.raises(ValueError, match="Add its offset"):
        fr.LinearRegression(formula="y ~ I(day >= '2021-01-02')").fit(table)
    model = fr.LinearRegression(formula="y ~ I(day >= '2021-01-02T00:00-05:00')").fit(table)
    assert_allclose(model.intercept_, table.y[table.day < "2021-01-02"].mean())


def test_a_comparison_that_never_holds_warns(table):
    with pytest.warns(UserWarning, match="False in every row"):
        fr.LinearRegression(formula="y ~ x + I(z > 10)").fit(table)


def test_model_selection_leaves_out_what_a_model_drops(table):
    table = table.assign(y=2 * table.x, x=table.x.where(table.k > 0))
    model = fr.LinearRegression(formula="y ~ x", encoder=fr.Encoder(missing="drop"))
    scores = fr.model_selection.cross_validate(fr.GroupedRegressor(model, by="b"), table)
    assert_allclose(scores["test_score"], 1)
    assert fr.model_selection.bias_variance(model, table, n_rounds=3).variance < 1e-20


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe"])
def test_the_hour_follows_every_change_of_the_clock(zone):
    times = pd.date_range("2021", "2022", freq="13min", tz="UTC").tz_convert(zone)
    table = pd.DataFrame({"time": times, "y": times.hour})
    model = fr.LinearRegression(formula="y ~ hour(time)").fit(table)
    assert_allclose(model.predict(table), table.y, atol=1e-9)
    assert_allclose(model.predict_one({"time": times[5].to_pydatetime()}), table.y[5], atol=1e-9)


@pytest.mark.parametrize(
    "formula",
    ["y ~ a:k + x | k", "y ~ k + a:k + x | k", "y ~ a:k + x + C(k)", "y ~ k:a + x | k + k^b"],
)
def test_a_number_stays_one_beside_its_own_effects(formula, table, tmp_path):
    table["k"] = np.arange(len(table)) % 7
    trends = pd.get_dummies(table.a).mul(table.k, axis=0).assign(x=table.x)
    cells = table.k.astype(str) + (table.b if "b" in formula else "")
    columns = pd.concat([trends, pd.get_dummies(cells)], axis=1).astype(float)
    expected = linear_model.Ridge(1e-9).fit(columns, table.y).predict(columns)
    fr.LinearRegression(formula=formula).fit(table).save(tmp_path / "model.json")
    streamed = fr.LinearRegression(formula=formula).fit_batches([table[:200], table[200:]])
    for model in fr.load(tmp_path / "model.json"), streamed:
        assert_allclose(model.predict(table), expected, 1e-7)
        assert_allclose(model.predict_one(table.iloc[0].to_dict()), expected[0], 1e-7)
        assert "|" not in formula or len(model.effects_["k"]) == 7


@pytest.mark.parametrize("new", [partial(fr.Lasso, 0.01), fr.Ridge, fr.LinearRegression])
def test_a_weightless_row_with_a_new_level_leaves_the_effects_absorbed(new, table):
    table.loc[0, "a"], weights = "new", np.arange(len(table)) > 0
    ours, expected = (new(formula="y ~ a:x + a:b | firm") for _ in "ab")
    ours.fit(table, sample_weight=weights)
    assert_allclose(ours.coef_, expected.fit(table[1:]).coef_, 0, 1e-9)
    if new is fr.LinearRegression:
        summary = ours.summary(table, sample_weight=weights, cov="HC1")
        assert_allclose(summary.stderr, expected.summary(table[1:], cov="HC1").stderr)


@pytest.mark.parametrize("seed", range(5))
def test_a_lasso_of_a_target_that_the_effects_explain_is_zero(seed, table):
    table["y"] = np.random.default_rng(seed).normal(size=43)[[table.firm, table.k + 40]].sum(axis=0)
    model = fr.Lasso(1e-3, formula="y ~ x + z | firm + k").fit(table)
    assert not model.coef_.any()
    assert_allclose(model.predict(table), table.y, 0, 1e-12)


def test_a_factor_that_finer_effects_explain_has_no_terms(table):
    model = fr.LinearRegression(formula="y ~ a + x | a^b").fit(table)
    assert model.summary(table).terms == model.get_feature_names_out() == ["x"]


def test_a_penalised_interaction_with_a_flag_has_no_reference_among_the_levels(table):
    table["flag"] = table.k > 0
    dummies = pd.get_dummies(table.b, dtype=float).to_numpy()
    columns = np.hstack([dummies, dummies * table[["flag"]].to_numpy()])
    model = fr.Ridge(30, formula="y ~ b + b:flag").fit(table)
    assert_allclose(model.coef_, linear_model.Ridge(30).fit(columns, table.y).coef_)


def test_a_dropped_row_gives_no_level_to_a_column_that_is_also_a_number(table):
    table["k"] = table.k.astype(float)
    table.loc[0, "k"], table.loc[1, ["k", "x"]] = np.nan, (99, np.nan)
    model = fr.Ridge(formula="y ~ x + a:k | k", encoder=fr.Encoder(missing="drop")).fit(table)
    expected = fr.Ridge(formula=model.formula).fit(table[2:]).predict(table[2:])
    assert_allclose(model.predict(table), [np.nan, np.nan, *expected])


@pytest.mark.parametrize("formula", ["y ~ a:k | a + k", "y ~ a * k | a + k"])
def test_trends_beside_the_effects_of_time_are_measured_from_the_first_level(formula, table):
    ours = fr.LinearRegression(formula=formula).fit(table).summary(table)
    columns = pd.get_dummies(table[["a", "k"]].astype(str), drop_first=True, dtype=float)
    trends = columns[["a_q", "a_r"]].mul(table.k, axis=0)
    expected = sm.OLS(table.y, sm.add_constant(np.hstack([columns, trends]))).fit()
    assert ours.terms == ["a=q:k", "a=r:k"]
    assert_allclose([ours.coef, ours.stderr], [expected.params[-2:], expected.bse[-2:]])
