"""Rebuilds the API reference and the tutorial's pictures: `python -m docs.build`."""

import contextlib
import dataclasses
import inspect
import io
import re
from pathlib import Path

import fastreg as fr

DOCS = Path(__file__).parent
# Python code, then perhaps the text that it prints, then perhaps the picture that it draws.
BLOCK = re.compile(
    r"```python\n(.*?)```\n(?:\n```text\n(.*?)```\n)?(?:\n!\[[^\]]*\]\(([^)]*)\))?", re.DOTALL
)
PLUMBING = re.compile(r"_|(get|set)_(params|metadata_routing|\w+_request)$")


def run_page(page, *, save_pictures=False):
    """Run a page's code in order, yielding what each block prints and what the page shows."""
    names = {}
    for block in BLOCK.finditer(page.read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(block[1], str(page), "exec"), names)
        if block[3]:
            pyplot = fr.plot.canvas.pyplot
            pyplot.savefig(page.parent / block[3] if save_pictures else io.BytesIO(), dpi=70)
            pyplot.close("all")
        yield printed.getvalue(), block[2]


def _signature(name, function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def _markdown(docstring):
    """Turn numpydoc sections into lists."""
    summary, *sections = re.split(r"\n\n(\w+)\n-+\n", docstring)
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body}\n```")
            continue
        entries = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n    .*)*)", body, re.MULTILINE)
        lines = [
            f"- `{name}`{kind and f' ({kind})'}{text and ': '}{' '.join(text.split())}"
            for name, kind, text in entries
        ]
        parts.append(f"{title}:\n\n" + "\n".join(lines))
    return "\n\n".join(parts).replace("``", "`").replace("``", "```")


def _describe(name, thing, methods):
    is_result = dataclasses.is_dataclass(thing) and not hasattr(thing, "get_params")
    parts = [f"### {name}", *[f"`{_signature(name, thing)}`"] * (not is_result)]
    parts.append(_markdown(inspect.getdoc(thing)))
    members = []
    for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else []:
        if inspect.isfunction(value) and not PLUMBING.match(member):
            methods.setdefault(value, (member, []))[1].append(name)
            members.append(f"`{member}`")
    return "\n\n".join([*parts, *[f"[Methods](#methods): {', '.join(members)}."] * bool(members)])


def api_reference():
    """Return the text of api.md."""
    parts = ["# API reference", "Built from the docstrings by `python -m docs.build`."]
    methods = {}
    for module in fr, fr.metrics, fr.model_selection, fr.inference, fr.plot:
        parts.append(f"## {module.__name__}")
        public = {name: getattr(module, name) for name in module.__all__}
        parts += [
            _describe(name, thing, methods)
            for name, thing in public.items()
            if callable(thing) and (module is fr or name not in fr.__all__)
        ]
    parts += [
        "## Methods",
        "Every estimator also has scikit-learn's `get_params` and `set_params`.",
    ]
    for function, (name, owners) in sorted(methods.items(), key=lambda item: item[1]):
        parts += [f"### {name}", f"`{_signature(name, function)}`", f"Of {', '.join(owners)}."]
        parts.append(_markdown(inspect.getdoc(function)))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (DOCS / "api.md").write_text(api_reference())
    for text, _ in run_page(DOCS / "tutorial.md", save_pictures=True):
        print(text, end="")
