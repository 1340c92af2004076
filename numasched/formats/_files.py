"""Read a text file however it was saved, and replace a file whole or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
import sys
from typing import BinaryIO

from numasched._encoding import encoding_of
from numasched.errors import InvalidInput

FilePath = str | os.PathLike[str]

_SQLITE = b"SQLite format 3\0"
_CHUNK_BYTES = 1 << 20
_MOST_LINKS = 40
_BLANK = bytes(512)
_PACKED = {b"\x1f\x8b": "gzip", b"PK\x03\x04": "zip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def read_text(path: FilePath, *, limit_bytes: int, error: type[InvalidInput]) -> str:
    """The text of a file or a pipe, as `decode` gives it. Any failure is ``error``, naming the file."""
    data = read_bytes(path, limit_bytes=limit_bytes, error=error)
    return decode(data, error=error, file=os.fsdecode(path))


def read_bytes(path: FilePath, *, limit_bytes: int, error: type[InvalidInput]) -> bytes:
    """The content of a file or a pipe. Any failure is ``error``, naming the file."""
    file = os.fsdecode(path)
    if not file:
        raise error("the file's name is empty")
    try:
        with open(path, "rb") as stream:
            if stream.peek(len(_BLANK)).startswith(_BLANK):  # spares reading all of /dev/zero or a disk image
                raise error("is not text, but binary data", file=file)
            data = _read_at_most(stream, limit_bytes)
    except (OSError, ValueError) as failure:
        raise error(f"cannot be read: {_cause(failure)}", file=file) from None
    if data is None:
        raise error(f"is larger than the limit of {size_in_words(limit_bytes)}", file=file)
    return data


def decode(data: bytes, *, error: type[InvalidInput], file: str | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32 as text, without a byte order mark and with ``\\n`` ending each line."""
    for magic, packing in _PACKED.items():
        if data.startswith(magic):
            raise error(f"is not text, but {packing} data", hint="unpack it first", file=file)
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as failure:
        if encoding == "utf-8" and b"\0" in data:
            raise error("is not text, but binary data", file=file) from None
        line = data[: failure.start].decode(encoding, "replace").count("\n") + 1
        problem = f"line {line} is not valid {encoding.upper()} (byte 0x{data[failure.start]:02x})"
        raise error(problem, hint="save the file as UTF-8", file=file) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error(f"is not text: line {line} has a NUL character", file=file)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Ctrl-Z is how DOS tools end a file.
    return text.lstrip("\ufeff").removesuffix("\x1a")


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
        raise InvalidInput(f"cannot be written: {_cause(failure)}", file=file) from None


def size_in_words(size_bytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes and size_bytes % (1 << shift) == 0:
            return f"{size_bytes >> shift} {unit}"
    return f"{size_bytes} bytes"


def _read_at_most(stream: BinaryIO, limit_bytes: int) -> bytes | None:
    """None if there is more. A pipe or a file in /sys does not know its size, so the bytes are counted."""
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


def _is_database(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        return stream.read(len(_SQLITE)) == _SQLITE
    return False


def _replace(target: str, data: bytes) -> None:
    try:
        old = os.stat(target)
    except FileNotFoundError:
        old = None
    if old and not os.access(target, os.W_OK):
        raise PermissionError("permission denied")
    if old and _is_database(target):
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


def _cause(failure: Exception) -> str:
    words = getattr(failure, "strerror", None) or str(failure)
    return words[:1].lower() + words[1:]
