"""Runs one connector as a service of its own, which registers with a gateway."""
