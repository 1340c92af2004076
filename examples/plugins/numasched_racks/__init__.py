"""An example of a package of numasched plugins."""
