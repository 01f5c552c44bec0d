"""Takes one measurement."""
