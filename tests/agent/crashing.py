"""An agent program that kills itself with SIGKILL just before or after its Nth append, or half-way through it."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from seamreach import Agent, Reach, Seam
from seamreach.agent.sessions import FileSessions, SqlSessions


class Dying:
    def __init__(self, store, appends, moment):
        self.store, self.left, self.moment, self.load = store, appends, moment, store.load

    async def append(self, session, entries, expected_position):
        self.left -= 1
        if self.left or self.moment != "before":
            await self.store.append(session, entries, expected_position)
        if not self.left:
            if self.moment == "torn":
                os.truncate(self.store.path(session), self.store.path(session).stat().st_size - 9)
            os.kill(os.getpid(), signal.SIGKILL)


def open_store(kind, folder):
    return {"files": FileSessions, "sql": SqlSessions}[kind](folder / "sessions")


def stamp(deps: Path) -> str:
    with (deps / "stamps").open("a") as file:
        file.write("x")
    return "stamped"


async def main(kind, appends, moment, model_url, gateway_url):
    provider = {"protocol": "anthropic", "base_url": model_url, "api_key": "x"}
    async with Seam({"providers": {"test": provider}}) as seam, Reach(gateway_url) as reach:
        sessions = Dying(open_store(kind, Path()), int(appends), moment)
        agent = Agent(seam, model="test/model", tools=[stamp], reach=reach, sessions=sessions, max_parallel_calls=1)
        await agent.run("Go.", session="s-42", deps=Path(), user_stamp="night-shift")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
