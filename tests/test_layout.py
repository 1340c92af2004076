"""Packages reach each other only by public names and ``_internal`` modules."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "numasched"


def private_imports(package, code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            root, other, *inside = [*name.split("."), ""]
            is_private = any(part.startswith("_") for part in inside) and "_internal" not in inside
            if root == "numasched" and other != package and is_private:
                yield name


def test_no_package_imports_a_private_module_of_another():
    found = {
        f"{path.relative_to(SOURCE)}: {name}"
        for path in SOURCE.rglob("*.py")
        for name in private_imports(path.relative_to(SOURCE).parts[0], path.read_text())
    }
    assert found == set()


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("from numasched.model import Host", True),
        ("from numasched.model._internal import EMPTY", True),
        ("from numasched.stores._memory import MemoryBackend", True),
        ("from numasched.model._frozen import EMPTY", False),
        ("from numasched.model import _frozen", False),
        ("import numasched.model._frozen", False),
    ],
)
def test_the_check_tells_them_apart(line, allowed):
    assert (not list(private_imports("stores", line))) is allowed
