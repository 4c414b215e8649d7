"""The gateway's side of a connector that runs as a service of its own."""
