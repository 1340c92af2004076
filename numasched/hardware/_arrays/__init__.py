"""The fit for a whole fleet at once, over numpy arrays of what each host has free."""
