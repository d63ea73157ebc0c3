"""Stopping descent when held-out rows no longer gain from it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats
from fastreg._data.design import Design
from fastreg._moments.problem import Problem
from fastreg._solvers.descent.batch import Iterates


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


class EarlyStopping:
    """The cost on held-out rows after each step, and the parameters that gave the least."""

    best: Floats

    def __init__(self, test: Design, patience: int) -> None:
        self.test, self.patience = Problem(test, True), patience
        self.costs: list[float] = []

    def watch(self, iterations: Iterator[Iterates]) -> Iterator[Iterates]:
        """Pass on single steps until `patience` of them fail to lower the cost."""
        best_step = 0
        for step, iterates in enumerate(iterations):
            parameters = iterates.parameters[-1]
            errors = self.test.mean_squared_errors(parameters[None, :-1], parameters[-1:])
            self.costs.append(errors[0] / 2)
            if not step or self.costs[step] < self.costs[best_step]:
                best_step, self.best = step, parameters
            if step - best_step >= self.patience:
                yield iterates._replace(converged=True)
                return
            yield iterates
