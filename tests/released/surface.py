"""The public surface, a fact to a line. Run it to add what is new to the list of promises."""

import enum
import inspect
from importlib.metadata import distribution
from pathlib import Path

import attrs

from doc._reference import all_codes, all_parsers, public_modules, public_objects
from numasched.conf import list_opts

PROMISES = Path(__file__).with_name("surface.txt")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def surface():
    return {*_names(), *_objects(), *_options(), *_entry_points(), *_commands(), *_codes()}


def _names():
    return (f"name {module.__name__}.{name}" for module in public_modules() for name in module.__all__)


def _objects():
    for _, objects in public_objects():
        for name, value in objects.items():
            if inspect.isclass(value):
                yield from _class(name, value)
            elif callable(value):
                yield _call(name, value)


def _class(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("numasched")]
    yield from (f"base {name} {base.__name__}" for base in ours[1:] if not base.__name__.startswith("_"))
    if issubclass(cls, enum.Enum):
        yield from (f"member {name}.{member.name} = {member.value}" for member in cls)
        return
    if any("__init__" in vars(base) for base in ours) and not attrs.has(cls):
        yield _call(name, cls.__init__)
    if attrs.has(cls):
        fields = [field for field in attrs.fields(cls) if not field.name.startswith("_")]
        # Only positional fields have an order to keep.
        by_keyword = [field for field in fields if field.kw_only and not all(f.kw_only for f in fields)]
        yield f"fields {name}: {' '.join(field.name for field in fields if field not in by_keyword)}"
        yield from (f"attribute {name}.{field.name}" for field in by_keyword)
    for member in {*vars(cls), *vars(cls).get("__annotations__", ())}:
        value = inspect.getattr_static(cls, member, None)
        if member.startswith("_") or (attrs.has(cls) and member in attrs.fields_dict(cls)):
            continue
        yield _call(f"{name}.{member}", value) if inspect.isfunction(value) else f"attribute {name}.{member}"


def _call(name, function):
    words = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        simple = default is None or type(default) in (bool, int, float, str) or default == ()
        word = parameter.name if parameter.kind in _POSITIONAL else f"*{parameter.name}"
        words.append(
            word if default is parameter.empty else f"{word}={default!r}" if simple else f"{word}=..."
        )
    return f"call {name}: {' '.join(words)}".rstrip()


def _options():
    return (f"option [{group}] {opt.dest} = {opt.default!r}" for group, opts in list_opts() for opt in opts)


def _entry_points():
    installed = distribution("numasched")
    yield from (
        f"entry point {one.group} {one.name}" for one in installed.entry_points if "._" not in one.group
    )
    yield from (f"extra {name}" for name in installed.metadata.get_all("Provides-Extra"))


def _commands():
    for parser in all_parsers():
        for action in parser._actions:
            for flag in action.option_strings or [f"<{action.dest}>"]:
                choices = [f" {choice}" for choice in action.choices or ()]
                yield from (f"command {parser.prog} {flag}{choice}" for choice in choices or [""])


def _codes():
    return (f"reason {code}" for code in all_codes())


def promises():
    return set(PROMISES.read_text(encoding="utf-8").splitlines())


def keeps(line, promise):
    """A value may gain fields at its end. A call may gain optional parameters there, or keyword-only ones."""
    if promise.startswith("fields "):
        return f"{line} ".startswith(f"{promise} ")
    (name, _, now), (promised_name, _, before) = line.partition(":"), promise.partition(":")
    if not promise.startswith("call ") or name != promised_name:
        return line == promise
    new, old = ([word for word in words.split() if word[0] != "*"] for words in (now, before))
    added = set(now.split()) - set(before.split()) - {"*keys"}  # that is ``**keys``
    return new[: len(old)] == old and set(before.split()) <= set(now.split()) and all("=" in w for w in added)


if __name__ == "__main__":
    now, before = surface(), promises() if PROMISES.exists() else set()
    outgrown = {promise for promise in before - now if any(keeps(line, promise) for line in now)}
    PROMISES.write_text("".join(f"{line}\n" for line in sorted((before - outgrown) | now)), encoding="utf-8")
