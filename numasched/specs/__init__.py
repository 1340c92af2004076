"""Parsing a request's flavor, image and ports into a `Guest`. The scheduler reads only the result."""

from numasched.specs._match import matches
from numasched.specs._parse import guest_of

__all__ = ["guest_of", "matches"]
