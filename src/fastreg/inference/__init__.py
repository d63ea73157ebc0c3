"""What a least-squares fit means: standard errors, intervals and checks of its assumptions."""

from fastreg.inference.checks import Check, Diagnosis
from fastreg.inference.diagnosis import diagnose
from fastreg.inference.summary import Estimate, Summary

__all__ = ["Check", "Diagnosis", "Estimate", "Summary", "diagnose"]
