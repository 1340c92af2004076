"""Read a text file however it was saved."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import BinaryIO

from numasched._encoding import encoding_of
from numasched.errors import InvalidInput

FilePath = str | os.PathLike[str]

_SQLITE = b"SQLite format 3\0"
_CHUNK_BYTES = 1 << 20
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
        raise error(f"cannot be read: {cause_of(failure)}", file=file) from None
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


def is_sqlite_database(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as stream:
        return stream.read(len(_SQLITE)) == _SQLITE
    return False


def cause_of(failure: Exception) -> str:
    words = getattr(failure, "strerror", None) or str(failure)
    return words[:1].lower() + words[1:]
