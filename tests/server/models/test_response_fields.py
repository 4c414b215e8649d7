"""Walks the installed SDKs' response types. In translation, each field is carried, refused or noticed."""

import json
import re
from functools import partial
from typing import Literal, get_origin

import pytest
from anthropic.types import Message
from anthropic.types.beta import BetaMessage
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from pydantic import BaseModel

from seamreach import ChatRequest
from seamreach.llm.dialect import Dialect
from seamreach.llm.failures import classify
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import Original
from seamreach.llm.wire import find_protocol
from seamreach.testing.protocols import PROTOCOLS
from tests.server.models.test_request_fields import alternatives, member_of, samples

CLIENTS = ("openai-chat", "openai-responses", "anthropic", "gemini")
SAID = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hello"}]}
# By protocol: a finished answer. The walk changes the first member of each list, and adds blocks before it.
ANSWERS = {
    "openai-chat": {
        "choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9000, "completion_tokens": 9000},
    },
    "openai-responses": {
        "status": "completed",
        "output": [SAID],
        "usage": {"input_tokens": 9000, "output_tokens": 9000},
    },
    "anthropic": {
        "content": [{"type": "text", "text": "Hello"}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 9000, "output_tokens": 9000},
    },
    "gemini": {
        "candidates": [{"content": {"parts": [{"text": "Hello"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9000, "candidatesTokenCount": 9000},
    },
}
# The fields that are right to have no effect, as patterns of their paths.
WITHOUT_EFFECT = (
    # The gateway gives an answer its own identity.
    r"^\.(id|responseId|model|modelVersion|modelStatus|created|created_at|completed_at|createTime|system_fingerprint)\b",
    # These repeat the request.
    r"^\.(instructions|tools|tool_choice|text|prompt|reasoning|image|conversation|access_programs|metadata|user)\b",
    r"^\.(background|max_output_tokens|max_tool_calls|parallel_tool_calls|previous_response_id|safety_identifier)$",
    r"^\.(prompt_cache_\w+|temperature|top_logprobs|top_p|truncation)\b",
    # These answer a request field that translation refuses, or drops with a notice.
    r"^\.(moderation|container|context_management|diagnostics)\b|logprobs|Logprobs|\.(caller|toolset_name|async)\b",
    r"<function_call>\.namespace$",
    # Replay state holds these, and gives them back to the provider.
    r"<(reasoning|function_call|message)>\.(id|status|phase|encrypted_content)$|signature$|Signature$",
    r"<redacted_thinking>",
    # These are finer than any client's totals. Those that cost money are in the call's price.
    r"^\.tool_usage|^\.usage\.(\w+_details\.(\w+_details|(audio|image|text|\w+_prediction)_tokens)|total_tokens)",
    r"^\.usage\.(cache_creation\b|iterations|server_tool_use|fallback_credit|inference_geo|speed)",
    r"^\.usageMetadata\.(\w+Details|totalTokenCount|trafficType)|\.tokenCount$",
    # These are diagnostics, and hints for another request in the provider's own protocol.
    r"^\.(input_transformations|stop_details|promptFeedback)|\.(safetyRatings|urlContextMetadata|continuationToken)",
    # These matter only beside another field, so tests/server/models/test_answers.py and test_citations.py cover them.
    r"^\.stop_sequence$|\.(finishMessage|groundingMetadata|citationMetadata)|\.parts\.thought$",
    # A citation keeps its page and words. Where it stands has a different form in each protocol.
    r"(citations<\w+>|annotations<url_citation>(\.url_citation)?)\.\w+_index$",
    # Google's SDK adds these itself.
    r"^\.(sdkHttpResponse|automaticFunctionCallingHistory|parsed)",
)


def is_model(kind):
    return isinstance(kind, type) and get_origin(kind) is None and issubclass(kind, BaseModel)


def fields_of(kind):
    kind.model_rebuild()
    return {field.alias or name: field for name, field in kind.model_fields.items()}


def values(kind):
    """Values of one type. An object has only its required fields or, if there are none, its plain ones."""
    if is_model(kind):
        fields = {name: (field, alternatives(field.annotation)) for name, field in fields_of(kind).items()}
        wanted = [name for name, (field, _) in fields.items() if field.is_required()]
        wanted = wanted or [name for name, (_, kinds) in fields.items() if kinds[0] in (str, bytes)]
        plain = {name: values(fields[name][1][0])[0] for name in wanted}
        if isinstance(plain.get("arguments"), str):  # A Gemini client never gets a call whose arguments are no JSON.
            plain["arguments"] = '{"a": 1}'
        return [plain]
    if member := member_of(kind):
        return [[value] for each in alternatives(member) for value in values(each)]
    if isinstance(kind, type) and hasattr(kind, "__members__"):
        return [member.value for member in kind]
    return samples(str if kind is bytes else kind)


class Walk:
    """Sets one field at a time, and finds those that change neither the client's answer nor its notices."""

    def __init__(self, provider, client):
        self.provider, self.client = provider, client
        self.silent, self.count = set(), 0

    def outcome(self, document):
        request = ChatRequest([], stop=["QUJD"])
        request.original = Original(self.client, b"{}", {}, request)
        prepared = ProviderRequest(request, "m", Dialect(), "issuer")
        judge = partial(classify, status=200, headers={}, vendor=None)
        decoder = find_protocol(self.provider).decoder(prepared, judge, max_event_bytes=10**6, max_response_bytes=10**6)
        chunks = decoder.feed(json.dumps(document).encode()) + decoder.end()
        answer = PROTOCOLS[self.client].encoder(model="m").whole(chunks)
        return answer.status, re.sub(rb"[0-9a-f]{24}|\d{10}", b"", answer.body), prepared.notices

    def object(self, kind, plain, place, path):
        """`place` makes a whole answer around a value of this kind."""
        before = self.outcome(place(plain))
        for name, field in fields_of(kind).items():
            kinds = alternatives(field.annotation)
            if name == "role" or (name in ("type", "object") and len(kinds) == 1 and get_origin(kinds[0]) is Literal):
                continue  # it only says which kind of object this is
            self.count += 1
            put = partial(lambda name, value: place(plain | {name: value}), name)
            if re.search("|".join(WITHOUT_EFFECT), f"{path}.{name}"):
                continue
            inner = [each for kind in kinds for each in alternatives(member_of(kind) or kind) if is_model(each)]
            for each in inner:
                self.descend(each, plain.get(name), any(map(member_of, kinds)), put, before, f"{path}.{name}")
            if not inner and all(self.outcome(put(value)) == before for kind in kinds for value in values(kind)):
                self.silent.add(f"{path}.{name}")

    def descend(self, kind, given, is_list, put, before, path):
        """Walks an object's fields, unless the whole of it is refused or noticed."""
        [plain] = values(kind)
        if path in (".choices", ".candidates"):
            self.object(kind, given[0], lambda value: put([value]), path)
            return
        if path.endswith("parts"):  # A part has one kind of content, so each field is tried alone.
            plain = {}
        place = (lambda value: put([value, *(given if isinstance(given, list) else ())])) if is_list else put
        plain = given if isinstance(given, dict) and not is_list else plain
        status, _, notices = self.outcome(place(plain))
        if status == 200 and notices == before[2]:
            tag = f"<{plain['type']}>" if "type" in plain else ""
            self.object(kind, plain, place, path + tag)


@pytest.mark.parametrize(
    ("provider", "kind", "client"),
    [
        pytest.param(provider, kind, client, id=f"{kind.__name__} to {client}")
        for provider, kind in (
            ("openai-chat", ChatCompletion),
            ("openai-responses", Response),
            ("anthropic", Message),
            ("anthropic", BetaMessage),
            ("gemini", GenerateContentResponse),
        )
        for client in CLIENTS
        if client != provider
    ],
)
def test_every_field_is_carried_refused_or_noticed(provider, kind, client):
    walk = Walk(provider, client)
    walk.object(kind, ANSWERS[provider], lambda document: document, "")
    # Gemini counts the tokens that were written to a cache only as part of the prompt.
    assert sorted(path for path in walk.silent if not (client == "gemini" and "cache_write" in path)) == []
    assert walk.count > 25
