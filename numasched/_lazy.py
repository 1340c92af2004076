"""Packages whose heavier parts load on first use."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence


def on_first_use(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's ``__getattr__`` and ``__dir__``, for these of its modules and the names they give."""
    known = vars(sys.modules[package])
    homes = {name: module for module, names in names_by_module.items() for name in (module, *names)}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{homes[name]}")
        return known.setdefault(name, module if name == homes[name] else getattr(module, name))

    return load, lambda: sorted({*known, *homes})
