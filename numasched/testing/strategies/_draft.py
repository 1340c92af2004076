"""A request while it is being drawn."""

from __future__ import annotations

import attrs

from numasched.testing._cards import Document
from numasched.testing.strategies._dice import Dice


@attrs.define
class RequestDraft:
    dice: Dice
    specs: dict[str, str] = attrs.Factory(dict)
    image: dict[str, str] = attrs.Factory(dict)
    ports: list[Document] = attrs.Factory(list)
    aliases: list[str] = attrs.Factory(list)
    cells: int = 0

    def ask(self, **keys: object) -> None:
        """Put these ``hw:`` keys in the flavor, or now and then in the image."""
        target, prefix = (self.image, "hw_") if self.dice.chance(15) else (self.specs, "hw:")
        target.update({prefix + key: str(value) for key, value in keys.items()})
