"""Hypothesis strategies for hosts, fleets and requests. They need the ``testing`` extra.

Use what they draw with `numasched.testing.CONFIG` and `numasched.testing.DEVICE_PROFILES`.
"""

from importlib.util import find_spec

from numasched.errors import MissingExtra

if find_spec("hypothesis") is None:
    raise MissingExtra("testing", "numasched.testing.strategies")

from numasched.testing.strategies._dice import FEATURES
from numasched.testing.strategies._gangs import gangs
from numasched.testing.strategies._groups import racked_fleets, server_groups
from numasched.testing.strategies._hosts import fleets, hosts
from numasched.testing.strategies._requests import requests

__all__ = ["FEATURES", "fleets", "gangs", "hosts", "racked_fleets", "requests", "server_groups"]
