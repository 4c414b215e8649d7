"""The tools of MCP servers as actions."""

from seamreach.errors import import_extra

import_extra("mcp", extra="mcp")
