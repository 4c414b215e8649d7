"""Actions that are named SQL statements."""
