"""A nightly job: copies one day's sales and traffic to the BI system, with a model's note on what changed."""

import argparse
import json
import sys
from datetime import date, timedelta
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from seamreach import SeamreachError
from seamreach.sync import Agent, Reach, Seam

CONFIG = Path(__file__).with_name("seamreach.yaml")
ROWS_PER_PUSH = 1000
INSTRUCTIONS = "You are a sales analyst. Query before you answer, and give only figures that a query returned."


def publish(dataset: str, day: str, reach: Reach) -> None:
    export = reach.invoke(f"{dataset}.export", {"day": day})
    if export["truncated"]:
        sys.exit(f"The export of {dataset} was cut short, so none of it was pushed. Raise the action's caps.")
    with TemporaryDirectory() as folder, reach.download(export, Path(folder, "rows.jsonl")).open("rb") as lines:
        while rows := [json.loads(line) for line in islice(lines, ROWS_PER_PUSH)]:
            reach.invoke("bi.rows.push", {"dataset": dataset, "rows": rows}, wait=60)
    print(f"{dataset}: {export['row_count']} rows")


def write_note(day: str) -> str:
    with Seam(CONFIG, agent="analyst") as seam, Reach.local(CONFIG, agent="analyst") as reach:
        agent = Agent(seam, reach=reach, model="analyst", system=INSTRUCTIONS)
        return agent.run(f"In three sentences: how did sales and traffic on {day} differ from the week before?").text


def report(day: str) -> None:
    with Reach.local(CONFIG, agent="publisher") as reach:
        for dataset in ("sales", "traffic"):
            publish(dataset, day, reach)
        reach.invoke("bi.note.put", {"day": day, "text": write_note(day)}, wait=60)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("day", nargs="?", type=date.fromisoformat, default=date.today() - timedelta(days=1))
    try:
        report(parser.parse_args().day.isoformat())
    except SeamreachError as error:
        sys.exit(f"error: {error}")
