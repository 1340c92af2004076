"""The base class of pre-filters."""

from __future__ import annotations

from abc import ABC, abstractmethod

from numasched.plugins import Plugin, RequestContext


class Prefilter(Plugin, ABC):
    """Rewrites a request once, before any host is looked at."""

    #: Promises that the result depends only on the flavor, the image, the ports and the aggregates, and
    #: leaves those unchanged. It is then reused for requests that have the same ones.
    cacheable = False

    def is_enabled(self) -> bool:
        """Whether the configuration turns it on. This is called once."""
        return True

    @abstractmethod
    def rewrite(self, request: RequestContext) -> RequestContext:
        """Return the request, or a copy from its ``with_*`` and ``*_aggregates`` methods.

        Raise `InvalidRequest` to refuse it outright.
        """
