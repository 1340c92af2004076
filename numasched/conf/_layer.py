"""The raw option values of one file or mapping, before they are converted to their types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oslo_config import cfg

from numasched.errors import InvalidConfig

#: A group name, normalised by `group_key`, and an option name.
Key = tuple[str, str]


class Layer(NamedTuple):
    """One file or mapping: every value that it gives each option, in order."""

    values: dict[Key, list[Any]]
    file: str | None = None
    from_mapping: bool = False


class RawValue(NamedTuple):
    """One unconverted value, with the option and the file in which it was found."""

    value: Any
    key: Key
    file: str | None


def group_key(group: str) -> str:
    """Normalise a group name. Case is ignored, except in DEFAULT."""
    return group if group == "DEFAULT" else group.lower()


def label(key: Key) -> str:
    return f"[{key[0]}] {key[1]}"


def names_of(group: str, opt: cfg.Opt) -> list[Key]:
    """Return the keys under which an option is read: its current name, then its deprecated names."""
    former = [
        (group_key(old.group or group), (old.name or opt.dest).replace("-", "_"))
        for old in opt.deprecated_opts
    ]
    return list(dict.fromkeys([(group_key(group), opt.dest), *former]))


def find(layers: Sequence[Layer], names: Sequence[Key], repeats: bool) -> list[RawValue]:
    """Return every value of a repeatable option, or only the last value of any other."""
    found = [
        RawValue(value, key, layer.file)
        for layer in layers
        for key in reversed(names)
        for value in layer.values.get(key, ())
    ]
    return found if repeats else found[-1:]


def layer_of_mapping(groups: Mapping[Any, Any]) -> Layer:
    values: dict[Key, list[Any]] = {}
    for group, options in groups.items():
        if not isinstance(group, str):
            raise InvalidConfig("a group's name must be text", value=group)
        if options is not None and not isinstance(options, Mapping):
            raise InvalidConfig(
                f"a group must be a mapping of options, not {type(options).__name__}",
                key=group,
                hint='write {"group": {"option": value}}; options without a group go under "DEFAULT"',
            )
        for name, value in (options or {}).items():
            if not isinstance(name, str):
                raise InvalidConfig("an option's name must be text", key=f"[{group}]", value=name)
            values[group_key(group), name] = [list(value) if isinstance(value, list) else value]
    return Layer(values, from_mapping=True)
