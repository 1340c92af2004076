"""Emptying many hosts in turn, in few waves."""
