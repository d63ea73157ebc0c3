"""Writing a file as `open` would, but never leaving half of one."""

import errno
import os
import shutil
import stat
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

# Why a file can be written but not replaced: its owner, its folder, or a mount of it alone.
_IN_PLACE_ONLY = errno.EPERM, errno.EACCES, errno.EBUSY, errno.EROFS, errno.ENOTSUP, errno.EINVAL


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write to a path, replacing a regular file in one step wherever that changes nothing else."""
    try:
        try:
            descriptor = os.open(path, os.O_WRONLY)  # refused wherever writing would be
        except FileNotFoundError:
            _replace(Path(path).resolve(), content, None)
            return
        with open(descriptor, "wb") as file:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                file.write(content)
                return
        if status.st_nlink != 1 or not _replace(Path(path).resolve(), content, status):
            _overwrite(Path(path), content, status)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, content: bytes, status: os.stat_result | None) -> bool:
    """Move a new file into place. Return False if it could not stand for the existing one."""
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    mode = 0o666 if status is None else status.st_mode & 0o777
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            if status is not None:
                made = os.fstat(file.fileno())
                if (made.st_uid, made.st_gid) != (status.st_uid, status.st_gid):
                    os.chown(draft, status.st_uid, status.st_gid)
                with suppress(OSError):  # some file systems have no modes
                    shutil.copystat(target, draft)
            _write_through(file, content)
        draft.replace(target)
    except OSError as error:
        if status is None or error.errno not in _IN_PLACE_ONLY:
            raise
        return False
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def _overwrite(target: Path, content: bytes, status: os.stat_result) -> None:
    """Write in place. Until that is done a copy of the old file stands beside it, if one can."""
    backup, old = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}.previous"), None
    with suppress(OSError):
        old = target.read_bytes()
        with open(backup, "xb", opener=partial(os.open, mode=status.st_mode & 0o600)) as file:
            _write_through(file, old)

    def write(content: bytes) -> None:
        with open(os.open(target, os.O_WRONLY), "wb") as file:
            _write_through(file, content)
        with suppress(OSError):
            backup.unlink()

    try:
        write(content)
    except BaseException:
        if old is not None:
            write(old)
        raise


def _write_through(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.truncate()
    file.flush()
    os.fsync(file.fileno())
