"""A client's side of an export: its bytes from a gateway's answer, and those bytes into a file."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from seamreach.core.errors import SeamreachError
from seamreach.core.net import NetworkError, Response
from seamreach.reach.errors import ReachError


def export_id(export: str | Mapping[str, Any]) -> str:
    """`export` is an export action's result, or its `export_id`."""
    identifier = export.get("export_id") if isinstance(export, Mapping) else export
    if not isinstance(identifier, str) or not identifier:
        raise SeamreachError("this is not an export. Give the result of an action that has `export`, or its export_id.")
    return identifier


async def pieces_of(response: Response, *, silence_s: float) -> AsyncIterator[bytes]:
    try:
        while piece := await asyncio.wait_for(response.read_next(), silence_s):
            yield piece
        if response.error:
            raise response.error
    except (NetworkError, TimeoutError) as error:
        raise ReachError("degraded", "The download was cut short. Fetch it again.", retryable=True) from error


async def save(pieces: AsyncGenerator[bytes, None], to: str | os.PathLike[str]) -> Path:
    """The file appears whole or not at all, and only its owner can read it."""
    path = Path(to)
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        unfinished = Path(file.name)
        try:
            async with aclosing(pieces):
                async for piece in pieces:
                    await asyncio.to_thread(file.write, piece)
            file.close()
            return await asyncio.to_thread(unfinished.replace, path)
        finally:
            unfinished.unlink(missing_ok=True)  # noqa: ASYNC240
