"""Model files: versioned JSON that is read without running any code. See docs/model-files.md."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from fastreg._files.migrations import from_version_2
from fastreg._files.schema import read_model, write_model
from fastreg._files.values import require
from fastreg._files.writing import write_atomically

FORMAT, VERSION = "fastreg-model", 3

# What building a model from fields of the wrong type, size or depth can raise.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def checksum(model: Any) -> str:
    """Return the SHA-256 of a document's model."""
    text = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model."""
    entry = write_model(model)
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(entry), "model": entry}
    write_atomically(path, (json.dumps(document) + "\n").encode())


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, or from a newer release.
    """
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is not a model file: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a fastreg model file.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, newer than the {VERSION} that this release "
            "reads. Upgrade fastreg."
        )
    try:
        require(type(version) is int and version >= 1, "the version")
        require(document["sha256"] == checksum(entry := document["model"]), "the checksum")
        return read_model(entry if version == VERSION else from_version_2(entry))
    except _DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. Save the model again.") from None
