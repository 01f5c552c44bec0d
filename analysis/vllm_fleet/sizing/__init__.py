"""What fits a host: pure functions over raw host facts and a model's config."""
