"""Read and write fleet and request documents, import hosts, and produce libvirt XML and pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use
from numasched.formats._documents.dump import dump
from numasched.formats._documents.fleet import load_fleet
from numasched.formats._documents.request import load_flavor, load_flavors, load_image, load_request

__all__ = [
    "domain_xml",
    "dump",
    "fleet_html",
    "host_picture",
    "host_text",
    "import_hosts",
    "load_flavor",
    "load_flavors",
    "load_fleet",
    "load_image",
    "load_request",
]

# A scheduler needs none of these, nor the libraries behind them.
_LOADED_ON_USE = {
    "_libvirt": ["domain_xml"],
    "_importers": ["import_hosts"],
    "_rendering": ["fleet_html", "host_picture", "host_text"],
}

if TYPE_CHECKING:
    from numasched.formats._importers import import_hosts
    from numasched.formats._libvirt import domain_xml
    from numasched.formats._rendering import fleet_html, host_picture, host_text
else:
    __getattr__, __dir__ = on_first_use(__name__, _LOADED_ON_USE)
