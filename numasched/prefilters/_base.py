"""The base of pre-filters."""

from __future__ import annotations

from abc import ABC, abstractmethod

from numasched.plugins import Plugin, RequestContext


class Prefilter(Plugin, ABC):
    """Rewrites a request once, before any host is looked at."""

    #: Promises that the result depends only on the flavor, the image, the ports and the aggregates, and
    #: leaves those as they are. It is then reused for like requests.
    cacheable = False

    def is_enabled(self) -> bool:
        """Whether the configuration gives it anything to do. It is asked once."""
        return True

    @abstractmethod
    def rewrite(self, request: RequestContext) -> RequestContext:
        """The request to go on with: this one, or one from its ``with_*`` and ``*_aggregates`` methods.

        Raise `InvalidRequest` to refuse it outright.
        """
