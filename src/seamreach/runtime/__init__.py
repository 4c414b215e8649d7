"""The whole config, the one snapshot that is built from it, and the wiring of both halves."""
