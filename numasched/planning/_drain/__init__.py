"""Emptying hosts, and surviving the loss of one."""
