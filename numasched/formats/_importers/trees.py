"""Read a directory or a tar archive as a file tree. Symbolic links are resolved inside the tree."""

from __future__ import annotations

import abc
import io
import os
import posixpath
import stat
from collections.abc import Collection
from typing import IO, TYPE_CHECKING, Any, cast

from numasched._io import decode, size_in_words
from numasched.errors import InvalidFleet

if TYPE_CHECKING:
    import tarfile

MAX_MEMBERS = 300_000
MAX_UNPACKED_BYTES = 1 << 30
MAX_FILE_BYTES = 8 << 20
MAX_KEPT_BYTES = 128 << 20
MAX_PATH_LENGTH = 1_024
_MAX_SYMLINKS = 40
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


class Tree(abc.ABC):
    """A read-only file tree. Paths are relative to its root, and use ``/``."""

    def __init__(self) -> None:
        self._resolved = {"": ""}

    @abc.abstractmethod
    def _target(self, path: str) -> str | None: ...

    @abc.abstractmethod
    def _content(self, path: str) -> bytes | None: ...

    @abc.abstractmethod
    def _names(self, path: str) -> Collection[str]: ...

    def read(self, path: str) -> str | None:
        """Return a file's text, or None if it is missing. Archives of a live /sys pad files with NULs."""
        content = self._content(self.resolve(path))
        if content is None:
            return None
        return decode(content.partition(b"\0")[0], error=InvalidFleet, strict=False).strip()

    def names(self, path: str) -> list[str]:
        return sorted(self._names(self.resolve(path)))

    def link(self, path: str) -> str | None:
        """Return a link's target as it is written. The target may be missing from the copy."""
        folder, name = posixpath.split(path)
        return self._target(posixpath.join(self.resolve(folder), name))

    def resolve(self, path: str) -> str:
        """Resolve every link in a path. The tree's root acts as ``/``, so ``..`` cannot leave it."""
        if path not in self._resolved:
            folder, name = posixpath.split(path)
            self._resolved[path] = self._follow(self.resolve(folder), name)
        return self._resolved[path]

    def _follow(self, here: str, name: str) -> str:
        ahead, links = [name], 0
        while ahead:
            part = ahead.pop()
            if part == "..":
                here = posixpath.dirname(here)
            elif part not in ("", "."):
                target = self._target(posixpath.join(here, part))
                if target is None:
                    here = posixpath.join(here, part)
                    continue
                links += 1
                if links > _MAX_SYMLINKS:
                    raise InvalidFleet("is a loop of links", key=posixpath.join(here, part))
                here = "" if target.startswith("/") else here
                ahead.extend(reversed(target.split("/")))
        return here


class Directory(Tree):
    def __init__(self, top: str) -> None:
        super().__init__()
        self._top = top

    def _target(self, path: str) -> str | None:
        try:
            return os.readlink(os.path.join(self._top, path))
        except OSError:
            return None

    def _content(self, path: str) -> bytes | None:
        file = os.path.join(self._top, path)
        try:
            if not stat.S_ISREG(os.lstat(file).st_mode):  # a pipe would never end
                return None
            with open(file, "rb") as stream:
                content = stream.read(MAX_FILE_BYTES + 1)
        except PermissionError:
            raise InvalidFleet("cannot be read: permission denied", key=path) from None
        except OSError:  # absent, or an attribute that the kernel will not give, as for an offline CPU
            return None
        _check_size(path, len(content))
        return content

    def _names(self, path: str) -> Collection[str]:
        try:
            return os.listdir(os.path.join(self._top, path))
        except OSError:
            return ()


class Archive(Tree):
    """A tar archive, read once and never extracted. Only files with a ``wanted`` name keep their content."""

    def __init__(self, data: bytes, wanted: Collection[str]) -> None:
        import lzma
        import tarfile
        import zlib

        super().__init__()
        self._files: dict[str, bytes] = {}
        self._links: dict[str, str] = {}
        self._folders: dict[str, set[str]] = {}
        self._kept_bytes = 0
        try:
            stream = _BoundedStream(_unpacked(data))
            with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r:") as archive:
                for count, member in enumerate(archive):
                    if count == MAX_MEMBERS:
                        raise InvalidFleet(f"has more than the limit of {MAX_MEMBERS} members")
                    stream.bytes_read = 0
                    self._add(archive, member, wanted)
                    stream.bytes_read = 0
            # tarfile takes a missing or garbled header for the end of the archive.
            if stream.last_read != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it is cut short")
        except (tarfile.TarError, OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as cause:
            hint = "of packed files, only a tar archive of sysfs is read"
            raise InvalidFleet(f"is damaged or is not a tar archive: {cause}", hint=hint) from None
        except (RecursionError, IndexError, OverflowError):
            raise InvalidFleet("is a damaged tar archive") from None

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo, wanted: Collection[str]) -> None:
        if max(len(member.name), len(member.linkname)) > MAX_PATH_LENGTH:
            raise InvalidFleet(
                f"is longer than the limit of {MAX_PATH_LENGTH}", key="path", value=member.name
            )
        if member.size < 0:
            raise InvalidFleet("has a negative size", key=member.name)
        path = _inside(member.name)
        if member.issym():
            self._links[path] = member.linkname
        elif member.islnk():
            self._links[path] = "/" + _inside(member.linkname)
        elif member.isreg() and posixpath.basename(path) in wanted:
            _check_size(path, member.size)
            stream = archive.extractfile(member)
            self._files[path] = stream.read().partition(b"\0")[0] if stream else b""
            self._keep(len(self._files[path]))
        while path:
            path, name = posixpath.split(path)
            if name in self._folders.setdefault(path, set()):
                break
            self._folders[path].add(name)
            self._keep(len(path) + len(name))

    def _keep(self, size: int) -> None:
        self._kept_bytes += size
        if self._kept_bytes > MAX_KEPT_BYTES:
            raise InvalidFleet(f"has more than the limit of {size_in_words(MAX_KEPT_BYTES)} of topology")

    def _target(self, path: str) -> str | None:
        return self._links.get(path)

    def _content(self, path: str) -> bytes | None:
        return self._files.get(path)

    def _names(self, path: str) -> Collection[str]:
        return self._folders.get(path, ())


class _BoundedStream:
    """A stream with limits on its position and on each read, whatever the archive's headers claim."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.last_read = b""
        #: Bytes read for the current header or content. Newer Pythons read a long header in small pieces.
        self.bytes_read = 0

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, position: int) -> int:
        _check_position(position)
        return self._stream.seek(position)

    def read(self, size: int) -> bytes:
        _check_size("a member's header", self.bytes_read + size if size >= 0 else MAX_UNPACKED_BYTES)
        _check_position(self.tell() + size)
        self.last_read = self._stream.read(size)
        self.bytes_read += len(self.last_read)
        return self.last_read


def is_archive(data: bytes) -> bool:
    return data.startswith(tuple(_COMPRESSORS)) or data[257:262] == b"ustar"


def _unpacked(data: bytes) -> Any:
    import bz2
    import gzip
    import lzma

    openers: dict[str, Any] = {"gzip": gzip.open, "bz2": bz2.open, "lzma": lzma.open}
    for magic, name in _COMPRESSORS.items():
        if data.startswith(magic):
            return openers[name](io.BytesIO(data))
    return io.BytesIO(data)


def _inside(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


def _check_size(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InvalidFleet(f"is larger than the limit of {size_in_words(MAX_FILE_BYTES)}", key=path)


def _check_position(position: int) -> None:
    if position > MAX_UNPACKED_BYTES:
        raise InvalidFleet(f"unpacks to more than the limit of {size_in_words(MAX_UNPACKED_BYTES)}")
