"""Rows' forms 1 / d[l] + u' C^-1 u where C has no inverse at hand; see `leverages`."""

from collections.abc import Sequence

import numpy as np

from fastreg._base.types import Array, Floats
from fastreg._runtime.parallel import spans
from fastreg._solvers.effects.system import EffectsSystem

_SOLVED_VALUES, _BATCH = 2**20, 8  # slots times rows, and random vectors, solved for at once
_LEAST_SAMPLES, _MOST_SAMPLES, _SAMPLING_WORK = 32, 256, 2e11
_CLOSE = 0.05  # the share of a form that the diagonal of C may miss
_SAME = 1e-9


class Contrasts:
    """The vectors u of the rows that have some slots of each factor."""

    def __init__(self, system: EffectsSystem, slots: Sequence[Array]) -> None:
        assert system.reduced is not None
        self.system, self.reduced, self.slots = system, system.reduced, slots
        self.first, self.gains = slots[0], system.gains[slots[0]]
        self.others = system.in_reduced(slots)

    def times(self, x: Floats) -> Floats:
        """Return u' x, by row and by column of x."""
        means = np.zeros((1, len(self.system.gains), x.shape[1]))
        self.reduced.coupling.add_product(means, x[None], n_jobs=self.system.n_jobs)
        means *= self.system.gains[:, None]
        return np.asarray(sum(x[own] for own in self.others) - means[0, self.first])

    def solved_forms(self) -> Floats:
        """Return the forms, by a solve for each row."""
        forms, coupling = self.gains.copy(), self.reduced.coupling.matrix()
        for span in spans(len(forms), np.clip(_SOLVED_VALUES / self.reduced.size, 1, _BATCH)):
            rows = slice(*span)
            u = np.ascontiguousarray(coupling[self.first[rows]].toarray().T) * -self.gains[rows]
            for own in self.others:
                u[own[rows], np.arange(u.shape[1])] += 1
            x = self.reduced.solve(u)  # 2 u'x - x'Cx has the square of its error
            forms[rows] += np.einsum("ji,ji->i", 2 * u - self.reduced.times(x), x)
        return np.asarray(forms)

    def sampled_forms(self, by_diagonal: Floats, weights: Floats) -> Floats:
        """Estimate the forms, given those with the diagonal of C in its place.

        For a random r of covariance C, q = u' C^-1 u is the mean of (u' C^-1 r)^2. Where r comes
        from random signs s on the training cells, the mean square m of a cell's residual is one
        less its leverage. For a cell of weight w, (1 / w - 1 / d) * w q / (w q + m) then estimates
        q and keeps the leverage at most 1 (Kline, Saggio and Solvsten 2020). A row for which
        u' diag(C)^-1 r is close to u' C^-1 r has less noise from `by_diagonal`.
        """
        system, reduced, random = self.system, self.reduced, np.random.default_rng(0)
        cells, cell_weights, at = self._cells(weights)
        known = np.flatnonzero(at >= 0)
        own_weights, scaling = cell_weights[at[known]], system.usable[system.rest] / reduced.pivots
        room = np.full(len(at), np.inf)
        room[known] = (1 / own_weights - self.gains[known]).clip(0)
        squares, missed, left = np.zeros(len(at)), np.zeros(len(at)), np.zeros(len(known))
        for n in range(_BATCH, _MOST_SAMPLES + 1, _BATCH):
            is_last = n >= _LEAST_SAMPLES and not reduced.affords(n + _BATCH, _SAMPLING_WORK)
            if cells:
                signs = random.choice([-1.0, 1.0], (len(cell_weights), _BATCH))
                sums = self._sums(cells, signs * np.sqrt(cell_weights)[:, None])
                if system.ridge is not None:
                    sums += np.sqrt(system.ridge)[:, None] * random.normal(size=sums.shape)
                means, r = sums[system.first] * system.gains[:, None], sums[system.rest]
                reduced.coupling.add_product(r[None], means[None], -1, True, system.n_jobs)
            else:
                r = reduced.root_times(random.choice([-1.0, 1.0], (reduced.size, _BATCH)))
            fitted = self.times(reduced.solve(r))
            squares += _squares(fitted)
            missed += _squares(fitted - self.times(r * scaling[:, None]))
            if cells:
                fitted = (fitted[known] + means[self.first[known]]) * np.sqrt(own_weights)[:, None]
                left += _squares(signs[at[known]] - fitted)
            close = by_diagonal - self.gains + missed / n
            is_close = (missed <= _CLOSE * squares) & (close <= room / 2)
            if is_last or (n >= _LEAST_SAMPLES and (is_close | (room <= _SAME * self.gains)).all()):
                break
        sampled, taken = squares / n, own_weights * squares[known]
        sampled[known] = room[known] * taken / np.maximum(taken + left, np.finfo(float).tiny)
        return np.asarray(self.gains + np.where(is_close, close, sampled))

    def _sums(self, cells: Sequence[Array], values: Floats) -> Floats:
        """Return D' values, for the indicators D of some cells."""
        out = np.empty((self.system.size, values.shape[1]))
        for own, at in zip(cells, self.system.slots, strict=True):
            for k, column in enumerate(values.T):
                out[at, k] = np.bincount(own, column, at.stop - at.start)
        return out

    def _cells(self, weights: Floats) -> tuple[Sequence[Array], Floats, Array]:
        """Return the training cells' slots and weights, if known, and each row's cell or -1.

        Those of two factors are the entries of B. For more, these rows serve if they give A.
        """
        system, n = self.system, len(self.first)
        if len(self.others) == 1:
            rows, columns, values = self.reduced.coupling.entries()
            rows, columns, held = (own[values[0] > 0] for own in (rows, columns, values[0]))
            keys = rows.astype(np.int64) * self.reduced.size + columns
            wanted = self.first.astype(np.int64) * self.reduced.size + self.others[0]
            order = np.argsort(keys)
            at = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
            return [rows, columns], held, np.where(keys[at] == wanted, at, -1)
        v = np.random.default_rng(0).uniform(1, 2, (system.size, 1)) * system.usable[:, None]
        fitted = sum(v[at][own] for own, at in zip(self.slots, system.slots, strict=True))
        sums = self._sums(self.slots, weights[:, None] * fitted)
        if system.ridge is not None:
            sums += system.ridge[:, None] * v
        errors = system.residuals(np.array([sums, np.zeros_like(sums)]), v)[0]
        if (np.abs(errors) <= _SAME * sums)[system.usable].all():
            return self.slots, weights, np.where(weights > 0, np.arange(n), -1)
        return [], np.zeros(0), np.full(n, -1)


def _squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))
