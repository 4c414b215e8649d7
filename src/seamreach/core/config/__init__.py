"""Reads config files, overlays them, and turns their sections into typed settings."""

from seamreach.core.config.document import ConfigDocument, ConfigSource, load
from seamreach.core.config.sections import Section, parse, parse_parts
from seamreach.core.config.values import Patterns

__all__ = ["ConfigDocument", "ConfigSource", "Patterns", "Section", "load", "parse", "parse_parts"]
