"""Stopping descent when held-out rows no longer gain from it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastreg._data.design import Design
from fastreg._solvers.descent import Stretch
from fastreg._solvers.folds import held_out_errors
from fastreg._solvers.solution import Solution


def hold_out(design: Design, share: float, random: np.random.Generator) -> tuple[Design, Design]:
    """Return the design with a random share of its rows weighted zero, and those rows."""
    weights = design.row_weights().copy()
    rows = np.flatnonzero(weights)
    if len(rows) < 2:
        raise ValueError(f"early_stopping needs two rows or more, but n_samples={len(rows)}.")
    count = int(np.clip(round(share * len(rows)), 1, len(rows) - 1))
    held = np.sort(random.choice(rows, count, replace=False))
    weights[held] = 0
    return replace(design, weights=weights), design.by_rows().take(held)


def stop_early(
    stretches: Iterator[Stretch], test: Design, patience: int, record: dict[str, Any]
) -> Iterator[Stretch]:
    """Pass on single steps until `patience` of them fail to lower the cost on `test`.

    `record` receives those costs, and the best parameters.
    """
    costs: list[float] = record.setdefault("costs", [])
    best = 0
    for step, stretch in enumerate(stretches):
        parameters = stretch.parameters[-1]
        errors, _ = held_out_errors(test, Solution(parameters[None, :-1], parameters[-1:]))
        costs.append(errors[0] / 2)
        if not step or costs[step] < costs[best]:
            best, record["best"] = step, parameters
        if step - best >= patience:
            yield stretch._replace(converged=True)
            return
        yield stretch
