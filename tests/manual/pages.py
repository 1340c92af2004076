"""Runs the examples of a page of the manual, in order, in a folder that has a copy of ``examples/``.

* A ``code-block`` whose ``:caption:`` is a file name is written to that file.
* A ``console`` block's ``$`` lines run in a shell, and must print what follows them.
* ``>>>`` examples are doctests. In both kinds of output ``...`` stands for any text.
* Other blocks, such as ``sh``, are only shown.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

from tests.shared import ROOT

FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
_BLOCK = re.compile(
    r"^(?P<indent> *)\.\. code-block:: *(?P<language>\S*)\n"
    r"(?P<options>(?:(?P=indent) +:.*\n)*)"
    r"(?P<body>(?:(?:(?P=indent) +.*)?\n)*)",
    re.MULTILINE,
)
_FILE_CAPTION = re.compile(r":caption: *([\w./-]+\.\w+) *$", re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_page(page, folder, monkeypatch):
    """Raise `AssertionError` at the first example that does not hold, and return how many did."""
    shutil.copytree(ROOT / "examples", folder / "examples", dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("COLUMNS", "100")
    text = page.read_text(encoding="utf-8") + "\n"
    names, examples, position = {"__name__": "__main__"}, 0, 0
    for block in _BLOCK.finditer(text):
        body = textwrap.dedent(block["body"]).strip("\n") + "\n"
        caption = _FILE_CAPTION.search(block["options"])
        if not caption and block["language"] != "console":
            continue
        examples += _run_python(page, text, position, block.start(), names)
        position = block.end()
        if caption:
            (folder / caption[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / caption[1]).write_text(body, encoding="utf-8")
        else:
            examples += _run_console(page, body)
    return examples + _run_python(page, text, position, len(text), names)


def _run_python(page, text, start, end, names):
    line = text.count("\n", 0, start)
    test = doctest.DocTestParser().get_doctest(text[start:end], names, page.name, str(page), line)
    report = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = doctest.DocTestRunner(verbose=False, optionflags=FLAGS | doctest.FAIL_FAST).run(
            test, out=report.append, clear_globs=False
        )
    assert not result.failed, "".join(report)
    names.update(test.globs)
    return result.attempted


def _run_console(page, body):
    commands = _COMMAND.findall(body)
    assert commands, f"{page.name}: a console block has no command:\n{body}"
    for command, expected in commands:
        done = subprocess.run(
            command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300
        )
        printed = f"{page.name}: $ {command}\nexit status {done.returncode}, and printed:\n{done.stdout}"
        assert "Traceback" not in done.stdout, printed
        assert done.returncode == 0 or expected.strip(". \n"), printed
        assert doctest.OutputChecker().check_output(expected, done.stdout, FLAGS), printed
    return len(commands)
