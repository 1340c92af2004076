"""The audit of claims against the instances that exist."""
