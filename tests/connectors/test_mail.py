import pytest

from seamreach.core.errors import ConfigError
from tests.support.downstream import until
from tests.support.gateway import refusal
from tests.support.mailboxes import USER, mailbox
from tests.support.ports import free_port

LETTER = {"to": "sales@example.com", "subject": "Report", "text": "Done."}


@pytest.fixture
async def box():
    async with mailbox() as server:
        yield server


@pytest.fixture
async def send(connect, box):
    reach = await connect("mail", box.config | {"allowed_domains": ["example.com", "*.corp.example", "例え.example"]})
    return lambda deadline_ms=None, **params: reach.invoke("mail.send", LETTER | params, deadline_ms=deadline_ms)


async def test_a_message_reaches_everyone_and_does_not_show_bcc(send, box):
    to = ['"Sales, EU" <sales@EXAMPLE.com>', "销售部 <cn@例え.example>"]
    result = await send(to=to, cc="ops@eu.corp.example", bcc=["audit@example.com"], subject="周报", text="你好\n.\n完")
    [envelope], [message] = box.envelopes, box.messages
    everyone = ["sales@example.com", "cn@xn--r8jz45g.example", "ops@eu.corp.example", "audit@example.com"]
    assert result == {"message_id": message["Message-ID"], "accepted": everyone, "refused": []}
    assert (envelope.rcpt_tos, b"audit" in envelope.content) == (everyone, False)
    assert [address.display_name for address in message["To"].addresses] == ["Sales, EU", "销售部"]
    assert (message["Subject"], message.get_content().splitlines()) == ("周报", ["你好", ".", "完"])


@pytest.mark.parametrize("field", ["to", "cc", "bcc"])
async def test_other_domains_are_refused_in_every_field(send, box, field):
    look_alikes = ["example.com.other.example", "notexample.com", "ex\u0430mple.com", "notcorp.example"]
    for domain in ["other.example", "a.example.com", "corp.example", *look_alikes]:
        error = await refusal(send(**{field: ["sales@example.com", f"x@{domain}"]}))
        assert error.code == "policy_violation", domain
    assert not box.sessions


async def test_an_address_cannot_hide_another(send, box):
    for address in [
        "a@example.com, b@other.example",
        "a@example.com\r\nBcc: b@other.example",
        "a@example.com <b@other.example>",
        "b@other.example <a@example.com>",
        "Team: b@other.example, a@example.com;",
        "b%other.example@example.com",
        "other.example!b@example.com",
        '"b@other.example"@example.com',
        "<@other.example:a@example.com>",
        "b@other.example(a@example.com)",
        "A\nB <a@example.com>",
        "",
    ]:
        assert (await refusal(send(to=address))).code == "invalid_params", address
    assert (await refusal(send(subject="Hi\r\nBcc: b@other.example"))).code == "invalid_params"
    assert not box.sessions


@pytest.mark.parametrize("words", ["=?utf-8?q?x=0D=0ABcc:_b?=", "Team: a, b;", "长" * 300, "x" * 300])
async def test_subject_name_and_body_arrive_as_the_text_that_was_given(send, box, words):
    body = f"{words}\r\n.\r\nRCPT TO:<b@other.example>\n{'y' * 2000}"
    await send(to=f"{words[:30]} <a@example.com>", subject=words, text=body)
    [message] = box.messages
    assert (message["Subject"], message["Bcc"], box.envelopes[0].rcpt_tos) == (words, None, ["a@example.com"])
    assert [(each.display_name, each.addr_spec) for each in message["To"].addresses] == [(words[:30], "a@example.com")]
    assert message.get_content().splitlines() == body.splitlines()


async def test_refused_recipients_are_named(send, box):
    box.refusals = {"gone@example.com": "550 no such user"}
    result = await send(cc="gone@example.com")
    assert result["accepted"] == ["sales@example.com"]
    assert result["refused"] == [{"address": "gone@example.com", "reason": "550 no such user", "temporary": False}]
    error = await refusal(send(to="gone@example.com"))
    assert (error.code, error.retryable, len(box.envelopes)) == ("upstream_rejected", False, 1)


@pytest.mark.parametrize(("reply", "retryable"), [("554 spam", False), ("451 later", True)])
async def test_a_refused_message_is_a_known_failure(send, box, reply, retryable):
    box.data_reply = reply
    error = await refusal(send())
    assert (error.code, error.retryable, reply in error.message) == ("upstream_rejected", retryable, True)


@pytest.mark.parametrize(("step", "code"), [("RCPT", "deadline_exceeded"), ("DATA", "outcome_unknown")])
async def test_a_stall_is_unknown_only_once_the_message_has_left(send, box, step, code):
    box.stall_at = step
    assert (await refusal(send(deadline_ms=700))).code == code
    await until(lambda: not box.connections)


@pytest.mark.parametrize("security", ["starttls", "tls"])
async def test_mail_needs_a_trusted_server_and_the_right_password(connect, tmp_path, security):
    async with mailbox(security=security, folder=tmp_path) as box:
        wrong = {"identities": {"sender": {"basic": {"username": USER, "password": "wrong-password"}}}}
        for change in (wrong, {"ca_file": None}):
            error = await refusal((await connect("mail", box.config | change)).invoke("mail.send", LETTER))
            assert (error.code, error.retryable) == ("upstream_failed", False), error
        await (await connect("mail", box.config)).invoke("mail.send", LETTER)
        assert len(box.messages) == 1


async def test_starttls_is_never_skipped(connect, box):
    reach = await connect("mail", box.config | {"security": "starttls"})
    error = await refusal(reach.invoke("mail.send", LETTER))
    assert (error.code, "STARTTLS" in error.message, box.messages) == ("upstream_failed", True, [])


async def test_the_probe_sends_nothing_and_notices_a_server_that_is_down(probe, box):
    await probe(box.config)
    assert (len(box.sessions), box.messages) == (1, [])
    assert (await refusal(probe(box.config | {"port": free_port()}))).retryable


async def test_the_allowed_domains_must_be_listed(probe, box):
    with pytest.raises(ConfigError, match="allowed_domains"):
        await probe(box.config | {"allowed_domains": []})
