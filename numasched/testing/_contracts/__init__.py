"""What a scheduler relies on in a plugin, and the search for a case in which the plugin breaks it."""
