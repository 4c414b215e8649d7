"""The meter: the interceptor that holds a model call to its agent's grants and budgets, and leaves its record."""
