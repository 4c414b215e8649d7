"""What stages and connectors share, and what outlives a change of config."""

from dataclasses import dataclass, field
from pathlib import Path

from seamreach.audit import AuditLog
from seamreach.net import HttpClient
from seamreach.secrets import Secrets
from seamreach.store import Store

# A write that meets a connection which the server has just closed has an unknown outcome, so few are reused.
WRITE_KEEPALIVE_S = 0.25


@dataclass(frozen=True, kw_only=True)
class Resources:
    folder: Path
    """Where the config's relative paths start."""
    secrets: Secrets
    store: Store
    audit: AuditLog
    http: HttpClient = field(default_factory=lambda: HttpClient(keepalive_s=4.0))  # many servers close at 5 s
    write_http: HttpClient = field(default_factory=lambda: HttpClient(keepalive_s=WRITE_KEEPALIVE_S))
