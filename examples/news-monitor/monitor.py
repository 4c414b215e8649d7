"""Reads feeds, has a model judge each new story, stores it, and announces the ones that matter."""

import argparse
import asyncio
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from seamreach import ModelError, OutputError, Reach, ReachError, Seam

CONFIG = Path(__file__).with_name("seamreach.yaml")


@dataclass
class Verdict:
    relevant: bool
    summary: str


async def take_in(link: str, topic: str, seam: Seam, reach: Reach) -> None:
    if (await reach.invoke("news.story.find", {"link": link}))["rows"]:
        return
    page = await reach.invoke("web.page.read", {"url": link})
    # The model has no tools, so a page that gives it orders can spoil only its own verdict.
    task = f"Say whether this article is relevant to {topic}, and summarise it in two sentences."
    reply = await seam.complete(page["text"] or page["title"] or link, system=task, model="reader", output=Verdict)
    story = {"link": link, "title": page["title"], **asdict(reply.output)}
    if story["relevant"]:  # before it is saved, so that a crash between the two cannot lose an announcement
        await reach.invoke("queue.story.announce", story)
        print(f"{story['title']}: {link}")
    await reach.invoke("news.story.save", story)


async def monitor(topic: str, feeds: list[str]) -> int:
    """Returns how many feeds and stories failed. The next run tries them again."""
    failures: dict[str, Exception] = {}
    async with Seam(CONFIG, agent="news-monitor") as seam, Reach.local(CONFIG, agent="news-monitor") as reach:
        links: list[str] = []
        for feed in feeds:
            try:
                items = (await reach.invoke("web.feed.read", {"url": feed}))["items"]
                links += [item["link"] for item in items if item["link"]]
            except ReachError as error:
                failures[feed] = error
        for link in dict.fromkeys(links):
            try:
                await take_in(link, topic, seam, reach)
            except (ReachError, ModelError, OutputError) as error:
                failures[link] = error
    for url, failure in failures.items():
        print(f"Skipped {url}: {failure}", file=sys.stderr)
    return len(failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic")
    parser.add_argument("feeds", nargs="+", metavar="feed")
    arguments = parser.parse_args()
    sys.exit(1 if asyncio.run(monitor(arguments.topic, arguments.feeds)) else 0)
