"""What every layer builds on: errors, ids, config files, secrets, JSON Schema, the HTTP client and the store."""
