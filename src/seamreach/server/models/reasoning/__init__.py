"""Keeps a provider's replay state for clients whose protocol, or whose code, has no place for it."""
