"""Placing several instances together, all or none. Start reading at `placing.place_all`."""

from typing import TYPE_CHECKING

from numasched._lazy import on_first_use

__all__ = ["place_all"]

# The search loads with the first gang.
if TYPE_CHECKING:
    from numasched.scheduler._gang.placing import place_all
else:
    __getattr__, __dir__ = on_first_use(__name__, {"placing": __all__})
