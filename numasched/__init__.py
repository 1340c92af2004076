"""Exact, race-free, self-explaining placement of virtual machines on NUMA hosts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use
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

__all__ = [
    "Allocation",
    "AsyncScheduler",
    "AsyncStore",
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
    "openstack",
    "operations",
    "planning",
    "prefilters",
    "testing",
    "unshelve_request",
    "weighers",
]

# Each package loads on first use, so a compute agent pays for no scheduler and a scheduler for no planner.
_PACKAGES = {
    "conf": ("Config", "load_config"),
    "filters": (),
    "fleet": (),
    "formats": (
        "domain_xml",
        "dump",
        "import_hosts",
        "load_flavor",
        "load_flavors",
        "load_fleet",
        "load_image",
        "load_request",
    ),
    "hardware": (),
    "model": ("Allocation", "Fleet", "Host", "Reason", "Request"),
    "openstack": (),
    "operations": (),
    "planning": (),
    "plugins": (),
    "prefilters": (),
    "scheduler": ("AsyncScheduler", "Explanation", "Scheduler", "Selection", "unshelve_request"),
    "specs": (),
    "stores": ("AsyncStore", "Store", "open_store"),
    "testing": (),
    "weighers": (),
}

if TYPE_CHECKING:
    from numasched import (
        filters,
        hardware,
        model,
        openstack,
        operations,
        planning,
        prefilters,
        testing,
        weighers,
    )
    from numasched.conf import Config, load_config
    from numasched.formats import (
        domain_xml,
        dump,
        import_hosts,
        load_flavor,
        load_flavors,
        load_fleet,
        load_image,
        load_request,
    )
    from numasched.model import Allocation, Fleet, Host, Reason, Request
    from numasched.scheduler import AsyncScheduler, Explanation, Scheduler, Selection, unshelve_request
    from numasched.stores import AsyncStore, Store, open_store
else:
    __getattr__, __dir__ = on_first_use(__name__, _PACKAGES)
