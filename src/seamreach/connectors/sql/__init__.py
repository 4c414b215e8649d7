"""Actions on SQL databases: named statements, free queries and exports."""
