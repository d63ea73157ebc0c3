"""Small panels with every oddity, and the textbook answers on their explicit dummies."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import strategies as st


class Panel(NamedTuple):
    seed: int = 0
    n_factors: int = 2
    weighted: bool = False
    singletons: bool = False
    disconnected: bool = False
    explained: bool = False  # a column that the effects determine
    nested: bool = False  # the last factor is a coarser form of the first
    cohort: bool = False  # the third is the difference of the first two
    n: int = 160

    @property
    def factors(self):
        return ["firm", "year", "shop"][: self.n_factors]

    def data(self):
        """Return a frame with integer factors, y, the weights or None, and two clusterings."""
        rng, n = np.random.default_rng(self.seed), self.n
        firm, year, shop = (rng.integers(size, size=n) for size in (18, 5, 7))
        if self.disconnected:
            year, shop = year + 5 * (firm % 3), shop + 7 * (firm % 3 == 0)
        if self.singletons:
            firm[:4] = 100 + np.arange(4)
        if self.cohort:
            shop = firm - year
        codes = dict(zip(self.factors, (firm, 2000 + year, shop), strict=False))
        if self.nested and self.n_factors > 1:
            codes[self.factors[-1]] = firm // 4
        effects = sum(rng.normal(size=200)[code % 200] for code in codes.values())
        X = pd.DataFrame(
            {"a": rng.normal(size=n) + effects, **codes, "b": rng.normal(size=n) * 1e3}
        )
        if self.explained:
            X["c"] = sum(rng.normal(size=200)[code % 200] for code in codes.values())
        y = 2 * X.a + 1e-3 * X.b + effects + rng.normal(size=n) * (1 + X.b.abs() / 1e3)
        weights = (
            rng.choice([0, 0.3, 1, 2.5], n, p=[0.05, 0.3, 0.35, 0.3]) if self.weighted else None
        )
        return X, y.to_numpy(), weights, (firm // 2, rng.integers(25, size=n))

    def as_text(self, X):
        return X.astype(dict.fromkeys(self.factors, "category"))


def panels(**fixed):
    free = dict.fromkeys(Panel._fields[2:-1], st.booleans())
    free |= {"seed": st.integers(0, 2**20), "n_factors": st.integers(1, 3), "n": st.just(160)}
    return st.builds(Panel, **free | fixed)


class Dummies:
    """Least squares on the columns a and b, then an indicator of every level, by the SVD."""

    def __init__(self, X, y, weights, factors):
        self.rows = np.ones(len(y), dtype=bool) if weights is None else weights > 0
        X, roots = X[self.rows], np.sqrt(1.0 if weights is None else weights[self.rows, None])
        self.codes = [pd.factorize(X[name])[0] for name in factors]
        self.dummies = [np.eye(codes.max() + 1)[codes] for codes in self.codes]
        self.X, self.y = (
            np.hstack([X[["a", "b"]], *self.dummies]) * roots,
            (y[self.rows, None] * roots)[:, 0],
        )
        self.inverse = np.linalg.pinv(self.X, 1e-11)
        self.coef, self.hat = self.inverse @ self.y, self.X @ self.inverse
        self.residuals, self.n = self.y - self.X @ self.coef, len(self.y)
        self.rank = round(np.trace(self.hat))
        self.fitted = self.X @ self.coef / np.ravel(roots)
        effects = self.X[:, 2:]
        within = self.y - effects @ np.linalg.lstsq(effects, self.y, 1e-11)[0]
        self.within_r2 = 1 - self.residuals @ self.residuals / (within @ within)

    def stderr(self, cov, clusters=(), lags=0):
        """Return the standard errors of a and b."""
        influences, e, df = self.inverse[:2], self.residuals, self.n - self.rank
        left = np.maximum(1 - self.hat.diagonal(), 1e-12)
        if cov == "classical":
            return np.sqrt((influences**2).sum(axis=1) * (e @ e) / df)
        if cov.startswith("HC"):
            factor = {"HC0": 1, "HC1": self.n / df, "HC2": 1 / left, "HC3": 1 / left**2}[cov]
            return np.sqrt(influences**2 @ (e**2 * factor))
        scores = influences * e
        if cov == "HAC":
            distances = np.abs(np.subtract.outer(*[np.arange(self.n)] * 2))
            return np.sqrt(np.diag(scores @ (1 - distances / (lags + 1)).clip(0) @ scores.T))
        clusters, total = [labels[self.rows] for labels in clusters], 0
        for size in range(1, len(clusters) + 1):
            for chosen in combinations(clusters, size):
                cells = np.unique(np.column_stack(chosen), axis=0, return_inverse=True)[1].ravel()
                count = cells.max() + 1
                total += (
                    (-1) ** (size + 1)
                    * count
                    / (count - 1)
                    * ((scores @ np.eye(count)[cells]) ** 2).sum(axis=1)
                )
        nested = [
            dummies
            for codes, dummies in zip(self.codes, self.dummies, strict=True)
            if any(len({*zip(codes, own, strict=True)}) == len({*codes}) for own in clusters)
        ]
        spared = np.linalg.matrix_rank(np.hstack(nested)) - 1 if nested else 0
        return np.sqrt(np.where(total > 0, total, np.nan) * (self.n - 1) / (df + spared))

    def cr2(self, labels):
        """Return Bell and McCaffrey's standard errors of a and b, and their degrees of freedom."""
        labels, maker, columns = labels[self.rows], np.eye(self.n) - self.hat, []
        for label in np.unique(labels):
            own = labels == label
            values, vectors = np.linalg.eigh(maker[np.ix_(own, own)])
            root = vectors * np.where(values > 1e-9, values.clip(1e-9) ** -0.5, 0) @ vectors.T
            columns.append(maker[:, own] @ root @ self.inverse[:2, own].T)
        forms = np.transpose(columns, (2, 0, 1))  # by term: each cluster's score is a row @ y
        values = np.linalg.eigvalsh(forms @ forms.swapaxes(1, 2))
        return np.linalg.norm(forms @ self.y, axis=1), values.sum(1) ** 2 / (values**2).sum(1)


def many_levels(n, sizes, seed=0, p=2):
    """Return a frame of numbers and categorical columns of those sizes, and y."""
    rng = np.random.default_rng(seed)
    codes = {f"f{k}": rng.integers(size, size=n) for k, size in enumerate(sizes)}
    effects = sum(
        rng.normal(size=size)[own] for size, own in zip(sizes, codes.values(), strict=True)
    )
    numbers = {f"x{j}": rng.normal(size=n) + effects / 2 for j in range(p)}
    y = sum((j + 1) * x for j, x in enumerate(numbers.values())) + effects + rng.normal(size=n)
    return pd.DataFrame(numbers | {name: pd.Categorical(own) for name, own in codes.items()}), y


def workers(n_workers, n_firms, reach, movers, seed=0, years=5):
    """Return some years of workers, a share of whom move once to a firm within some reach."""
    rng, worker = np.random.default_rng(seed), np.repeat(np.arange(n_workers), years)
    moves = rng.integers(-reach, reach + 1, n_workers) * (rng.random(n_workers) < movers)
    year = np.tile(np.arange(years), n_workers)
    firm = (rng.integers(n_firms, size=n_workers)[worker] + moves[worker] * (year > 2)) % n_firms
    effects = rng.normal(size=n_workers)[worker] + rng.normal(size=n_firms)[firm]
    X = pd.DataFrame(
        {"x": rng.normal(size=len(firm)) + effects, "worker": worker, "firm": firm, "year": year}
    )
    return X, 2 * X.x.to_numpy() + effects + rng.normal(size=len(firm))
