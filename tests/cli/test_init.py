import json
import shlex
import stat

from tests.support.cli import seamreach


async def test_the_new_config_passes_check_and_the_suggested_calls_work(tmp_path):
    written = await seamreach("init", cwd=tmp_path)
    commands = [shlex.split(line)[1:] for line in written.out.splitlines() if line.startswith("    ")]
    checked, added, listed = [await seamreach(*words, cwd=tmp_path) for words in commands if words != ["serve"]]

    assert [each.code for each in (written, checked, added, listed)] == [0, 0, 0, 0]
    assert "hello" in json.loads(listed.out)["rows"][0]


async def test_keys_are_private_ignored_by_git_and_never_shown(tmp_path):
    outcome = await seamreach("init", "new/project", cwd=tmp_path)
    project = tmp_path / "new/project"
    keys = {path.read_text().strip(): stat.S_IMODE(path.stat().st_mode) for path in project.glob(".seamreach/*.key")}

    assert list(keys.values()) == [0o600, 0o600]
    assert not any(key in outcome.out + (project / "seamreach.yaml").read_text() for key in keys)
    assert (project / ".seamreach/.gitignore").read_text() == "*\n"


async def test_nothing_is_overwritten(tmp_path):
    key, config = tmp_path / ".seamreach/assistant.key", tmp_path / "seamreach.yaml"
    key.parent.mkdir()
    key.write_text("mine")
    assert (await seamreach("init", cwd=tmp_path)).code == 0
    config.write_text("# mine")

    (await seamreach("init", cwd=tmp_path)).assert_refused("already exists")
    assert (key.read_text(), config.read_text()) == ("mine", "# mine")
