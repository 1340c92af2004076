"""Replaying a trace of arrivals and departures."""
