from __future__ import annotations

from typing import ClassVar

from numasched.fleet import HostState
from numasched.plugins._internal import AggregateOverride
from numasched.weighers._base import Weigher


class Multiplied(Weigher):
    """A weigher whose multiplier is an option, which a host's aggregates may override."""

    #: The multiplier's name, under ``[filter_scheduler]`` and in aggregates.
    option: ClassVar[str]

    def __init__(self) -> None:
        self._override = AggregateOverride(self.option, float)

    def multiplier(self, host: HostState) -> float:
        return self._override.among(host.aggregates, self._configured_multiplier())

    def _configured_multiplier(self) -> float:
        multiplier: float = getattr(self.conf.filter_scheduler, self.option)
        return multiplier
