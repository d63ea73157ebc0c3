"""Results that print as text, render in notebooks, and convert to dicts and frames."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._base.types import Floats

_MOST_ROWS = 60  # shown; longer tables lose their middle


def format_cell(value: Any) -> str:
    """Return a value as one line of text."""
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.6g}"
    text = "" if value is None else str(value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class Report:
    """A table, with optional lines of text below it."""

    def _columns(self) -> dict[str, Any]:
        raise NotImplementedError

    def _notes(self) -> list[str]:
        return []

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the table as a dict of lists.

        Returns
        -------
        dict
            One list of plain Python values per column.
        """
        return {
            name: column.tolist() if isinstance(column, np.ndarray) else list(column)
            for name, column in self._columns().items()
        }

    def to_frame(self, library: str = "pandas") -> Any:
        """Return the table as a data frame.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default="pandas"

        Returns
        -------
        data frame
        """
        import narwhals

        return narwhals.from_dict(self.to_dict(), backend=library).to_native()  # type: ignore[arg-type]

    def _cells(self) -> tuple[list[list[str]], list[bool]]:
        """Return the header and the rows to show, and which columns hold text."""
        table = self.to_dict()
        rows = list(zip(*table.values(), strict=True))
        if len(rows) > _MOST_ROWS:
            rows[_MOST_ROWS // 2 : -_MOST_ROWS // 2] = [("...",) * len(table)]
        is_text = [any(isinstance(value, str) for value in column) for column in table.values()]
        return [[format_cell(value) for value in row] for row in (table, *rows)], is_text

    def __repr__(self) -> str:
        rows, is_text = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if left else cell.rjust(width)
                for cell, width, left in zip(row, widths, is_text, strict=True)
            ).rstrip()
            for row in rows
        ]
        if notes := self._notes():
            lines += ["", *map(format_cell, notes)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        (header, *rows), is_text = self._cells()
        sides = ["left" if left else "right" for left in is_text]

        def line(cells: list[str], tag: str) -> str:
            return "".join(
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, sides, strict=True)
            )

        body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return (  # the classes keep a notebook from reading dollar signs in names as mathematics
            '<div class="tex2jax_ignore mathjax_ignore"><table>'
            f"<thead><tr>{line(header, 'th')}</tr></thead><tbody>{body}</tbody></table>"
            f"{notes}</div>"
        )


@dataclass(frozen=True, repr=False, eq=False)
class CoefTable(Report):
    """A linear model's coefficients, in the data's units.

    Attributes
    ----------
    terms : list of str
        ``"intercept"`` first, if there is one.
    coef : ndarray of shape (n_terms,) or (n_terms, n_targets)
    rows : list or None
        For each level of a text column, the training rows that had it.
    """

    terms: list[str]
    coef: Floats
    rows: list[int | None] | None = None

    def _columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {"term": self.terms}
        if self.coef.ndim == 1:
            columns["coef"] = self.coef
        else:
            columns |= {f"coef_{k}": coef for k, coef in enumerate(self.coef.T)}
        return columns if self.rows is None else columns | {"rows": self.rows}
