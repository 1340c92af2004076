"""How many hosts like a given one a demand needs."""
