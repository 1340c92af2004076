"""The fleet and request documents: reading, checking and writing."""
