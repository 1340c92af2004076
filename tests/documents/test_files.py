import codecs
import gzip
import os
import resource
import subprocess
import sys

import pytest

from numasched import open_store
from numasched._io import decode, read_bytes, write_whole
from numasched.errors import InvalidConfig, InvalidInput

TEXT = "name: Zürich\nup: true\n"
SAVED_AS = {
    "utf-8 with a mark": codecs.BOM_UTF8 + TEXT.encode(),
    "two marks": codecs.BOM_UTF8 * 2 + TEXT.encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16-be with a mark": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le": TEXT.encode("utf-16-le"),
    "utf-16-be": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-32-be": TEXT.encode("utf-32-be"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "ctrl-z": TEXT.encode() + b"\x1a",
}


def read(path, limit_bytes=1024):
    data = read_bytes(path, limit_bytes=limit_bytes, error=InvalidConfig)
    return decode(data, error=InvalidConfig, file=str(path))


def python(code, **options):
    modules = ("_io", "errors")
    prelude = "".join(f"from numasched.{module} import *; " for module in modules)
    return subprocess.run([sys.executable, "-c", prelude + code], text=True, **options)


@pytest.mark.parametrize("way", SAVED_AS)
def test_text_is_the_same_however_it_was_saved(saved, way):
    assert read(saved(SAVED_AS[way])) == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a\nZ\xfcrich", "line 2 is not valid UTF-8; save the file as UTF-8"),
        (b"first\nsecond\0", "line 2 has a NUL"),
        (b"\x7fELF\x02\xff\0\0", "not valid UTF-8"),
        (bytes(600), "binary"),
        (gzip.compress(b"a: 1", mtime=0), "without compression"),
        (TEXT.encode("utf-16")[:-1], "not valid UTF-16"),
    ],
)
def test_what_is_not_text_is_refused_with_the_cause(saved, content, cause):
    with pytest.raises(InvalidConfig, match=f"doc.yaml: .*{cause}"):
        read(saved(content))


def test_a_file_may_be_as_large_as_the_limit_and_no_larger(saved):
    assert len(read(saved("x" * 1024))) == 1024
    with pytest.raises(InvalidConfig, match="limit of 1 KiB"):
        read(saved("x" * 1025))


def test_an_endless_device_stops_at_the_limit():
    with pytest.raises(InvalidConfig, match="limit of 1 KiB"):
        read("/dev/urandom")


@pytest.mark.parametrize(("name", "cause"), [("gone", "no such file"), (".", "directory"), ("a\0b", "null")])
def test_a_path_that_cannot_be_read_is_named(tmp_path, name, cause):
    with pytest.raises(InvalidConfig, match=f"{tmp_path.name}.*cannot be read: .*{cause}"):
        read(tmp_path / name)


def test_a_pipe_is_read():
    code = "print(read_bytes('/dev/stdin', limit_bytes=99, error=InvalidInput).decode())"
    assert python(code, input="piped", stdout=subprocess.PIPE).stdout == "piped\n"


def test_a_replaced_file_keeps_its_mode_and_leaves_no_draft(saved, tmp_path):
    path = saved("old")
    path.chmod(0o640)
    write_whole(path, "nüw")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("nüw".encode(), 0o640)
    assert os.listdir(tmp_path) == [path.name]


def test_a_reader_of_the_old_file_keeps_the_old_content(saved):
    path = saved("old")
    with path.open() as reader:
        write_whole(path, b"new")
        assert reader.read() == "old"


def test_a_symbolic_link_keeps_its_target(saved, tmp_path):
    target, link = saved("old"), tmp_path / "link"
    link.symlink_to(target)
    write_whole(link, "new")
    assert link.is_symlink() and target.read_text() == "new"


def test_a_write_that_fails_half_way_leaves_the_old_file(saved, tmp_path):
    path = saved("old")
    result = python(
        f"write_whole({str(path)!r}, 'x' * 9999)",
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert "doc.yaml: cannot be written: file too large" in result.stderr
    assert path.read_text() == "old" and os.listdir(tmp_path) == [path.name]


def test_standard_output_that_appends_to_a_file_loses_nothing(saved):
    log = saved("before\n")
    with log.open("a") as stream:
        python("print('printed'); write_whole('/dev/stdout', 'written')", stdout=stream, check=True)
    assert log.read_text() == "before\nprinted\nwritten"


@pytest.mark.parametrize("name", ["missing/out", ".", "new-folder/"])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name):
    with pytest.raises(InvalidInput, match=f"{tmp_path.name}.*cannot be written"):
        write_whole(f"{tmp_path}/{name}", "text")
    assert os.listdir(tmp_path) == []


def test_a_store_is_never_replaced_by_output(tmp_path):
    open_store(tmp_path / "fleet.db").close()
    with pytest.raises(InvalidInput, match="SQLite database"):
        write_whole(tmp_path / "fleet.db", "hosts: []")
    open_store(tmp_path / "fleet.db", create=False).close()
