"""Placing several instances together, all or none. Start reading at `placing.place_all`."""
