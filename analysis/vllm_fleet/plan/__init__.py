"""A study sized for one host: everything that the roles and the agent need."""
