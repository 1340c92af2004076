"""Options as they were written, before any is given a type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oslo_config import cfg

from numasched.errors import InvalidConfig

#: A group, as `group_key` spells it, and an option's name.
Key = tuple[str, str]


class Layer(NamedTuple):
    """One file or mapping: every value that it gives each option, in order."""

    values: dict[Key, list[Any]]
    file: str | None = None
    from_mapping: bool = False


class Written(NamedTuple):
    """One value, and where it stands."""

    value: Any
    key: Key
    file: str | None


def group_key(group: str) -> str:
    """Group names ignore case, but for DEFAULT."""
    return group if group == "DEFAULT" else group.lower()


def label(key: Key) -> str:
    return f"[{key[0]}] {key[1]}"


def names_of(group: str, opt: cfg.Opt) -> list[Key]:
    """Where an option may be written: its own place, then its former ones."""
    former = [
        (group_key(old.group or group), (old.name or opt.dest).replace("-", "_"))
        for old in opt.deprecated_opts
    ]
    return list(dict.fromkeys([(group_key(group), opt.dest), *former]))


def find(layers: Sequence[Layer], names: Sequence[Key], repeats: bool) -> list[Written]:
    """All the values of an option that can be repeated, or the last of any other."""
    found = [
        Written(value, key, layer.file)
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
