"""The ``locality:`` keys."""

from __future__ import annotations

from numasched.model._internal import NO, YES, Locality, PciePolicy, is_true
from numasched.specs._values import Keys, choice

_BOOLEANS = YES + NO

#: The values of each key. ``preferred`` is the same as omitting the key.
LOCALITY_KEYS = {
    "locality:l3": ("required", "preferred"),
    "locality:pcie": ("required", "paired", "preferred"),
    "locality:links": ("required", "preferred"),
    "locality:distinct_pfs": _BOOLEANS,
}


def read_locality(specs: Keys) -> Locality:
    l3, pcie, links, distinct_pfs = (
        choice(key, specs[key].lower() if values is _BOOLEANS else specs[key], values)
        if key in specs
        else None
        for key, values in LOCALITY_KEYS.items()
    )
    return Locality(
        l3=l3 == "required",
        pcie=None if pcie is None or pcie == "preferred" else PciePolicy(pcie),
        links=links == "required",
        distinct_pfs=is_true(distinct_pfs),
    )
