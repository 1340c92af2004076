"""The `Config` class, and `load_config`, which builds one from any kind of source."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from oslo_config import cfg

from numasched._io import FilePath
from numasched.conf import _typos
from numasched.conf._aliases import AliasEntry, group_aliases
from numasched.conf._config_opts import files_of, layers_of
from numasched.conf._files import read_layers
from numasched.conf._layer import Key, Layer, group_key, label, layer_of_mapping, names_of
from numasched.conf._options import PRESETS, list_opts
from numasched.conf._source import OptionReader, OptionSources, Setting
from numasched.errors import InvalidConfig, warn


class _ReadOnly:
    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a configuration is read-only; with_overrides() gives a changed copy")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Group(_ReadOnly):
    """The options of one group, as attributes."""

    def __repr__(self) -> str:
        return f"<options {', '.join(vars(self))}>"  # no values, since some are secret


class Config(_ReadOnly):
    """Validated, read-only options, as `load_config` returns them.

    An option is an attribute of its group: ``conf.filter_scheduler.enabled_filters``,
    ``conf.DEFAULT.cpu_allocation_ratio``. Lists are tuples.
    """

    #: The files that it was read from, if any.
    files: tuple[str, ...]
    _source: OptionSources
    _settings: Mapping[Key, Setting]
    _aliases: Mapping[str, tuple[AliasEntry, ...]]

    def __init__(self) -> None:
        raise TypeError("a Config comes from load_config()")

    def __repr__(self) -> str:
        return f"<Config from {', '.join(self.files)}>" if self.files else "<Config>"

    def is_set(self, group: str, option: str) -> bool:
        """Return whether the source sets this option. A default or a preset does not count."""
        setting = self._settings.get((group_key(group), option))
        return setting is not None and setting.is_set

    def with_options(self, group: str, opts: Sequence[cfg.Opt]) -> Config:
        """Return a copy with more options, read from the same source. Plugins declare theirs this way.

        An option that is already declared keeps its value, provided that its type is the same.
        """
        if group.startswith("_") or group == "files" or hasattr(Config, group):
            raise InvalidConfig("this name cannot be used for a group of options", value=group)
        new = []
        for opt in opts:
            key = (group_key(group), opt.dest)
            if key not in self._settings:
                new.append((group, opt))
            else:
                _check_same_kind(key, self._settings[key].opt, opt)
        if not new and (not opts or group in vars(self)):
            return self
        return _assemble(self._source, self._settings, new, {*_groups_of(self), group})

    def with_overrides(self, overrides: Mapping[str, Mapping[str, Any]]) -> Config:
        """Return a copy in which these values, given as ``{"group": {"option": value}}``, win."""
        layer = layer_of_mapping(overrides)
        _warn_of_typos([layer])
        changed = [
            (setting.group, setting.opt)
            for setting in self._settings.values()
            if any(name in layer.values for name in names_of(setting.group, setting.opt))
        ]
        source = self._source._replace(overrides=(*self._source.overrides, layer))
        return _assemble(source, self._settings, changed, _groups_of(self))

    def warn_unread(self) -> None:
        """Warn of options in a mapping or under ``[numasched]`` that nothing has declared.

        Call it once every plugin has declared its own.
        """
        declared = {
            name for setting in self._settings.values() for name in names_of(setting.group, setting.opt)
        }
        layers = [*self._source.layers, *self._source.overrides]
        for message in _typos.unread(layers, _built_in_names(), declared):
            warn(message)


ConfigSource = Config | cfg.ConfigOpts | Mapping[str, Any] | FilePath | Sequence[FilePath] | None


def load_config(source: ConfigSource = None) -> Config:
    """Read and validate a configuration. Raises `InvalidConfig`, naming the file, option and value.

    :param source: a path to a ``nova.conf`` or a directory of ``*.conf`` files; a list of such paths,
        of which the later win; a mapping ``{"group": {"option": value}}``; your own ``ConfigOpts``,
        which is left unchanged; a `Config`, which is returned; or nothing, for the defaults.
    """
    if source is None:
        return _defaults()
    if isinstance(source, Config):
        return source
    if isinstance(source, cfg.ConfigOpts):
        return _config_of(OptionSources(tuple(layers_of(source)), files_of(source), source))
    if isinstance(source, Mapping):
        return _config_of(OptionSources((layer_of_mapping(source),)))
    paths: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InvalidConfig(
                f"a configuration cannot be read from {type(path).__name__}",
                hint="give a path, a list of paths, a mapping or a ConfigOpts",
            )
    layers = tuple(layer for path in paths for layer in read_layers(path))
    return _config_of(OptionSources(layers, tuple(layer.file for layer in layers if layer.file)))


@functools.cache
def _defaults() -> Config:
    return _config_of(OptionSources())


def _config_of(source: OptionSources) -> Config:
    _warn_of_typos(source.layers)
    return _with_built_in(source)


def with_files(conf: Config, paths: Iterable[str]) -> Config:
    """Return the built-in options with more files added.

    The new files win over those of ``conf``, and its overrides win over both. Its own files are not read
    again, because one of them may have been a pipe.
    """
    layers = [layer for path in paths for layer in read_layers(path)]
    _warn_of_typos(layers)
    files = [layer.file for layer in layers if layer.file]
    old = conf._source
    return _with_built_in(
        OptionSources((*old.layers, *layers), (*old.files, *files), overrides=old.overrides)
    )


def values_of(conf: Config) -> dict[str, dict[str, Any]]:
    """Return the options' values by group, as `load_config` takes them. Secrets are left out."""
    values: dict[str, dict[str, Any]] = {}
    for (_, name), setting in conf._settings.items():
        value = getattr(getattr(conf, setting.group), name)
        if value is not None and not setting.opt.secret:
            values.setdefault(setting.group, {})[name] = _escaped(value)
    return values


def _escaped(value: Any) -> Any:
    """Keep a dollar sign from being read as a reference to another option."""
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return list(map(_escaped, value))
    return value.replace("$", "$$") if isinstance(value, str) else value


def aliases_of(conf: Config) -> Mapping[str, tuple[AliasEntry, ...]]:
    """Return the parsed entries of ``[pci] alias``, by name."""
    return conf._aliases


@functools.cache
def _built_in() -> tuple[tuple[str, cfg.Opt], ...]:
    return tuple((group, opt) for group, opts in list_opts() for opt in opts)


@functools.cache
def _built_in_names() -> frozenset[Key]:
    return frozenset(name for group, opt in _built_in() for name in names_of(group, opt))


def _warn_of_typos(layers: Sequence[Layer]) -> None:
    for message in _typos.likely_typos(layers, _built_in_names()):
        warn(message)


def _with_built_in(source: OptionSources) -> Config:
    return _assemble(source, {}, _built_in(), {group for group, _ in _built_in()})


def _groups_of(conf: Config) -> set[str]:
    return {name for name, value in vars(conf).items() if isinstance(value, Group)}


def _check_same_kind(key: Key, first: cfg.Opt, second: cfg.Opt) -> None:
    if type(first.type) is not type(second.type):
        kinds = f"{type(first).__name__} and {type(second).__name__}"
        raise InvalidConfig(f"is declared twice, as {kinds}", key=label(key))


def _assemble(
    source: OptionSources,
    kept: Mapping[Key, Setting],
    to_read: Sequence[tuple[str, cfg.Opt]],
    groups: Iterable[str],
) -> Config:
    defaults = {key: setting.opt.default for key, setting in kept.items()}
    defaults.update({(group_key(group), opt.dest): opt.default for group, opt in to_read})
    reader = OptionReader(source, defaults)
    settings = {**kept, **{(group_key(group), opt.dest): reader.read(group, opt) for group, opt in to_read}}

    preset = PRESETS.get(settings["numasched", "preset"].value, {})
    by_key = {group_key(group): Group() for group in groups}
    for key, setting in settings.items():
        vars(by_key[key[0]])[key[1]] = setting.value if setting.is_set else preset.get(key, setting.value)

    conf = Config.__new__(Config)
    vars(conf).update({group: by_key[group_key(group)] for group in groups})
    try:
        aliases = group_aliases(conf.pci.alias, conf.filter_scheduler.pci_in_placement)
    except InvalidConfig as error:
        raise error.in_file(", ".join(source.files) or None) from None
    vars(conf).update(files=source.files, _source=source, _settings=settings, _aliases=aliases)
    return conf
