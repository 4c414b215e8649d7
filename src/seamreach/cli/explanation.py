"""`seamreach ask --explain`."""

from pathlib import Path
from typing import Any

import msgspec

from seamreach.cli.terminal import print_json, say
from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.llm.outbound import Explanation
from seamreach.runtime.seam import Seam


async def show_explanation(files: list[Path], prompt: str, fields: dict[str, Any], *, as_json: bool) -> None:
    async with Seam(files) as seam:
        route = await seam.explain(prompt, **fields)
    if as_json:
        print_json(route)
    else:
        say(f"route: {', then '.join(target.model for target in route)}", "bold")
        for target in route:
            _show(target)
    if all(target.refusal for target in route):
        raise SeamreachError(f"the request would be refused: {route[0].refusal}")


def _show(target: Explanation) -> None:
    lines = [
        (f"\n{target.model} ({target.protocol})", "bold"),
        (f"POST {target.url}", "cyan"),
        *((f"{name}: {value}", "dim") for name, value in target.headers.items()),
        (f"key: from {target.credential}" if target.credential else "key: none is set", "dim"),
        (f"refused: {target.refusal}", "red")
        if target.refusal
        else (msgspec.json.format(exact_json.encode(target.body)).decode(), ""),
        *((f"note: {notice}", "yellow") for notice in target.notices),
    ]
    for text, style in lines:
        say(text, style)
