"""The configuration: Nova's options, read from ``nova.conf``, a mapping or the caller's ``ConfigOpts``."""

from numasched.conf._config import Config, load_config
from numasched.conf._options import list_opts

__all__ = ["Config", "list_opts", "load_config"]
