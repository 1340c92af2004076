"""What every kind of plugin has in common. The bases are in `prefilters`, `filters` and `weighers`."""

from numasched.plugins._context import RequestContext
from numasched.plugins._plugin import Plugin

__all__ = ["Plugin", "RequestContext"]
