import json
import logging
from base64 import b64encode
from urllib.parse import quote

import pytest

from seamreach.secrets import REDACTED, Redactor
from seamreach.secrets.logs import scrubbing_logs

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
