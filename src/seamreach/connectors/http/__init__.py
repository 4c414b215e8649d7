"""Actions that are HTTP requests."""
