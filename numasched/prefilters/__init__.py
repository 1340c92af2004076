"""Pre-filters, which rewrite a request before filtering. The built-in ones load by entry point too."""

from numasched.prefilters._base import Prefilter

__all__ = ["Prefilter"]
