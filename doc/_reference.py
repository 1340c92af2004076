"""Finds the public surface in the code, for the reference and for the test that pins it."""

import argparse
import importlib
import inspect
import pkgutil
import textwrap

import numasched
from numasched.cli._main import COMMANDS, parser_for
from numasched.model import Code

# This one imports Nova.
_NEEDS_NOVA = "numasched.openstack.nova"


def _module_names():
    found = pkgutil.walk_packages(numasched.__path__, "numasched.")
    return ["numasched", *[one.name for one in found if not one.name.endswith("__main__")]]


def public_modules():
    names = [name for name in _module_names() if "._" not in name and name != _NEEDS_NOVA]
    return [importlib.import_module(name) for name in names]


def public_objects():
    """Each module with the names that it is the first to export, and their values."""
    seen = set()
    for module in public_modules():
        exported = {name: getattr(module, name) for name in module.__all__}
        yield module, {k: v for k, v in exported.items() if id(v) not in seen and not inspect.ismodule(v)}
        seen.update(map(id, exported.values()))


def all_codes():
    codes = {}
    for name in _module_names():
        if not name.startswith(("numasched.openstack.nova", "numasched.openstack._nova")):
            values = vars(importlib.import_module(name)).values()
            codes.update({str(value): value for value in values if isinstance(value, Code)})
    return [codes[name] for name in sorted(codes)]


def all_parsers():
    """Each command's, and those of its own subcommands."""
    for name in COMMANDS:
        parser = parser_for(name)
        yield parser
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                yield from action.choices.values()


def api():
    parts = []
    for module, objects in public_objects():
        if objects:
            parts += [_title(module.__name__), f".. automodule:: {module.__name__}"]
            parts += [_entry(name, value) for name, value in objects.items()]
    return "\n\n".join(parts)


def _entry(name, value):
    if inspect.isclass(value):
        kind = "autoexception" if issubclass(value, BaseException) else "autoclass"
        return f".. {kind}:: {name}\n   :members:\n   :undoc-members:\n   :show-inheritance:"
    return f".. autofunction:: {name}" if callable(value) else f".. data:: {name}"


def reasons():
    rows = "".join(f"   * - ``{code}``\n     - {_plain(code.detail)}\n" for code in all_codes())
    return f".. list-table::\n   :header-rows: 1\n\n   * - Code\n     - Says of a host\n{rows}"


def _plain(template):
    return template.replace("{despite}", "").replace("*", r"\*").replace("_", r"\_")


def commands():
    return "\n\n".join(
        f"{_title(parser.prog)}\n\n.. code-block:: text\n\n{textwrap.indent(parser.format_help(), '   ')}"
        for parser in all_parsers()
    )


def _title(text):
    return f"{text}\n{'-' * len(text)}"
