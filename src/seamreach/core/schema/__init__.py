"""JSON Schema for both halves: checking values against one, and deriving one from a Python type."""
