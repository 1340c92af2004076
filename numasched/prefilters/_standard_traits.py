from __future__ import annotations


def is_standard(trait: str) -> bool:
    """Whether os-traits knows it. No host can report any other, so Nova does not ask for one."""
    import os_traits

    return hasattr(os_traits, trait)
