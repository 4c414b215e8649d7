"""The manual's links and examples. Pages whose examples need servers are run by the tests of their feature."""

import ast
import asyncio
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

from seamreach import Seam
from seamreach.cli.init import init
from seamreach.runtime.config import read_config

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *sorted((ROOT / "examples").rglob("README.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
TOP_LEVEL_AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def examples(page, language):
    return [text for kind, text in FENCE.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(link)] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text("utf-8").partition("\n## Manual\n")[2]
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in table] == []


@each_page
def test_yaml_examples_are_configs(page, tmp_path):
    for example in examples(page, "yaml"):
        (config := tmp_path / "seamreach.yaml").write_text(example, "utf-8")
        assert read_config(config).document.data


@each_page
def test_python_examples_compile_and_import_what_exists(page):
    for example in examples(page, "python"):
        compile(example, page.name, "exec", TOP_LEVEL_AWAIT)
        for node in ast.walk(ast.parse(example)):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "seamreach":
                module = import_module(node.module)
                exported = getattr(module, "__all__", dir(module))
                assert [alias.name for alias in node.names if alias.name not in exported] == []


@pytest.mark.parametrize(
    ("page", "printed"),
    [("README.md", "Done."), ("docs/models.md", "Tokyo"), ("docs/agents.md", '"type":"done"'), ("docs/routing.md", "")],
)
def test_python_examples_run_in_a_new_project(page, printed, scripted_provider, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for vendor in ("DEEPSEEK", "OPENAI"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", scripted_provider.config()["base_url"])
        monkeypatch.setenv(f"{vendor}_API_KEY", "a-dummy-key")
    scripted_provider.play(lambda request: '{"name": "Tokyo", "population": 1}' if request.output else "Done.")
    init(tmp_path)
    names = {}

    async def with_a_seam(code):
        async with Seam() as names["seam"]:
            await eval(code, names)

    for example in examples(ROOT / page, "python"):
        code = compile(example, page, "exec", TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(with_a_seam(code))
        else:
            exec(code, names)
    assert printed in capsys.readouterr().out
