"""Reservations: making and ending them, and handing their slots to guests and back."""
