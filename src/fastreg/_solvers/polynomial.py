"""Fitting polynomial terms, and turning their coefficients into those of raw powers."""

from dataclasses import replace

import numpy as np

from fastreg._base.types import Floats, Indices
from fastreg._moments.measuring import measure
from fastreg._moments.problem import Problem, on_all_features
from fastreg._moments.products import CONDITION_LIMIT, factorise
from fastreg._moments.training import up_to
from fastreg._solvers.null_space import factor_columns
from fastreg._solvers.penalty import PenaltyShape
from fastreg._solvers.plan import uses_products
from fastreg._solvers.solve import solve
from fastreg._solvers.task import LEAST_SQUARES, Solution, Task
from fastreg._terms.column_encoding import MISSING
from fastreg._terms.terms import Terms

_FEW_TERMS = 100  # which are quicker to fit than to check for redundant ones
_TOL = 1e-10  # as the elastic net's default


def polynomial_task(problem: Problem, terms: Terms, alpha: float, l1_ratio: float) -> Task:
    """Return the task whose penalty acts on the products of the standardised columns."""
    if not alpha:
        return LEAST_SQUARES
    assert terms.basis is not None
    deviations = up_to(1, problem, terms)[0].marginals.deviations
    scale = terms.basis.powers.products(np.where(terms.numeric & (deviations > 0), deviations, 1))
    return Task((alpha,), l1_ratio, PenaltyShape(scale=scale), True, _TOL)


def solve_terms(problem: Problem, terms: Terms, task: Task) -> tuple[Solution, Indices | None]:
    """Return the fit and, for least squares, any redundant terms that it leaves at zero."""
    p = problem.n_features
    if task is not LEAST_SQUARES:
        return solve(problem, task), None
    if not uses_products(problem, task):
        problem = Problem(problem.columns.design, True)
    elif p <= _FEW_TERMS and (fit := solve(problem)).rank == p:
        return fit, None
    else:
        problem.products(precise=problem.looks_coarse() or _has_collinear_columns(problem))
    if not len(redundant := _redundant_terms(problem, terms)):
        return solve(problem), None
    kept = np.delete(np.arange(p), redundant)
    fit = solve(problem.select(kept))
    if (low := fit.low_parts) is not None:
        low = on_all_features(low, np.append(kept, p), p + 1)
    return fit._replace(coef=on_all_features(fit.coef, kept, p), low_parts=low), redundant


def _has_collinear_columns(problem: Problem) -> bool:
    """Whether the terms of degree one already call for double-double, which is quick to tell."""
    if problem.has_products or (expansion := problem.design.expansion) is None:
        return False
    columns = replace(problem.design, n_features=len(expansion[0]), expansion=None)
    return factorise(measure(columns, precise=False)).condition() > CONDITION_LIMIT


def _redundant_terms(problem: Problem, terms: Terms) -> Indices:
    """Return the terms with a power of a column that its lower powers, and gaps, determine."""
    assert terms.basis is not None
    every, keys = terms.basis.powers.terms(), terms.encoding.positions if terms.encoding else {}
    places, names = {term: t for t, term in enumerate(every)}, [name for name, _ in keys]
    columns = {}  # each one's missing indicator, if any, and its powers
    for j in range(terms.n_encoded):
        gaps = [keys[names[j], MISSING]] if keys and (names[j], MISSING) in keys else []
        powers = [places[(j,) * k] for k in range(1, len(every[-1]) + 1) if (j,) * k in places]
        if len(powers) > 1:
            columns[j] = gaps, powers
    redundant = np.zeros(len(every), dtype=bool)
    together = np.array([t for gaps, powers in columns.values() for t in gaps + powers], np.intp)
    if columns and factor_columns(problem, together)[1].rank < len(together):
        for j, (gaps, powers) in columns.items():
            rank = factor_columns(problem, np.array(gaps + powers))[1].rank - len(gaps)
            if (highest := max(rank, 1)) < len(powers):
                redundant |= np.array([term.count(j) for term in every]) > highest
    return np.flatnonzero(redundant)


def in_raw_powers(solution: Solution, terms: Terms) -> tuple[Floats, Floats]:
    """Return the coefficients and intercepts of the raw columns' powers."""
    assert terms.basis is not None
    high = np.column_stack([solution.full_coef(terms.n_features), solution.intercept])
    raw = terms.basis.to_raw(high.T, None if solution.low_parts is None else solution.low_parts.T).T
    return np.ascontiguousarray(raw[:, :-1]), raw[:, -1]
