"""Test an agent without a model: a local server that speaks the real wire protocols from a script."""

from seamreach.testing.provider import Received, Script, ScriptedProvider
from seamreach.testing.turns import Call, Fail, Say, Turn

__all__ = ["Call", "Fail", "Received", "Say", "Script", "ScriptedProvider", "Turn"]
