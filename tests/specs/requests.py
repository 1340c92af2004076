"""Requests that name only what a test is about."""

from numasched.model import Flavor, Image, Port, Request
from numasched.model._frozen import FrozenDict


def keys(text):
    """``"a=1 b=2"`` as a mapping."""
    return FrozenDict(text if isinstance(text, dict) else (word.split("=", 1) for word in text.split()))


def request(specs="", image="", ports=(), vcpus=4, memory_mb=4096, **disks):
    flavor = Flavor(vcpus, memory_mb, extra_specs=keys(specs), **disks)
    return Request(flavor, Image(properties=keys(image)), tuple(Port(**port) for port in ports))
