"""Read files as text, and replace files atomically."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
from typing import BinaryIO

from numasched.errors import InvalidInput

FilePath = str | os.PathLike[str]

_SQLITE_HEADER = b"SQLite format 3\0"
_CHUNK_BYTES = 1 << 20
_ZERO_BLOCK = bytes(512)
_MAX_SYMLINKS = 40

#: The hint for a file that is compressed, binary or in a legacy code page.
SAVE_AS_UTF8 = "save the file as UTF-8 text, without compression"


def read_bytes(path: FilePath, *, limit_bytes: int, error: type[InvalidInput]) -> bytes:
    """Read a file or a pipe. Any failure is raised as ``error`` and names the file."""
    file = os.fsdecode(path)
    if not file:
        raise error("the file's name is empty")
    try:
        with open(path, "rb") as stream:
            if stream.peek(len(_ZERO_BLOCK)).startswith(_ZERO_BLOCK):  # /dev/zero or a disk image: stop early
                raise error("is binary data, not text", file=file)
            data = _read_at_most(stream, limit_bytes)
    except (OSError, ValueError) as failure:
        raise error(f"cannot be read: {cause_of(failure)}", file=file) from None
    if data is None:
        raise error(f"is larger than the limit of {size_in_words(limit_bytes)}", file=file)
    return data


def decode(data: bytes, *, error: type[InvalidInput], file: str | None = None, strict: bool = True) -> str:
    """Decode UTF-8, UTF-16 or UTF-32. The result has no byte order mark, and its lines end in ``\\n``.

    With ``strict=False``, an invalid byte becomes U+FFFD. That suits files of which only a part is read:
    the caller then refuses U+FFFD in the values that it uses.
    """
    try:
        text = data.decode(json.detect_encoding(data), "strict" if strict else "replace")
    except UnicodeDecodeError as failure:
        line = failure.object[: failure.start].count(b"\n") + 1
        problem = f"line {line} is not valid {failure.encoding.upper()}"
        raise error(problem, hint=SAVE_AS_UTF8, file=file) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error(f"is not a text file: line {line} has a NUL character", hint=SAVE_AS_UTF8, file=file)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").removesuffix("\x1a")  # DOS tools end a file with Ctrl-Z


def _read_at_most(stream: BinaryIO, limit_bytes: int) -> bytes | None:
    """Return None if the stream is too long. Pipes and files in /sys report no size, so bytes are counted."""
    status = os.fstat(stream.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size > limit_bytes:
        return None
    chunks, size = [], 0
    while chunk := stream.read(max(_CHUNK_BYTES, status.st_size - size)):
        chunks.append(chunk)
        size += len(chunk)
        if size > limit_bytes:
            return None
    return b"".join(chunks)


def write_whole(path: FilePath, content: str | bytes) -> None:
    """Replace the file at ``path``, so that a reader or a crash finds the old content or the new.

    The file keeps its mode, and a symbolic link is followed. A pipe, a device or an open descriptor such
    as ``/dev/stdout`` is simply written to. A failure is an `InvalidInput` that names the file.
    """
    file = os.fsdecode(path)
    if not file:
        raise InvalidInput("the output file's name is empty")
    try:
        data = content.encode() if isinstance(content, str) else content
        descriptor = _descriptor_behind(file)
        if descriptor is not None:
            sys.stdout.flush()  # earlier output must come first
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
    """Return the open file descriptor that a path such as /dev/stdout refers to, if any.

    A shell may have opened it on a file, perhaps to append; replacing that file would lose its content.
    """
    for _ in range(_MAX_SYMLINKS):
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
    temporary = os.path.join(os.path.dirname(target), f".numasched-{os.urandom(8).hex()}.tmp")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as stream:
            if old:
                with contextlib.suppress(PermissionError):  # only root may change a file's owner
                    os.fchown(descriptor, old.st_uid, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        os.unlink(temporary)
        raise


def is_sqlite_database(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        return stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    return False


def cause_of(failure: Exception) -> str:
    """Return the operating system's description of a failure, starting in lower case."""
    words = getattr(failure, "strerror", None) or str(failure)
    return words[:1].lower() + words[1:]


def size_in_words(size_bytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes and size_bytes % (1 << shift) == 0:
            return f"{size_bytes >> shift} {unit}"
    return f"{size_bytes} bytes"
