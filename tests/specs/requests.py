"""Requests that name only what a test is about."""

from importlib.metadata import entry_points

from numasched.model import Flavor, Image, Port, Request
from numasched.testing import make_request


def keys(text):
    """``"a=1 b=2"`` as a mapping."""
    return dict(text if isinstance(text, dict) else (word.split("=", 1) for word in text.split()))


def request(specs="", image="", ports=(), vcpus=4, memory_mb=4096, **disks):
    flavor = Flavor(vcpus=vcpus, memory_mb=memory_mb, extra_specs=keys(specs), **disks)
    return Request(flavor=flavor, image=Image(properties=keys(image)), ports=[Port(**port) for port in ports])


def prefiltered(name, asked):
    """The guest after this built-in pre-filter has run on a request that is already parsed in full."""
    (entry,) = entry_points(group="numasched.prefilters", name=name)
    return entry.load()().rewrite(make_request(flavor=asked.flavor, image=asked.image)).guest
