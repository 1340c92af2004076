"""Exact, race-free, self-explaining placement of virtual machines on NUMA hosts."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from numasched import filters, hardware, model, prefilters, weighers
from numasched.conf import Config, load_config
from numasched.errors import (
    InvalidConfig,
    InvalidFleet,
    InvalidInput,
    InvalidRequest,
    MissingExtra,
    NoValidHost,
    NumaschedError,
    NumaschedWarning,
    PluginError,
    StoreError,
    StoreUnavailable,
)
from numasched.formats import dump, load_flavor, load_flavors, load_fleet, load_image, load_request
from numasched.model import Allocation, Fleet, Host, Reason, Request
from numasched.scheduler import Explanation, Scheduler, Selection
from numasched.stores import Store, open_store

__all__ = [
    "Allocation",
    "Config",
    "Explanation",
    "Fleet",
    "Host",
    "InvalidConfig",
    "InvalidFleet",
    "InvalidInput",
    "InvalidRequest",
    "MissingExtra",
    "NoValidHost",
    "NumaschedError",
    "NumaschedWarning",
    "PluginError",
    "Reason",
    "Request",
    "Scheduler",
    "Selection",
    "Store",
    "StoreError",
    "StoreUnavailable",
    "domain_xml",
    "dump",
    "filters",
    "hardware",
    "import_hosts",
    "load_config",
    "load_flavor",
    "load_flavors",
    "load_fleet",
    "load_image",
    "load_request",
    "model",
    "open_store",
    "prefilters",
    "weighers",
]

_PACKAGES_LOADED_ON_USE = ("openstack", "operations", "planning", "testing")

if TYPE_CHECKING:
    from numasched import openstack as openstack
    from numasched import operations as operations
    from numasched import planning as planning
    from numasched import testing as testing
    from numasched.formats import domain_xml, import_hosts
else:

    def __getattr__(name):
        if name in _PACKAGES_LOADED_ON_USE:
            return importlib.import_module(f"{__name__}.{name}")
        if name in ("domain_xml", "import_hosts"):
            return getattr(importlib.import_module(f"{__name__}.formats"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
