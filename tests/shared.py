"""What some tests need from outside the checkout: the shared sample folder, and programs."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("NUMASCHED_SHARED", ROOT.parent / "shared"))

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared sample folder is not beside us")


def require(found, what):
    """Return ``found``, or skip the test. The full CI run has everything, so there it fails instead."""
    if found:
        return found
    if os.environ.get("NUMASCHED_SKIP_NOTHING"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"{what} is not installed")
