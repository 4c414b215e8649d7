import asyncio
import json
import sys
import time

import pytest

from seamreach import ConfigError, Seam
from seamreach.testing import Say, ScriptedProvider
from tests.support.clock import on_fake_clock
from tests.support.models import FakeModel

OWN = {"own": FakeModel("fine")}


def choosing(version):
    return f"router: {{default: own/{version}}}\n"


async def governs(seam, model):
    async with asyncio.timeout(10):
        while (await seam.complete("hi")).finish.model != model:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def in_place(file, text):
    file.write_text(text)


def by_rename(file, text):
    (draft := file.with_name("draft")).write_text(text)
    file.rename(file.with_name("backup"))
    draft.rename(file)


def by_symlink_swap(file, text):
    """As Kubernetes does it: the file is a link through `..data`, and only that link is replaced."""
    (version := file.parent / f"..{time.time_ns()}").mkdir()
    (version / file.name).write_text(text)
    (link := file.parent / "..new").symlink_to(version.name)
    link.rename(file.parent / "..data")
    if not file.is_symlink():
        file.unlink()
        file.symlink_to(f"..data/{file.name}")


@pytest.mark.parametrize("save", [in_place, by_rename, by_symlink_swap])
async def test_an_edit_to_any_file_is_picked_up(tmp_path, save):
    (base := tmp_path / "base.yaml").write_text(choosing(0))
    (top := tmp_path / "top.yaml").write_text("recovery: {attempts: 2}")
    seam = Seam([base, top], models=OWN)
    for version, file in enumerate((top, top), 1):
        save(file, choosing(version))
        await governs(seam, f"own/{version}")


@on_fake_clock
async def test_half_of_a_save_never_governs(tmp_path):
    (file := tmp_path / "seamreach.yaml").write_text("router:\n  default: own/12\n")
    seam = Seam(file, models=OWN)
    file.write_text("router:\n  default: own/1")
    for _ in range(10):
        await asyncio.sleep(0.25)
        assert (await seam.complete("hi")).finish.model == "own/12"
    await asyncio.sleep(1)
    replies = await asyncio.gather(seam.complete("hi"), seam.complete("hi"))
    assert [reply.finish.model for reply in replies] == ["own/1", "own/1"]


def after_moving_aside(file, text):
    file.rename(file.with_name("backup"))
    with file.open("w") as saving:
        time.sleep(0.02)
        saving.write(text)


def after_an_unseen_rename(file, text):
    by_rename(file, file.read_text())
    time.sleep(0.02)
    file.write_text(text)


@pytest.mark.parametrize(
    ("save", "waits"),
    [(after_moving_aside, True), (after_an_unseen_rename, True), (by_rename, False), (by_symlink_swap, False)],
)
@on_fake_clock
async def test_a_removal_waits_unless_the_file_was_put_in_place_whole(tmp_path, save, waits):
    (file := tmp_path / "seamreach.yaml").write_text(choosing(1) + "recovery: {attempts: 2}\n")
    seam = Seam(file, models=OWN)
    save(file, choosing(2))
    await asyncio.sleep(0.5)
    assert (await seam.complete("hi")).finish.model == ("own/1" if waits else "own/2")
    await governs(seam, "own/2")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a file is open")
@on_fake_clock
async def test_a_paused_save_waits_though_it_has_removed_nothing(tmp_path):
    (file := tmp_path / "seamreach.yaml").write_text(choosing(1))
    seam = Seam(file, models=OWN)
    with file.open("w") as saving:
        print(choosing(2), file=saving, flush=True)
        await asyncio.sleep(0.5)
        assert (await seam.complete("hi")).finish.model == "own/1"
    await governs(seam, "own/2")


UNREADABLE_KEY = choosing(2) + "providers: {openai: {api_key: env://NOT_SET}}"


@pytest.mark.parametrize("broken", ["router: [", "ruter: {}", "router: {default: nowhere}", UNREADABLE_KEY, "", None])
@on_fake_clock
async def test_a_bad_edit_leaves_the_last_good_config(tmp_path, caplog, broken):
    (file := tmp_path / "seamreach.yaml").write_text(choosing(1))
    seam = Seam(file, models=OWN)
    file.unlink() if broken is None else file.write_text(broken)
    async with asyncio.timeout(10):
        while "rejected" not in caplog.text:
            assert (await seam.complete("hi")).finish.model == "own/1"
            await asyncio.sleep(0.02)
    assert "seamreach.yaml" in caplog.text
    if broken != "":
        with pytest.raises(ConfigError):
            await seam.reload()
    assert (await seam.complete("hi")).finish.model == "own/1"


@pytest.mark.parametrize(
    ("streams", "edits"), [(20, 5), pytest.param(200, 50, marks=[pytest.mark.drill, pytest.mark.timeout(300)])]
)
async def test_edits_under_load_fail_no_call(tmp_path, streams, edits):
    file, text, running = tmp_path / "seamreach.yaml", "one two three four", True
    async with ScriptedProvider(lambda request: Say(text, pace_s=0.1)) as provider:

        def save(version):
            file.write_text(json.dumps({"providers": {"p": provider.config()}, "router": {"default": f"p/v{version}"}}))

        async def keep_calling():
            texts = set()
            while running:
                texts.add((await seam.complete("hi")).text)
            return texts

        save(0)
        async with Seam(file) as seam:
            callers = asyncio.gather(*(keep_calling() for _ in range(streams)))
            for edit in range(1, edits + 1):
                if edit % 3 == 0:
                    file.write_text("providers: [" if edit % 2 else "router: {default: nowhere}")
                    await asyncio.sleep(0.45)
                else:
                    save(edit)
                    await asyncio.sleep(1 if edits > 5 else 0)
                    while edits <= 5 and (await seam.explain("hi"))[0].model != f"p/v{edit}":  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
                    assert (await seam.explain("hi"))[0].model == f"p/v{edit}"
            running = False
            assert set().union(*await callers) == {text}


async def test_an_edit_that_needs_a_restart_says_so(tmp_path):
    (file := tmp_path / "seamreach.yaml").write_text("recovery: {attempts: 2}")
    async with Seam(file) as seam:
        file.write_text("vault: {url: 'http://127.0.0.1:9'}")
        with pytest.raises(ConfigError, match=r"vault: .*Restart"):
            await seam.reload()
