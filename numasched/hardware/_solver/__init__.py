"""The exact search on one host: which cells and devices a guest gets, or why there are none."""
