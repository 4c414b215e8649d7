"""The gateway's side of connectors that run as services of their own."""
