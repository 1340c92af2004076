"""The rules that plugins must follow, and the search for an input on which a plugin breaks one."""
