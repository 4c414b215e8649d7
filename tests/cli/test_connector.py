import asyncio
import re
import shlex
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.support.cli import seamreach, start

TUTORIAL = (Path(__file__).parents[2] / "docs" / "your-connector.md").read_text().partition("\n## ")[0]


async def test_the_tutorial_fits_on_a_page_and_runs(tmp_path):
    assert len(TUTORIAL.splitlines()) <= 60
    env, running, printed, url = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, [], [], ""
    names = iter(re.findall(r"Save this\s+as `(.+?)`", TUTORIAL))
    try:
        for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
            if language == "yaml":
                (tmp_path / next(names)).write_text(block)
                continue
            for line in block.replace("--port 8080", "--port 0").splitlines():
                program, *words = shlex.split(line.replace("http://127.0.0.1:8080", url), comments=True)
                if program == "export":
                    env |= dict(word.split("=") for word in words)
                elif program == "python":
                    process = await asyncio.create_subprocess_exec(
                        sys.executable, *words, cwd=tmp_path, env=env, stdout=PIPE
                    )
                    printed.append((await process.communicate())[0].decode())
                elif words[-1] == "&":
                    running.append(process := await start(*words[:-1], cwd=tmp_path, env=env))
                    found = re.match(r"Serving.* on (\S+)", (await process.stdout.readline()).decode())
                    assert found, (await process.stderr.read()).decode()
                    url = url or found[1]
                else:
                    outcome = await seamreach(*words, cwd=tmp_path, env=env)
                    assert outcome.code == 0, outcome
                    printed.append(outcome.out.strip())
    finally:
        for process in running:
            if process.returncode is None:
                process.kill()
            await process.communicate()
    assert "2 passed" in printed[1]
    assert printed[2:] == ['{"id":"A-1","title":"A first item"}', "1 same, 0 different, 0 skipped", '{"id":"A-2"}']

    source = tmp_path / "stock_connector.py"
    source.write_text(source.read_text().replace("A first item", "Another item, edited"))
    (tmp_path / "seamreach.yaml").unlink()
    changed = await seamreach(
        "replay", ".seamreach/snapshots", "--connector", "stock_connector:StockConnector", cwd=tmp_path
    )
    assert changed.code == 1
    assert 'title: "A first item" -> "Another item, edited"' in changed.out


async def test_new_overwrites_nothing(tmp_path):
    (tmp_path / "test_stock_connector.py").write_text("mine")
    (await seamreach("connector", "new", "stock", cwd=tmp_path)).assert_refused("already exists")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"test_stock_connector.py": "mine"}


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("new ../stock", "start with a letter"),
        ("run nowhere:Stock", "cannot be loaded"),
        ("run http", "SEAMREACH_CONNECTOR_KEY is not set"),
    ],
)
async def test_a_mistake_is_named(tmp_path, arguments, phrase):
    (await seamreach("connector", *arguments.split(), cwd=tmp_path)).assert_refused(phrase)
