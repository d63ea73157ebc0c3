"""NIST's certified regressions, from the folder that FASTREG_NIST names."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

WAMPLER = [f"Wampler{k}" for k in range(1, 6)]
NAMES = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *WAMPLER]


class Certified(NamedTuple):
    x: np.ndarray
    X: np.ndarray
    y: np.ndarray
    has_intercept: bool
    parameters: np.ndarray
    errors: np.ndarray


def read(name):
    if "FASTREG_NIST" not in os.environ:
        pytest.skip("set FASTREG_NIST to the folder of NIST's StRD files")
    text = (Path(os.environ["FASTREG_NIST"]) / f"{name}.dat").read_text()
    rows = np.array(re.findall(r"^\s+B(\d+)\s+(\S+)\s+(\S+)\s*$", text, re.MULTILINE), dtype=float)
    data = np.loadtxt(text.splitlines()[60:])
    x = data[:, 1:]
    X = x if x.shape[1] > 1 else x ** np.arange(1, rows[-1, 0] + 1)
    return Certified(x, X, data[:, 0], bool(rows[0, 0] == 0), rows[:, 1], rows[:, 2])


def digits(values, certified):
    errors = np.abs(values - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(errors.max(), 1e-15))


def parameters(model, has_intercept=True):
    return np.append(model.intercept_, model.coef_)[not has_intercept :]
