"""Read options from the caller's own ``ConfigOpts`` without changing it."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from oslo_config import cfg

from numasched.conf._layer import Key, Layer, RawValue, group_key, label
from numasched.errors import InvalidConfig


class RegisteredOption(NamedTuple):
    """The value of an option that the caller registered, and whether it is the caller's default."""

    written: RawValue
    is_default: bool


def files_of(conf: cfg.ConfigOpts) -> tuple[str, ...]:
    if conf._namespace is None:
        return ()
    return tuple(map(os.fsdecode, [*(conf.config_file or ()), *conf.config_dirs]))


def layers_of(conf: cfg.ConfigOpts) -> list[Layer]:
    """Return the raw values in the files and environment that ``conf`` parsed, registered or not.

    oslo.config has no public call for this. Registering would break the caller's own later
    registration of the same name, and the files may have changed since it parsed them.
    """
    if conf._namespace is None:
        return []
    files = ", ".join(files_of(conf)) or None
    layers = [
        Layer({(group, name): list(values) for group in file for name, values in file[group].items()}, files)
        for file in reversed(conf._namespace._normalized)
    ]
    return [*layers, _environment()] if conf._use_env else layers


def _environment() -> Layer:
    values: dict[Key, list[Any]] = {}
    for variable, value in os.environ.items():
        if match := re.fullmatch(r"OS_(.+?)__(.+)", variable):
            values[group_key(match[1]), match[2].lower()] = [value]
    return Layer(values, "the environment")


def registered(conf: cfg.ConfigOpts, group: str, name: str) -> RegisteredOption | None:
    """Return the option's value in ``conf``, or None if it is not registered there."""
    key = (group_key(group), name)
    try:
        if group == "DEFAULT" and name in conf and not isinstance(conf[name], conf.GroupAttr):
            value, location = conf[name], conf.get_location(name)
        elif group in conf and isinstance(conf[group], conf.GroupAttr) and name in conf[group]:
            value, location = conf[group][name], conf.get_location(name, group)
        else:
            return None
    except (cfg.Error, ValueError, RecursionError):
        pass  # oslo.config's message may quote a secret, so it is not chained
    else:
        kind = location.location if location else cfg.Locations.opt_default
        file = location.detail if location and kind is cfg.Locations.user else None
        return RegisteredOption(RawValue(value, key, file), kind is cfg.Locations.opt_default)
    raise UnreadableOption(
        "the ConfigOpts cannot read it",
        key=label(key),
        hint="check its value, and write a dollar sign as $$",
        file=", ".join(files_of(conf)) or None,
    )


class UnreadableOption(InvalidConfig):
    """The caller's ``ConfigOpts`` failed to read an option that is registered on it."""
