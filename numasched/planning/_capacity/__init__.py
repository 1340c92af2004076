"""How many more guests of one kind the fleet can take."""
