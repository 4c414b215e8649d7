"""Runs a connector class in its own test, behind the same checks as in the gateway."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from seamreach.reach.connector import BaseConnector
from seamreach.runtime.sandbox import Sandbox, sandbox


def hosted(kind: type[BaseConnector], /, **settings: Any) -> AbstractAsyncContextManager[Sandbox]:
    """`async with hosted(Stock) as stock: await stock.invoke(…)`. Define the class at the top of its module."""
    return sandbox({kind.__name__.lower(): {**settings, "type": f"{kind.__module__}:{kind.__qualname__}"}})
