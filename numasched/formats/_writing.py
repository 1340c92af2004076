"""Replace a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
import sys

from numasched.errors import InvalidInput
from numasched.formats._files import FilePath, cause_of, is_sqlite_database

_MOST_LINKS = 40


def write_whole(path: FilePath, content: str | bytes) -> None:
    """Replace the file at ``path``, so that a reader or a crash finds the old content or the new.

    The file keeps its mode, and a symbolic link its target. A pipe, a device or an open descriptor such
    as ``/dev/stdout`` is simply written to. A failure is an `InvalidInput` that names the file.
    """
    file = os.fsdecode(path)
    if not file:
        raise InvalidInput("the output file's name is empty")
    try:
        data = content.encode() if isinstance(content, str) else content
        descriptor = _descriptor_behind(file)
        if descriptor is not None:
            sys.stdout.flush()  # what was printed before must come out before
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif file.endswith(os.sep) or (os.path.exists(file) and not os.path.isfile(file)):
            with open(file, "wb") as stream:
                stream.write(data)
        else:
            _replace(os.path.realpath(file), data)
    except (OSError, ValueError) as failure:
        raise InvalidInput(f"cannot be written: {cause_of(failure)}", file=file) from None


def _descriptor_behind(path: str) -> int | None:
    """The open descriptor that a path such as /dev/stdout stands for.

    A shell may have opened it on a file, perhaps to append; replacing that file would lose its content.
    """
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(os.path.abspath(path))
        folder = os.path.realpath(folder)
        if name.isdecimal() and folder in ("/dev/fd", f"/proc/{os.getpid()}/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def _replace(target: str, data: bytes) -> None:
    try:
        old = os.stat(target)
    except FileNotFoundError:
        old = None
    if old and not os.access(target, os.W_OK):
        raise PermissionError("permission denied")
    if old and is_sqlite_database(target):
        raise PermissionError("it is a SQLite database, perhaps a store; remove it first if that is meant")
    draft = os.path.join(os.path.dirname(target), f".numasched-{secrets.token_hex(8)}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as stream:
            if old:
                with contextlib.suppress(PermissionError):  # only root may give a file away
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise
