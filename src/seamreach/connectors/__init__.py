"""The built-in connectors. Each is written on the same interface as a connector of your own."""
