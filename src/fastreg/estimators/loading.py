"""Reading what `save` wrote."""

import os
from typing import Any

from fastreg._files.document import read_document
from fastreg._files.schema import read_model
from fastreg.estimators.moments import read_moments


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model, or `Moments`, that `save` wrote.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator or Moments

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, or from a newer release.
    """
    return read_document(
        path, lambda entry: (read_moments if entry["type"] == "Moments" else read_model)(entry)
    )
