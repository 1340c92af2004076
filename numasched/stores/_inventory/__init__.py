"""Changing the hosts of a store that is in use: imports, updates and the hosts' own reports."""
