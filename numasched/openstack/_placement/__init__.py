"""Works with OpenStack Placement: mirrors a store, exports provider trees, and queries for candidates."""
