"""The caller's actions as MCP tools, over HTTP and over stdio."""
