"""Making room for a request by choosing guests of a lower priority to end."""
