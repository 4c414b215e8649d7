import json
import logging
from base64 import b64encode
from urllib.parse import quote

import pytest

from seamreach.core.secrets import REDACTED, Redactor
from seamreach.core.secrets.logs import scrubbing_logs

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


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        (
            "hunter2",
            'bad login hunter2, {"a": "\\nhunter2"} hunter20 xhunter2',
            'bad login *, {"a": "\\n*"} hunter20 xhunter2',
        ),
        ("p@ss", "?pw=p%40ss&x=%20p%40ss", "?pw=*&x=%20*"),
        ("admin", "the admin sent Bearer admin to db://me:admin@host", "the admin sent Bearer * to db://me:*@host"),
        ("1234", 'order 1234, ?api_key=1234, password: "1234"', 'order 1234, ?api_key=*, password: "*"'),
        ("x", "x Bearer x", "x Bearer x"),
    ],
)
def test_a_short_secret_is_removed_where_it_cannot_be_ordinary_text(secret, text, shown):
    redactor = Redactor()
    redactor.add(secret)
    assert redactor.redact(text) == Redactor().redact(text, also=secret) == shown.replace("*", REDACTED)
