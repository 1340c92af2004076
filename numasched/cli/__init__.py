"""The ``numasched`` command. It parses arguments and presents results; the library does the work."""

from numasched.cli._main import main

__all__ = ["main"]
