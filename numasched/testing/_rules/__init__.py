"""The rules of a valid allocation, written plainly and apart from the fit, so that each checks the other."""
