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
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.stem != "api"
]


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


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == build.api_reference(), "run python -m docs.build"


@pytest.mark.parametrize(
    "documented",
    [fr.LinearRegression, fr.Moments, fr.HuberRegressor, fr.QuantileRegressor, fr.PoissonRegressor],
)
def test_docstring_examples(documented):
    (example,) = (
        test for test in doctest.DocTestFinder().find(documented, globs={}) if test.examples
    )
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize(
    ("name", "shown"), [("quickstart", "R2 0.9996"), ("parquet_to_serving", "136 minutes")]
)
def test_examples(name, shown, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert shown in capsys.readouterr().out
