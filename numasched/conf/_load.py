"""From any kind of source to a `Config`."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from oslo_config import cfg

from numasched.conf._caller import files_of, layers_of
from numasched.conf._config import Config, config_of
from numasched.conf._files import read_layers
from numasched.conf._layer import layer_of_mapping
from numasched.conf._source import Source
from numasched.errors import InvalidConfig

Path = str | os.PathLike[str]
ConfigSource = Config | cfg.ConfigOpts | Mapping[str, Any] | Path | Sequence[Path] | None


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
        return config_of(Source(tuple(layers_of(source)), files_of(source), source))
    if isinstance(source, Mapping):
        return config_of(Source((layer_of_mapping(source),)))
    paths: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise InvalidConfig(
                f"a configuration cannot be read from {type(path).__name__}",
                hint="give a path, a list of paths, a mapping or a ConfigOpts",
            )
    layers = tuple(layer for path in paths for layer in read_layers(path))
    return config_of(Source(layers, tuple(layer.file for layer in layers if layer.file)))


@functools.cache
def _defaults() -> Config:
    return config_of(Source())
