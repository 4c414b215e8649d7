"""The whole config: one document, split into the typed sections that each part takes."""

from dataclasses import dataclass

from seamreach.core.config import ConfigSource, Document, load, parse_parts
from seamreach.governance.access.settings import AccessSettings
from seamreach.llm.settings import SeamSettings
from seamreach.reach.settings import ReachSettings
from seamreach.runtime.settings import RuntimeSettings


@dataclass(frozen=True)
class Config:
    document: Document
    seam: SeamSettings
    access: AccessSettings
    reach: ReachSettings
    runtime: RuntimeSettings


def read_config(source: ConfigSource) -> Config:
    """Loads and checks the shape of the config. Build from it inside `config.document.locating()`."""
    document = load(source)
    data = {
        key: _rounded(part) if key in SeamSettings.__struct_fields__ else part for key, part in document.data.items()
    }
    with document.locating():
        return Config(document, *parse_parts(data, SeamSettings, AccessSettings, ReachSettings, RuntimeSettings))


def _rounded(value: object) -> object:
    """The settings of models with plain floats, which is how providers read their numbers."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(value) if isinstance(value, float) else value
