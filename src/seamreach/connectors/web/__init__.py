"""Feeds and pages on the public web."""
