"""Rates, concurrency caps, circuit breakers and retry limits, for models and actions alike."""
