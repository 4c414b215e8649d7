"""Reads config files, overlays them, and turns their sections into typed settings."""

from seamreach.core.config.document import ConfigSource, Document, load
from seamreach.core.config.patterns import Patterns
from seamreach.core.config.sections import Section, parse, parse_parts

__all__ = ["ConfigSource", "Document", "Patterns", "Section", "load", "parse", "parse_parts"]
