"""What the scripted provider knows of each protocol: its routes, and its vendor's words for a bad tool loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from seamreach.core.errors import SeamreachError
from seamreach.llm.wire.answering import Encoder, Incoming
from seamreach.llm.wire.anthropic import incoming as anthropic
from seamreach.llm.wire.anthropic.outgoing import MessagesEncoder
from seamreach.llm.wire.bedrock import incoming as bedrock
from seamreach.llm.wire.bedrock.outgoing import ConverseEncoder
from seamreach.llm.wire.gemini import incoming as gemini
from seamreach.llm.wire.gemini.outgoing import GeminiEncoder
from seamreach.llm.wire.openai_chat import incoming as openai_chat
from seamreach.llm.wire.openai_chat.outgoing import ChatEncoder
from seamreach.llm.wire.openai_responses import incoming as openai_responses
from seamreach.llm.wire.openai_responses.outgoing import ResponsesEncoder


@dataclass(frozen=True, kw_only=True)
class Served:
    """How the scripted provider serves one protocol, and that vendor's error messages for a bad tool loop."""

    base_path: str = ""
    """The part of the path that the vendor's SDK expects in its base URL."""
    routes: Mapping[str, bool]
    """Each with whether the route itself asks for a stream."""
    read: Callable[[bytes], Incoming]
    encoder: type[Encoder]
    signs_parts: bool = False
    """Gemini's way: calls are signed even without thinking, and signatures are bytes."""
    signs_text: bool = False
    takes_plain_thinking: bool = False
    """DeepSeek's way: the text of the thinking will do in place of its signature."""
    filter_is_a_finish: bool = False
    unsigned: str
    foreign: str
    unanswered: str
    unasked: str


def _read_stateless(body: bytes) -> Incoming:
    """Reads a Responses request, and refuses one that refers to a stored response."""
    incoming = openai_responses.read_request(body)
    for problem in incoming.request.untranslated.refused if incoming.request.untranslated else ():
        if problem.endswith(openai_responses.STATELESS):
            raise SeamreachError(problem)
    return incoming


_CLAUDE_UNSIGNED = "Expected `thinking` or `redacted_thinking`, but found `tool_use` {id}."
_CLAUDE_FOREIGN = "Invalid `signature` in `thinking` block"
_GEMINI_UNPAIRED = "Please ensure that the number of function response parts is equal to the number of function calls."

PROTOCOLS = {
    "openai-chat": Served(
        base_path="/v1",
        routes={"/chat/completions": False},
        read=openai_chat.read_request,
        encoder=ChatEncoder,
        takes_plain_thinking=True,
        unsigned="Missing `reasoning_content` field in the assistant message that calls {id}.",
        foreign="Invalid signature in `reasoning_details`.",
        unanswered="An assistant message with 'tool_calls' must be followed by tool messages responding to each "
        "'tool_call_id'. The following tool_call_ids did not have response messages: {id}",
        unasked="Messages with role 'tool' must be a response to a preceding message with 'tool_calls': {id}",
    ),
    "openai-responses": Served(
        base_path="/v1",
        routes={"/responses": False},
        read=_read_stateless,
        encoder=ResponsesEncoder,
        unsigned="Item '{id}' of type 'function_call' was provided without its required 'reasoning' item.",
        foreign="The encrypted content of a reasoning item could not be verified.",
        unanswered="No tool output found for function call {id}.",
        unasked="No tool call found for function call output with call_id {id}.",
    ),
    "anthropic": Served(
        routes={"/v1/messages": False},
        read=anthropic.read_request,
        encoder=MessagesEncoder,
        signs_text=True,
        unsigned=_CLAUDE_UNSIGNED,
        foreign=_CLAUDE_FOREIGN,
        unanswered="`tool_use` ids were found without `tool_result` blocks immediately after: {id}.",
        unasked="unexpected `tool_use_id` found in `tool_result` blocks: {id}.",
    ),
    "gemini": Served(
        routes={
            "/{version:v1|v1beta}/models/{model}:streamGenerateContent": True,
            "/{version:v1|v1beta}/models/{model}:generateContent": False,
        },
        read=gemini.read_request,
        encoder=GeminiEncoder,
        signs_parts=True,
        filter_is_a_finish=True,
        unsigned="Function call {id} is missing a thought_signature in functionCall parts.",
        foreign="Corrupted thought signature.",
        unanswered=_GEMINI_UNPAIRED,
        unasked=_GEMINI_UNPAIRED,
    ),
    "bedrock": Served(
        routes={"/model/{model}/converse-stream": True, "/model/{model}/converse": False},
        read=bedrock.read_request,
        encoder=ConverseEncoder,
        filter_is_a_finish=True,
        signs_text=True,
        unsigned=_CLAUDE_UNSIGNED,
        foreign=_CLAUDE_FOREIGN,
        unanswered="Expected toolResult blocks for the following Ids: {id}",
        unasked="The number of toolResult blocks exceeds the number of toolUse blocks of previous turn: {id}",
    ),
}
