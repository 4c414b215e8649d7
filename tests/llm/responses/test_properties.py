import copy
import random
from itertools import pairwise

import pytest
from botocore.eventstream import EventStreamBuffer

from seamreach.core.net.sse import SseFramer
from seamreach.llm.wire.bedrock.frames import EventFramer
from tests.llm.responses.bodies import CITED, PROTOCOLS, dumps, encode, ending, rich
from tests.llm.responses.decoding import decode

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)
ODD_VALUES = [None, True, 0, 1, -1, 2.5, 10**30, "", "x", "{", [], [None], ["x"], [{}], {}, {"type": []}, {"text": 1}]
NOISE = [
    b": beat", b"id: 1", b"retry: 5", b"event: x", b"data:  ", b"event: ping\ndata: ping", b"data: : beat",
    b'data: {"x":1}',
]  # fmt: skip
ODD_BYTES = [b"\n", b"\r", b"\n\n", b"data:", b"\xff", b"\\ud83d", b"\\ude42", b'"', b"[" * 2000, b"\0", b""]


def split(body, rng):
    cuts = sorted(rng.sample(range(len(body)), min(len(body), rng.choice([1, 5, 60]))))
    return [body[start:end] for start, end in pairwise([0, *cuts, len(body)])]


def test_chunks_do_not_depend_on_reads_or_line_endings(protocol):
    body, rng = encode(protocol, *rich(protocol), *ending(protocol)), random.Random(1)
    expected = decode(protocol, body)
    assert expected[-1].reason == "tool_calls"
    forms = [body]
    if protocol != "bedrock":
        forms += [body.replace(b"\n", b"\r\n"), body.replace(b"\n", b"\r"), b"\xef\xbb\xbf" + body, body.rstrip()]
        forms += [body.replace(b"data: ", b"data:"), body.replace(b"data: {", b"data: {\n: note\ndata: ")]
        for noise in NOISE:
            forms.append(body.replace(b"\n\n", b"\n\n%s\n\n" % noise))
    for form in forms:
        assert decode(protocol, *(form[i : i + 1] for i in range(len(form)))) == expected
        for _ in range(10):
            assert decode(protocol, *split(form, rng)) == expected


def test_a_body_cut_before_its_finish_signal_is_a_network_failure(protocol):
    body = encode(protocol, *rich(protocol), ending(protocol)[0])
    body = body if protocol == "bedrock" else body.rstrip()
    for offset in range(len(body)):
        assert decode(protocol, body[:offset])[-1].failure.kind == "network", offset
    assert decode(protocol, body)[-1].reason == "tool_calls"


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("rounds", [250, pytest.param(20_000, marks=pytest.mark.drill)])
def test_damage_raises_nothing_and_breaks_no_rule(protocol, rounds):
    rng, sound = random.Random(2), [*rich(protocol), *CITED[protocol], *ending(protocol)]
    for _ in range(rounds):
        events = copy.deepcopy(sound)
        for _ in range(rng.randint(0, 3)):
            node, key = rng.choice([place for event in events for place in places(event)])
            node[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(events))
            events[at : at + rng.randint(0, 1)] = rng.sample(events, rng.randint(0, 1))
        body = encode(protocol, *events)
        at = rng.randrange(len(body))
        damaged = body[:at] + rng.choice([*ODD_BYTES, rng.randbytes(3)]) + body[at + rng.randint(0, 9) :]
        unframed = dumps(rng.choice([event for event in events if isinstance(event, dict)]))
        for form in (body, damaged, unframed, rng.randbytes(rng.randint(1, 40))):
            assert decode(protocol, *split(form, rng)) == decode(protocol, form)


def test_framers_agree_with_an_outside_reading(protocol):
    body = encode(protocol, *rich(protocol))
    if protocol == "bedrock":
        (buffer := EventStreamBuffer()).add_data(body)
        theirs = [b'{"%s":%s}' % (event.headers[":event-type"].encode(), event.payload) for event in buffer]
        assert EventFramer().feed(body) == theirs
    else:
        assert SseFramer().feed(body) == [dumps(event) for event in rich(protocol)]
