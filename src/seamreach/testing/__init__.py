"""Test without a model: scripted answers over real wire protocols or with no socket, and conformance checks.

Names load on first use, because pytest imports this package in every run, for its plugin.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seamreach.testing.conformance.bodies import check_protocol as check_protocol
    from seamreach.testing.conformance.findings import ConformanceError as ConformanceError
    from seamreach.testing.conformance.streams import check_interceptor as check_interceptor
    from seamreach.testing.conformance.streams import check_model as check_model
    from seamreach.testing.model import ScriptedModel as ScriptedModel
    from seamreach.testing.provider import Received as Received
    from seamreach.testing.provider import ScriptedProvider as ScriptedProvider
    from seamreach.testing.script import Script as Script
    from seamreach.testing.turns import Call as Call
    from seamreach.testing.turns import Cut as Cut
    from seamreach.testing.turns import Fail as Fail
    from seamreach.testing.turns import Garbage as Garbage
    from seamreach.testing.turns import Reset as Reset
    from seamreach.testing.turns import Say as Say
    from seamreach.testing.turns import Stall as Stall
    from seamreach.testing.turns import Turn as Turn

_EXPORTS = {
    "conformance.bodies": ["check_protocol"],
    "conformance.findings": ["ConformanceError"],
    "conformance.streams": ["check_interceptor", "check_model"],
    "model": ["ScriptedModel"],
    "provider": ["Received", "ScriptedProvider"],
    "script": ["Script"],
    "turns": ["Call", "Cut", "Fail", "Garbage", "Reset", "Say", "Stall", "Turn"],
}

__all__ = sorted(name for names in _EXPORTS.values() for name in names)


def __getattr__(name: str) -> object:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
