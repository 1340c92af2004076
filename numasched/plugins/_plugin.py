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

    @property
    def name(self) -> str:
        """What errors and explanations call it."""
        return type(self).__name__

    @property
    def conf(self) -> Config:
        """The configuration, its own options included. Until it is configured, the defaults."""
        if self._conf is None:
            Plugin.configure(self, load_config())
        assert self._conf is not None
        return self._conf

    def configure(self, conf: Config) -> None:
        """Take a configuration. Extend it to digest options, and raise `InvalidConfig` for bad ones."""
        # A plugin may be a frozen dataclass.
        object.__setattr__(self, "_conf", conf.with_options(self.option_group, self.options))
