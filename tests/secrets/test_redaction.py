import json
import logging
from base64 import b64encode
from urllib.parse import quote

import pytest

from seamreach import BaseConnector, Gateway, ModelError, Reach, ReachError, Seam
from seamreach.core.secrets import REDACTED, Redactor
from seamreach.core.secrets.logs import scrubbing_logs
from tests.support.downstream import Answer, downstream
from tests.support.gateway import refusal

SECRET = 'plänted/"+0123456789'


@pytest.mark.parametrize("others", [0, 1000])
def test_every_form_is_removed_however_much_else_rotates(others):
    redactor = Redactor()
    redactor.add(SECRET, owner="crm")
    for number in range(others):
        redactor.add(f"rotating-{number:04}", owner="token")
    encoded = [b64encode(f"{user}:{SECRET}!".encode()).decode() for user in ("a", "ab", "abc")]
    for form in (SECRET, quote(SECRET), json.dumps(SECRET), json.dumps(json.dumps(SECRET)), *encoded):
        assert REDACTED in redactor.redact(f"\ud800 {form}")
    assert redactor.redact("rotating-0000") == "rotating-0000"


def test_any_librarys_log_lines_and_tracebacks_are_scrubbed(caplog):
    redactor = Redactor()
    redactor.add(SECRET)
    with scrubbing_logs(redactor):
        logging.getLogger("uvicorn.error").error("saw %s", SECRET, exc_info=ValueError(SECRET))
    assert (caplog.text.count(REDACTED), "0123456789" in caplog.text) == (2, False)


def test_extra_fields_are_scrubbed_and_clean_ones_stay_the_same_objects(caplog):
    redactor = Redactor()
    redactor.add(SECRET)
    clean, endless = {"ids": (1, 2), "cause": ValueError("none")}, [SECRET]
    endless.append(endless)
    request = {"headers": [("auth", f"Bearer {SECRET}".encode())], SECRET: 1, "error": ValueError(SECRET)}
    with scrubbing_logs(redactor):
        logging.getLogger("other").error(
            "x", extra={"key": SECRET, "request": request, "clean": clean, "loop": endless}
        )
    [record] = caplog.records
    assert record.key == record.loop == REDACTED
    assert record.request == {"headers": [["auth", f"b'Bearer {REDACTED}'"]], REDACTED: 1, "error": REDACTED}
    assert record.clean is clean
    assert request[SECRET] == 1


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        (
            "hunter2",
            'bad login hunter2, {"a": "\\nhunter2"} hunter20 xhunter2',
            'bad login *, {"a": "\\n*"} hunter20 xhunter2',
        ),
        ("p@ss", "?pw=p%40ss&x=%20p%40ss", "?pw=*&x=%20*"),
        ("admin", "the admin's administrator: db://me:admin@host", "the *'s administrator: db://me:*@host"),
        ("admin", '{"is_admin": "admin", "admin_email": "_admin_"}', '{"is_admin": "*", "admin_email": "_*_"}'),
        ("hunter2", "token_hunter2", "token_*"),
        ("12345678", "12345678, 13812345678, 0.12345678, 12345678.5", "*, 13812345678, 0.12345678, 12345678.5"),
        ("x", "x, Bearer x, xy, 令牌x过期", "*, Bearer *, xy, 令牌*过期"),
    ],
)
def test_a_short_secret_is_removed_where_it_stands_alone(secret, text, shown):
    redactor = Redactor()
    redactor.add(secret)
    assert redactor.redact(text) == Redactor().redact(text, also=secret) == shown.replace("*", REDACTED)


class Echo(BaseConnector):
    def declare_actions(self):
        return {f"{self.name}.{effect}": {"effect": effect} for effect in ("read", "write")}

    def invoke(self, action, params, context):
        logging.getLogger(self.name).warning("saw %s", params["text"])
        if action.endswith("write"):
            raise ReachError("upstream_rejected", f"no {params['text']}", details=params)
        return params


@pytest.mark.parametrize("secret", ["sesame", "postgres", "12345678", "7", "ok", "write"])
async def test_a_weak_secret_leaves_only_what_concerns_its_own_connector(tmp_path, caplog, secret):
    kind, params = f"{__name__}:Echo", {"text": f"<{secret}> x{secret}x"}
    login = {"me": {"basic": {"username": secret}}}
    config = {
        "connectors": {
            "postgres": {"type": kind, "identities": login, "record": True},
            "crm": {"type": kind, "record": True},
        },
        "agents": {"a": {"allow": "*", "identities": {"postgres": "me"}}},
    }
    for name, text in (("postgres", f"<{REDACTED}> x{secret}x"), ("crm", params["text"])):
        async with Reach.local(config, agent="a", data=tmp_path) as reach:
            assert await reach.invoke(f"{name}.read", params) == {"text": text}
            for _ in range(2):  # the second answer comes from the stored write
                error = await refusal(reach.invoke(f"{name}.write", params, request_id=name))
                assert (error.code, error.message, error.details["text"]) == ("upstream_rejected", f"no {text}", text)
        assert {line.getMessage() for line in caplog.records if line.name == name} == {f"saw {text}"}
        async with Gateway(config, data=tmp_path) as gateway:
            record = (await gateway.records(name))[0]
        assert (record.action, record.params, record.message) == (f"{name}.write", {"text": text}, f"no {text}")
        [file] = tmp_path.glob(f"snapshots/{name}/*.jsonl")
        snapshot = json.loads(file.read_text().splitlines()[-1])
        assert (snapshot["connector"], snapshot["params"]) == (name, {"text": text})


@pytest.mark.parametrize("secret", ["sesame", "1234"])
async def test_a_weak_key_leaves_only_what_concerns_its_own_provider(tmp_path, secret):
    async with downstream() as system:
        system.default = Answer({"error": {"message": f"{secret} is not a key"}}, status=400)
        config = {
            "providers": {"own": {"base_url": system.url, "api_key": secret}, "other": {"base_url": system.url}},
            "agents": {"a": {"models": "*"}},
            "retention": {"prompts": True},
        }
        for name, shown in (("own", REDACTED), ("other", secret)):
            async with Seam(config, agent="a", data=tmp_path) as seam:
                [explanation] = await seam.explain(f"say {secret}", model=f"{name}/m", max_tokens=1234)
                with pytest.raises(ModelError) as caught:
                    await seam.complete(f"say {secret}", model=f"{name}/m", trace_id=name)
            async with Gateway(config, data=tmp_path) as gateway:
                [record] = await gateway.records(name)
            assert f"{shown} is not a key" in caught.value.failure.message == record.message
            assert all(f"say {shown}" in str(kept) for kept in (explanation.body, record.params))
