"""Moving guests so that more of one kind fit, in the search space of `make_room`."""
