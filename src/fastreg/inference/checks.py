"""What `diagnose` returns."""

from dataclasses import dataclass
from typing import Any

from fastreg._base.report import Report
from fastreg._base.types import Floats


@dataclass(frozen=True)
class Check:
    """One test of one assumption.

    Attributes
    ----------
    name, assumption : str
    statistic, p : float
        NaN where there is nothing to test, or the check has no p-value.
    effect_size : float
        How large the departure is, whatever the number of rows.
    verdict : {"ok", "violated", "caution"}
        ``"caution"`` is for collinearity and dominant rows, which break no assumption.
    remedy : str
        What to do if the verdict is not ``"ok"``.
    """

    name: str
    assumption: str
    statistic: float
    p: float
    effect_size: float
    verdict: str
    remedy: str

    @property
    def ok(self) -> bool:
        """Whether the check found nothing that matters."""
        return self.verdict == "ok"


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Report):
    """The result of `diagnose`. Index it by a check's name, as in ``report["White"]``.

    Attributes
    ----------
    checks : dict of Check
    skew, kurtosis : float
        Of the residuals; 0 and 3 for a normal distribution.
    terms : list of str
        The columns of X and, for a polynomial, their products.
    vif : ndarray of shape (n_terms,)
        Generalised variance inflation factors, each of all a term's levels and powers together.
        Infinite for a term that others determine. Absorbed columns have none, and beside another
        large factor, a large one has NaN.
    fitted, residuals, leverage, studentized_residuals, cooks_distance : ndarray of shape (n,)
        Each studentised residual is scaled by the fit without its row. The last two are NaN
        for a row of weight zero, or one that the model must fit exactly.
    notes : list of str
        What is approximate here, if anything.
    """

    checks: dict[str, Check]
    skew: float
    kurtosis: float
    terms: list[str]
    vif: Floats
    fitted: Floats
    residuals: Floats
    leverage: Floats
    studentized_residuals: Floats
    cooks_distance: Floats
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether none of the four assumptions is violated."""
        return all(check.verdict != "violated" for check in self.checks.values())

    def __getitem__(self, name: str) -> Check:
        return self.checks[name]

    def _columns(self) -> dict[str, Any]:
        names = "assumption", "name", "statistic", "p", "effect_size", "verdict"
        return {name: [getattr(check, name) for check in self.checks.values()] for name in names}

    def _notes(self) -> list[str]:
        failed = [check for check in self.checks.values() if not check.ok]
        longer = [c for c in failed if not any(o.remedy.endswith(f" {c.remedy}") for o in failed)]
        return (
            list(dict.fromkeys(f"{c.assumption.capitalize()}: {c.remedy}" for c in longer))
            + self.notes
        )
