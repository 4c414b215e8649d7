"""What a request would send, to whom, and what would be changed on the way. Nothing is sent."""

from typing import Any

import msgspec

from seamreach.core.secrets import REDACTED, Redactor
from seamreach.llm.chunks import ModelError
from seamreach.llm.outbound import prepare
from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest


class Explanation(msgspec.Struct, kw_only=True):
    """One target of the route."""

    model: str
    protocol: str
    url: str
    credential: str | None
    """Where the key would come from."""
    headers: dict[str, str]
    """Those that hold a secret show only their name."""
    body: Any = None
    notices: list[str] = []
    refusal: str | None = None
    """Why this target would not be asked at all."""


def explain(request: ChatRequest, target: Target, redactor: Redactor) -> Explanation:
    provider = target.provider
    credential = "the request" if request.api_key else provider.credentials.source
    secret_headers = [*([target.key_header] if credential else []), *provider.headers]
    explanation = Explanation(
        model=target.name,
        protocol=target.protocol.name,
        # Some endpoints take their key in the query. Only what the protocol itself puts there is shown.
        url=str(target.url.with_query({k: v if k == "alt" else REDACTED for k, v in target.url.query.items()})),
        credential=credential,
        headers={**target.protocol.headers, **dict.fromkeys(secret_headers, REDACTED)},
    )
    try:
        draft = prepare(request, target)
    except ModelError as error:
        explanation.refusal = error.failure.message
    else:
        explanation.body = msgspec.json.decode(redactor.redact(draft.body.decode(), also=request.api_key))
        explanation.notices = draft.notices
    return explanation
