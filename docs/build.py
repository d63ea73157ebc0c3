"""Runs the code in the guides. `python -m docs.build` draws their pictures again."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import fastreg as fr

DOCS = Path(__file__).parent
# Python code, then perhaps the text that it prints, then perhaps the picture that it draws.
BLOCK = re.compile(
    r"```python\n(.*?)```\n(?:\n```text\n(.*?)```\n)?(?:\n!\[[^\]]*\]\(([^)]*)\))?", re.DOTALL
)


def run_page(page, *, save_pictures=False):
    """Run a page's code in order, yielding what each block prints and what the page shows."""
    names = {}
    for block in BLOCK.finditer(page.read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[1], str(page), "exec"), names)
        if block[3]:
            pyplot = fr.plot.canvas.pyplot
            pyplot.savefig(page.parent / block[3] if save_pictures else io.BytesIO(), dpi=80)
            pyplot.close("all")
        yield printed.getvalue(), block[2]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for page in sorted(DOCS.glob("*.md")):
            list(run_page(page, save_pictures=True))
