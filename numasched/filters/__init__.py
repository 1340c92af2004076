"""Filters say which hosts can take a request. Ours load by entry point, like anyone's."""

from numasched.filters._base import ArrayFilter, Check, Filter, KeyedFilter
from numasched.model import Reason

__all__ = ["ArrayFilter", "Check", "Filter", "KeyedFilter", "Reason"]
