"""What would be sent, and where, with nothing sent."""

from pathlib import Path

from seamreach import ChatRequest, Message
from seamreach.config import parse
from seamreach.llm.outbound import prepare
from seamreach.llm.router import Router
from seamreach.llm.settings import SeamSettings
from seamreach.secrets import Secrets


def prepared(model, providers=None, messages=None, **fields):
    """The draft, and its target. The router has no HTTP client."""
    settings = parse({"providers": providers}, SeamSettings)
    router = Router(settings, http=None, secrets=Secrets(Path()), folder=Path())
    request, targets = router.route(ChatRequest(messages or [Message.user("Hello.")], model, **fields))
    return prepare(request, targets[0]), targets[0]
