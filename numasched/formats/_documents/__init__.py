"""Read, validate and write the fleet and request documents."""
