"""What would be sent, and where, with nothing sent."""

from pathlib import Path

from seamreach import ChatRequest, Message
from seamreach.core.config import parse
from seamreach.core.secrets import Secrets
from seamreach.llm.names import Names
from seamreach.llm.outbound import prepare, scoped
from seamreach.llm.settings import SeamSettings


def prepared(model, providers=None, messages=None, **fields):
    """The draft, and its target."""
    names = Names(parse({"providers": providers}, SeamSettings), {}, secrets=Secrets(Path()), folder=Path())
    target = names.resolve(model).answerer
    request = ChatRequest(messages or [Message.user("Hello.")], model, **fields)
    extra = request.extra and scoped(request.extra, target, names.providers)
    return prepare(request.replace(extra=extra), target), target
