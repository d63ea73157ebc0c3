"""Model files: versioned JSON that is read without running any code. See docs/model-files.md."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastreg._files.migrations import from_version_2
from fastreg._files.values import require
from fastreg._files.writing import write_atomically

FORMAT, VERSION = "fastreg-model", 3

# What building a model from fields of the wrong type, size or depth can raise.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


def checksum(model: Any) -> str:
    """Return the SHA-256 of a document's model."""
    text = json.dumps(model, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def write_document(entry: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a model or moments, given as JSON."""
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(entry), "model": entry}
    write_atomically(path, (json.dumps(document) + "\n").encode())


def read_document(path: str | os.PathLike[str], read: Callable[[dict[str, Any]], Any]) -> Any:
    """Return what `read` makes of a file's entry, in the current format."""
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
        return read(entry if version == VERSION else from_version_2(entry))
    except _DAMAGE as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}. Save the model again.") from None
