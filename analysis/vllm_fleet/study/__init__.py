"""What the user asks for: the variables' schema, presets and their expansion into runs."""
