"""Running code in another interpreter, and on the compiled kernels only."""

import os
import subprocess
import sys

import pytest

import fastreg as fr

compiled = pytest.mark.skipif(fr.backend() == "numpy", reason="needs the compiled kernels")


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
