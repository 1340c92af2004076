"""The rules of a valid allocation. They share no code with the fit, so that each checks the other."""
