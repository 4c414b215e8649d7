"""The tools of MCP servers as actions."""

from seamreach.core.errors import import_extra

import_extra("mcp", extra="mcp")
