import json

import pytest

from seamreach.core.errors import SeamreachError
from seamreach.llm.wire.openai_chat.incoming import read_request

MESSAGES = [{"role": "user", "content": "hi"}]


def extra_of(fields):
    return read_request(json.dumps({"messages": MESSAGES} | fields).encode()).request.extra


def test_unknown_fields_are_kept_exactly_whatever_earlier_requests_sent():
    sent = [{"min_p": 1, "top_a": 0}, {"min_p": {"a": [1]}}, {'odd "name"': 0, "other_0": False}, {"top_a": ""}]
    sent += [{f"field_{number}": number, "min_p": 2} for number in range(80)]
    for fields in sent * 2:
        assert extra_of(fields) == {"openai-chat": fields}
        assert extra_of({}) is None


def test_a_wrong_field_is_named_even_after_an_unknown_one():
    with pytest.raises(SeamreachError, match=r"^temperature: Expected"):
        extra_of({"never_seen_before": 1, "temperature": "hot"})
