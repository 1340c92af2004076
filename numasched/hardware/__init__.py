"""The exact fit of one guest on one host: cells, pinned CPUs, pages, networks and devices together.

It takes values and returns values, so a compute agent can use it with no scheduler and no store.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use

__all__ = ["claim", "fit", "release"]

# These check their arguments with the document readers, which import this package themselves.
if TYPE_CHECKING:
    from numasched.hardware._api import claim, fit, release
else:
    __getattr__, __dir__ = on_first_use(__name__, {"_api": __all__})
