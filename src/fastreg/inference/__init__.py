"""What a least-squares fit means: standard errors, intervals and checks of its assumptions."""

from fastreg.inference.anova import Anova, anova
from fastreg.inference.checks import Check, Diagnosis
from fastreg.inference.diagnosis import diagnose
from fastreg.inference.hypotheses import Estimate, FTest
from fastreg.inference.summary import Summary

__all__ = ["Anova", "Check", "Diagnosis", "Estimate", "FTest", "Summary", "anova", "diagnose"]
