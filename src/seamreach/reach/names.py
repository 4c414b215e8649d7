"""Action names, and the stable names under which models and MCP clients see them."""

import re
from hashlib import sha256

ACTION_NAME = re.compile(r"[\w.:-]{1,200}")
# Providers allow 64 characters, and clients put a prefix of their own in front.
MAX_TOOL_NAME = 48


def tool_name(action: str) -> str:
    """`crm.contact.read` is `crm_contact_read`. It depends on this action alone, so adding another renames none."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", action)
    if not re.match(r"[A-Za-z_]", name):
        name = f"_{name}"
    if len(name) <= MAX_TOOL_NAME and action.isascii():
        return name
    return f"{name[: MAX_TOOL_NAME - 9]}_{sha256(action.encode()).hexdigest()[:8]}"
