"""Reads config files, overlays them, and turns their sections into typed settings."""

from seamreach.config.document import ConfigSource, Document, load
from seamreach.config.patterns import Patterns
from seamreach.config.sections import Section, parse, parse_parts

__all__ = ["ConfigSource", "Document", "Patterns", "Section", "load", "parse", "parse_parts"]
