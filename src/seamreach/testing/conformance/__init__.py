"""Checks that a user's own model, wire protocol or interceptor keeps the contract that the built-in ones keep."""
