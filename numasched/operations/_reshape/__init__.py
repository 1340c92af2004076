"""Converting a legacy host to the dedicated and shared CPU sets."""
