"""The examples, and the code in the README, the docs and the docstrings, all run."""

import doctest
import re
import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import fastreg as fr
from docs import build

matplotlib.use("Agg")
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.stem
)
def test_a_pages_code_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for printed, shown in build.run_page(page):
        assert shown is None or printed.split() == shown.split()
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_reference_lists_every_public_name():
    listed = set(re.findall(r"^   (\S+)$", (ROOT / "docs/api.rst").read_text(), re.MULTILINE))
    public = {
        f"{module}.{name}"
        for module in ("metrics", "model_selection", "inference", "plot")
        for name in getattr(fr, module).__all__
        if name not in fr.__all__ or module == "plot"
    }
    assert public | {name for name in fr.__all__ if callable(getattr(fr, name))} <= listed


@pytest.mark.parametrize(
    "documented",
    [
        fr.LinearRegression,
        fr.Moments,
        fr.HuberRegressor,
        fr.QuantileRegressor,
        fr.PoissonRegressor,
        fr.ConformalRegressor,
    ],
)
def test_docstring_examples(documented):
    (example,) = (
        test for test in doctest.DocTestFinder().find(documented, globs={}) if test.examples
    )
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize(
    ("name", "shown"), [("quickstart", "R2 0.9996"), ("daily_job", "day 14: 146 minutes")]
)
def test_examples(name, shown, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert shown in capsys.readouterr().out
