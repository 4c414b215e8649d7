"""The whole config: one document, split into the typed sections that each part takes."""

from dataclasses import dataclass

from seamreach.core.config import ConfigDocument, ConfigSource, load, parse_parts
from seamreach.governance.access.settings import AccessSettings
from seamreach.llm.settings import SeamSettings
from seamreach.reach.settings import ReachSettings
from seamreach.runtime.settings import RuntimeSettings


@dataclass(frozen=True)
class Config:
    """One version of the config: its document, and the typed sections parsed from it."""

    document: ConfigDocument
    seam: SeamSettings
    access: AccessSettings
    reach: ReachSettings
    runtime: RuntimeSettings


def read_config(source: ConfigSource) -> Config:
    """Loads and checks the shape of the config. Build from it inside `config.document.locating()`."""
    document = load(source)
    with document.locating():
        return Config(
            document, *parse_parts(document.data, SeamSettings, AccessSettings, ReachSettings, RuntimeSettings)
        )
