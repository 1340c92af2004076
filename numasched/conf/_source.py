"""Look up an option's value in the files, mappings, ``ConfigOpts`` and overrides of a configuration."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from oslo_config import cfg

from numasched.conf._checks import CHECKS
from numasched.conf._config_opts import UnreadableOption, registered
from numasched.conf._convert import convert
from numasched.conf._layer import Key, Layer, RawValue, find, group_key, label, names_of
from numasched.conf._substitute import Substitution
from numasched.errors import InvalidConfig
from numasched.model._internal import freeze


class Setting(NamedTuple):
    """An option, with its group as declared and its value before any preset."""

    group: str
    opt: cfg.Opt
    value: Any
    is_set: bool


class OptionSources(NamedTuple):
    """Where options are looked up.

    From highest priority to lowest: ``overrides``, the options registered on ``caller``, and ``layers``.
    Among overrides and among layers, the later one wins.
    """

    layers: tuple[Layer, ...] = ()
    files: tuple[str, ...] = ()
    caller: cfg.ConfigOpts | None = None
    overrides: tuple[Layer, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return OptionSources, (
            self.layers,
            self.files,
            None,
            self.overrides,
        )  # a ConfigOpts cannot be pickled


class OptionReader:
    """Reads typed options. A ``$`` reference to an unset option takes its value from ``defaults``."""

    def __init__(self, source: OptionSources, defaults: Mapping[Key, Any]) -> None:
        self._source = source
        self._defaults = defaults
        self._substitution = Substitution(self._text_of)

    def read(self, group: str, opt: cfg.Opt) -> Setting:
        names = names_of(group, opt)
        expand = partial(self._substitution.expand, group=group_key(group))
        if written := find(self._source.overrides, names, repeats=False):
            return _setting(group, opt, written, expand)
        written = find(self._source.layers, names, opt.multi)
        try:
            from_caller = (
                None if self._source.caller is None else registered(self._source.caller, group, opt.dest)
            )
        except UnreadableOption:
            _setting(group, opt, written, expand)  # raises a clearer error if our own parsing fails too
            raise
        if from_caller is None:
            return _setting(group, opt, written, expand)
        setting = _setting(group, opt, [from_caller.written], str)  # oslo.config has expanded it
        return setting._replace(is_set=False) if from_caller.is_default else setting

    def _text_of(self, key: Key) -> str | None:
        written = find([*self._source.layers, *self._source.overrides], [key], repeats=False)
        if not written and key not in self._defaults:
            return None
        value = written[0].value if written else self._defaults[key]
        return "" if value is None else str(value)


def _setting(group: str, opt: cfg.Opt, written: list[RawValue], expand: Callable[[str], str]) -> Setting:
    key = (group_key(group), opt.dest)
    entries = [entry for raw in written for entry in _entries(raw)] if opt.multi else written
    values = [value for entry in entries if (value := _value(key, opt, entry, expand)) is not None]
    emptied = opt.multi and written and not entries
    if values or emptied:
        return Setting(group, opt, tuple(values) if opt.multi else values[0], True)
    if opt.default is None and opt.required:
        raise InvalidConfig("must be set", key=label(key))
    if opt.multi:
        return Setting(group, opt, freeze(opt.default or ()), False)
    if isinstance(opt.default, str):
        return Setting(group, opt, _value(key, opt, RawValue(opt.default, key, None), expand), False)
    return Setting(group, opt, freeze(opt.default), False)


def _entries(written: RawValue) -> list[RawValue]:
    if isinstance(written.value, list | tuple):
        return [written._replace(value=entry) for entry in written.value]
    return [written]


def _value(key: Key, opt: cfg.Opt, written: RawValue, expand: Callable[[str], str]) -> Any:
    try:
        value = convert(opt, written.value, expand)
        return CHECKS[key](value) if key in CHECKS and value is not None else value
    except ValueError as error:
        problem = str(error)
    # Show only the first line, with its references unexpanded: the rest may contain a password.
    shown = written.value.partition("\n")[0] if isinstance(written.value, str) else written.value
    raise InvalidConfig(
        problem, key=label(written.key), value=None if opt.secret else shown, file=written.file
    )
