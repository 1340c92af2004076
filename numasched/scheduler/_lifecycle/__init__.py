"""What happens to a placed guest: moves, repeated calls, ports and its release."""
