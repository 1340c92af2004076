"""The base of pre-filters, filters and weighers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from oslo_config import cfg

from numasched.conf import Config, load_config


class Plugin:
    """A plugin is made without arguments, configured once, and from then on only read.

    Its ``options`` are read from the scheduler's configuration, in the group ``option_group``.
    """

    options: ClassVar[Sequence[cfg.Opt]] = ()
    option_group: ClassVar[str] = "numasched"

    _conf: Config | None = None
    _in_use = False  # by a scheduler
    # Set by a cacheable plugin that reads neither the ids of the image and the ports nor the request's
    # ``aggregates``. Far more requests can then share its results. Subclasses do not inherit it.
    _ignores_ids = False

    @property
    def name(self) -> str:
        """The plugin's name in errors and explanations."""
        return type(self).__name__

    @property
    def conf(self) -> Config:
        """The configuration, its own options included. Until it is configured, the defaults."""
        if self._conf is None:
            Plugin.configure(self, load_config())
        assert self._conf is not None
        return self._conf

    def configure(self, conf: Config) -> None:
        """Take a configuration. Extend it to parse options, and raise `InvalidConfig` for bad ones."""
        # A plugin may be a frozen dataclass.
        object.__setattr__(self, "_conf", conf.with_options(self.option_group, self.options))
