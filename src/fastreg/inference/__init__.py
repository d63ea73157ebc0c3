"""What a fit means: standard errors, intervals and checks of its assumptions."""

from fastreg.inference.anova import Anova, anova
from fastreg.inference.checks import Check, Diagnosis
from fastreg.inference.diagnosis import diagnose
from fastreg.inference.group_table import GroupTable
from fastreg.inference.hypotheses import Estimate, FTest
from fastreg.inference.loss_summary import LossSummary
from fastreg.inference.summary import Summary
from fastreg.inference.term_table import TermTable

__all__ = [
    "Anova",
    "Check",
    "Diagnosis",
    "Estimate",
    "FTest",
    "GroupTable",
    "LossSummary",
    "Summary",
    "TermTable",
    "anova",
    "diagnose",
]
