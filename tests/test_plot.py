import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import fastreg as fr
from fastreg import model_selection, plot
from tests.oracles import make
from tests.tables import flats

matplotlib.use("Agg")
NAME = r"_cost in $ per $\bad{"
x, y = make(80, 1)
X = pd.DataFrame({NAME: x[:, 0]})
LINE = fr.LinearRegression().fit(X, y)
DESCENT = fr.GradientDescentRegressor(0.1, max_iter=40, tol=0, store_history=True).fit(X, y)
DEGREES = {"param_name": "degree", "param_range": [1, 2, 3]}
PLOTS = {
    "fit": lambda: (LINE, X, y),
    "residuals": lambda: (fr.diagnose(LINE, X, y),),
    "qq": lambda: (fr.diagnose(LINE, X, y),),
    "scale_location": lambda: (fr.diagnose(LINE, X, y),),
    "leverage": lambda: (fr.diagnose(LINE, X, y),),
    "cost": lambda: ({NAME: DESCENT},),
    "descent_path": lambda: (DESCENT, X, y),
    "descent_steps": lambda: (DESCENT, X, y),
    "coefficient_path": lambda: (fr.ElasticNetCV(l1_ratio=[0.5, 1]).fit(X, y),),
    "cv_curve": lambda: (fr.PolynomialRegressionCV().fit(X, y),),
    "learning_curve": lambda: (model_selection.learning_curve(LINE, X, y),),
    "validation_curve": lambda: (
        model_selection.validation_curve(fr.PolynomialRegression(), X, y, **DEGREES),
    ),
    "bias_variance": lambda: (
        model_selection.bias_variance(fr.PolynomialRegression(), X, y, n_rounds=5, **DEGREES),
    ),
}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_renders_on_the_axes_it_is_given_whatever_the_names(name):
    figure, ax = pyplot.subplots()
    assert getattr(plot, name)(*PLOTS[name](), ax=ax) is ax
    assert ax.has_data()
    figure.savefig(io.BytesIO())
    assert pyplot.get_fignums() == [figure.number]


def test_the_band_is_the_models_interval():
    ax = plot.fit(LINE, X, y, kind="prediction")
    grid, line = ax.lines[0].get_data()
    assert_allclose(line, LINE.predict(grid[:, None]))
    assert_allclose(
        ax.collections[1].get_paths()[0].vertices[:, 1].max(),
        LINE.predict_interval(grid[:, None])[1].max(),
    )


def test_many_points_become_a_density_that_loses_none():
    X, y = make(200_000, 2)
    axes = plot.diagnostics(fr.diagnose(fr.LinearRegression().fit(X, y), X, y))
    assert axes[0, 0].collections[0].get_array().sum() == 200_000
    assert len(axes[0, 1].collections[0].get_offsets()) <= 2000


def test_a_path_from_a_function_draws_one_line_per_active_column():
    path = fr.lasso_path(*make(50, 4))
    assert_allclose(
        np.sort([line.get_ydata()[0] for line in plot.coefficient_path(path).lines]),
        np.sort(path[1][:, -1]),
    )


def test_the_costs_of_several_targets_are_refused():
    X = np.arange(9.0)[:, None]
    with pytest.raises(ValueError, match="one target"):
        plot.cost(fr.GradientDescentRegressor().fit(X, np.c_[X, X**2]))


def test_dates_are_drawn_as_dates():
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60)})
    y = np.sin(np.arange(60))
    ax = fr.plot.fit(fr.LinearRegression().fit(frame, y), frame, y)
    ax.figure.canvas.draw()
    assert "Feb" in [label.get_text() for label in ax.get_xticklabels()]
    assert matplotlib.dates.num2date(ax.lines[0].get_xdata()[0]).year == 2024


def test_a_frames_path_is_standardised():
    frame, y = flats()
    frame["area"] *= 1000
    model = fr.RidgeCV().fit(frame, y)
    ax = fr.plot.coefficient_path(model)
    assert [text.get_text() for text in ax.get_legend().get_texts()][1:3] == ["area", "rooms"]
    assert_allclose(ax.lines[1].get_ydata(), model.coef_path_[0] * frame.area.std(ddof=0))


def test_effects_draws_each_columns_curve_and_partial_residuals():
    table = X.assign(y=y, kind=["$a{", "b"] * 40)
    model = fr.LinearRegression(formula=f"y ~ poly(`{NAME}`, 2) + kind").fit(table)
    curve, levels = plot.effects(model, table).ravel()
    grid, line = curve.lines[0].get_data()
    A = np.column_stack([x[:, 0] ** 2, x[:, 0], table.kind == "b", np.ones(80)])
    assert_allclose(np.polyfit(grid, line, 2)[:2], np.linalg.lstsq(A, y)[0][:2])
    assert levels.has_data()
    curve.figure.savefig(io.BytesIO())


def test_effects_says_that_a_model_of_absorbed_factors_has_nothing_to_draw():
    table = pd.DataFrame({"firm": [*"abc"] * 4, "y": np.arange(12.0)})
    with pytest.raises(ValueError, match="no column to draw"):
        plot.effects(fr.LinearRegression(formula="y ~ 1 | firm").fit(table), table)


def test_effects_leaves_a_gap_where_the_model_has_no_prediction():
    table = pd.DataFrame({"a": [*"ppqp"] * 20, "b": [*"uvuv"] * 19 + [*"vvuv"], "y": y})
    table["z"] = np.where(x[:, 0] > 0, 1, -1) + x[:, 0]
    model = fr.LinearRegression(formula="y ~ a * b + log(abs(z) - 0.5)").fit(table)
    levels, curve = plot.effects(model, table, columns=["a", "z"])
    assert np.isnan(levels.lines[0].get_ydata().astype(float)).tolist() == [False, True]
    grid, line = curve.lines[0].get_data()
    assert np.array_equal(np.isnan(line), np.abs(grid) < 0.5)


@pytest.mark.parametrize(
    "x",
    [
        np.arange(60.0),
        pd.date_range("2024-01-01", periods=60),
        pd.date_range("2024-01-01", periods=60, tz="Asia/Tokyo"),
        pd.to_timedelta(np.arange(60), "D"),
    ],
    ids=["numbers", "dates", "zoned", "durations"],
)
def test_a_formulas_curve_is_drawn_with_its_band(x):
    frame, y = pd.DataFrame({"x": x}), np.sin(np.arange(60) / 9)
    ax = plot.fit(fr.LinearRegression(formula="~ poly(x, 2)").fit(frame, y), frame, y)
    expected = np.polyval(np.polyfit(np.arange(60), y, 2), np.linspace(0, 59, 400))
    assert_allclose(ax.lines[0].get_ydata(), expected, atol=1e-9)
    assert len(ax.collections) == 2
