"""What a request's flavor, image and ports mean. The rest of the pipeline reads only the result."""

from numasched.specs._match import matches
from numasched.specs._parse import guest_of

__all__ = ["guest_of", "matches"]
