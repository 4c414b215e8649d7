import json

from tests.support.cli import seamreach
from tests.support.downstream import downstream
from tests.support.gateway import crm_config

TEXT, NULL = {"type": "string"}, {"type": "null"}


async def test_a_value_stays_text_wherever_its_schema_takes_only_text(tmp_path):
    cases = {
        "nullable": ({"type": ["string", "null"]}, "10001"),
        "optional": ({"anyOf": [TEXT, NULL]}, "10001"),
        "named": ({"oneOf": [{"$ref": "#/$defs/zip"}, NULL]}, "10001"),
        "listed": ({"anyOf": [{"enum": ["10001"]}, NULL]}, "10001"),
        "count": ({"anyOf": [{"type": "integer"}, NULL]}, 10001),
        "either": ({"anyOf": [TEXT, {"type": "integer"}]}, 10001),
        "anything": ({}, 10001),
    }
    params = {"properties": {name: schema for name, (schema, _) in cases.items()}, "$defs": {"zip": TEXT}}
    async with downstream() as crm:
        config = crm_config(crm.url, {"connectors": {"crm": {"actions": {"crm.ticket.create": {"params": params}}}}})
        (tmp_path / "seamreach.yaml").write_text(json.dumps(config))
        outcome = await seamreach("call", "crm.ticket.create", *(f"{name}=10001" for name in cases), cwd=tmp_path)
    assert outcome.code == 0, outcome
    assert crm.requests[0].json == {name: value for name, (_, value) in cases.items()}


async def test_a_tilde_that_no_shell_has_expanded_means_the_home_folder(tmp_path):
    await seamreach("init", cwd=tmp_path)
    (home := tmp_path / "home").mkdir()
    for command in (("call", "notes.list"), ("logs",)):
        outcome = await seamreach(*command, "--data=~/records", cwd=tmp_path, env={"HOME": str(home)})
    assert "notes.list" in outcome.out
    assert ((home / "records").is_dir(), (tmp_path / "~").exists()) == (True, False)
