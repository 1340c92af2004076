"""Reads a fleet from the databases of a Nova cloud. It needs no Nova code and writes nothing."""
