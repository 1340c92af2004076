"""Pre-filters rewrite a request before any host is looked at. Ours load by entry point, like anyone's."""

from numasched.prefilters._base import Prefilter

__all__ = ["Prefilter"]
