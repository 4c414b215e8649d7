"""Metrics, spans and logs. Each is made from the records, so a call does nothing extra for them."""
