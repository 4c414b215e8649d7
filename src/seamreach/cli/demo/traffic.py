"""What the demo's three agents do all day, and the flood that becomes an incident. All of it is real calls."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from seamreach.agent.loop import Agent
from seamreach.cli.demo.stage import AGENT, AGENTS, ANALYST, SALES, Stage
from seamreach.cli.demo.systems import CUSTOMERS
from seamreach.llm.chunks import ModelError
from seamreach.reach.errors import ReachError
from seamreach.runtime.reach import Reach
from seamreach.runtime.seam import Seam

WAVE = 30
BETWEEN_WAVES_S = 4.0


@dataclass(frozen=True)
class Traffic:
    reach: dict[str, Reach]
    seam: dict[str, Seam]

    async def routine(self) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            for work, pause_s in ((self.support, 2.0), (self.sell, 1.0), (self.analyse, 2.0), (self.work_ticket, 8.0)):
                group.create_task(_repeat(work, pause_s))

    async def keep_flooding(self) -> None:
        await asyncio.sleep(BETWEEN_WAVES_S)
        await _repeat(self.flood, BETWEEN_WAVES_S)

    async def flood(self) -> list[Any]:
        """One wave of reports. Gives each one's result or error."""
        reports = (self.reach[ANALYST].invoke("billing.report.run", {"week": 1 + week}) for week in range(WAVE))
        return await asyncio.gather(*reports, return_exceptions=True)

    async def work_ticket(self) -> None:
        await Agent(self.seam[AGENT], reach=self.reach[AGENT]).run("Work ticket T-1042.")

    async def support(self) -> None:
        reach, customer = self.reach[AGENT], {"customer": random.choice(list(CUSTOMERS))}
        try:
            await reach.invoke("billing.invoice.list", customer)
        except ReachError as error:
            for alternative in error.alternatives[:1]:
                await reach.invoke(alternative, customer)

    async def sell(self) -> None:
        customer = "C-404" if random.random() < 0.08 else random.choice(list(CUSTOMERS))  # a caller's mistake
        await self.reach[SALES].invoke("crm.customer.read", {"id": customer})
        if random.random() < 0.25:
            await self.seam[SALES].complete(f"Draft a renewal note for {customer}.")

    async def offer_discount(self) -> None:
        await self.reach[SALES].invoke("crm.discount.offer", {"customer": "C-10090", "percent": 15})

    async def analyse(self) -> None:
        await self.reach[ANALYST].invoke("data.payments.list", {"customer": random.choice(list(CUSTOMERS))})
        if random.random() < 0.3:
            await self.reach[ANALYST].invoke("billing.report.run", {"week": 1})
            await self.seam[ANALYST].complete("Sum up this week's revenue.")


@asynccontextmanager
async def connected(stage: Stage) -> AsyncIterator[Traffic]:
    async with AsyncExitStack() as stack:
        enter, url = stack.enter_async_context, stage.gateway_url
        yield Traffic(
            {name: await enter(Reach(url, key=stage.keys[name])) for name in AGENTS},
            {name: await enter(Seam(url=url, key=stage.keys[name])) for name in AGENTS},
        )


async def _repeat(work: Callable[[], Awaitable[object]], pause_s: float) -> None:
    while True:
        with suppress(ReachError, ModelError):  # the console shows it
            await work()
        await asyncio.sleep(pause_s * random.uniform(0.5, 1.5))
