"""Stored ids in a model call: those that its request names, and those that a provider's tool makes in its answer."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple

from seamreach.core.store import StoreError
from seamreach.llm.chunks import BlockEnd, Failure, ModelError
from seamreach.llm.messages import Opaque
from seamreach.llm.pin import LOST_THREAD, Pin
from seamreach.llm.progress import Progress
from seamreach.llm.providers import Target
from seamreach.llm.stream import Batches
from seamreach.llm.wire.answering import dump
from seamreach.runtime.stored import Kind, OwnedIds, Stored

ANTHROPIC_FILES, OPENAI_FILES = "anthropic files", "openai files"
"""The two listings of files."""
NO_STORE = Failure("overloaded", "the gateway cannot read its store, so it sent nothing. Try again shortly.")

# The error fields on which each vendor's clients send their whole history again.
_ERROR_FIELDS: dict[Kind, dict[str, Any]] = {
    "thread": LOST_THREAD,
    "response": {"code": "previous_response_not_found", "param": "previous_response_id"},
}
_logger = logging.getLogger("seamreach.server")


class Reference(NamedTuple):
    """A request's use of a stored thing's id."""

    kind: Kind
    identifier: str
    field: str
    is_needed: bool = True
    """False where the request may make sense without the thing. The id may be unknown, but not another caller's."""


class UnusableId(ModelError):
    """A request names an id that its caller cannot use."""

    def __init__(self, reference: Reference, problem: str, *, is_missing: bool = True) -> None:
        kind = reference.kind
        message = f"{reference.field[:200]}: {problem}"
        super().__init__(Failure("not_found" if is_missing or kind == "thread" else "invalid_request", message))
        self.fields = _ERROR_FIELDS.get(kind, {"code": f"{kind}_not_found"} if is_missing else None)
        """The fields by which the vendor's SDK knows this error."""


def not_found(kind: Kind, identifier: str) -> str:
    """The same words for another caller's id as for an unknown one."""
    shown = identifier[:100].encode(errors="replace").decode()
    return f'this agent has no stored {kind} "{shown}". It may have expired or been deleted, or was never stored.'


async def pin_for(references: Sequence[Reference], owned: OwnedIds, targets: Sequence[Target]) -> Pin | None:
    """The one of `targets` that holds all that a request names. Raises `ModelError` if the request cannot be sent."""
    try:
        known = await owned.look_up({reference.identifier for reference in references})
    except StoreError:
        raise ModelError(NO_STORE) from None
    rows: dict[Stored, Reference] = {}
    optional: list[Stored] = []
    for reference in references:
        kind, found = reference.kind, known.get(reference.identifier, [])
        row = owned.own(found, kind)
        if not reference.is_needed and (not found or any(each.owner == owned.owner for each in found)):
            optional += [row] if row and kind in ("item", "audio") else []
            continue
        if row is not None and row.deployment is not None:
            rows[row] = reference
        elif kind in ("response", "conversation") and not any(map(may_store_responses, targets)):
            problem = "this model's provider stores nothing. Send the whole conversation in `input`."
            raise UnusableId(reference, problem, is_missing=False)
        else:
            raise UnusableId(reference, f"{not_found(kind, reference.identifier)} Send the content itself.")
    for row, reference in rows.items():
        if not (targets := [target for target in targets if target.provider.name == row.provider]):
            problem = (
                f'this {row.kind} is stored at the provider "{row.provider}", but the model, or another id in the '
                "request, belongs to a different one. Ask a model of that provider, or send the content itself."
            )
            raise UnusableId(reference, problem, is_missing=False)
    return _pin_among(targets, list(rows), optional)


def _pin_among(targets: Sequence[Target], needed: list[Stored], optional: list[Stored]) -> Pin | None:
    """`targets` hold all that is `needed`. Of the `optional` things, the latest that one of them holds decides."""
    is_binding = bool(needed)
    for row in reversed(optional):  # No other provider can read an audio answer, whereas reasoning can be dropped.
        if row.kind == "audio" and (holders := [target for target in targets if target.provider.name == row.provider]):
            targets, is_binding = holders, True
    by_name = {target.name: target for target in targets}
    makers = [row.deployment for row in (*needed, *reversed(optional)) if row.kind not in ("file", "conversation")]
    tokens = sum(row.tokens for row in needed)
    if maker := next((by_name[name] for name in makers if name in by_name), None):
        return Pin(maker.provider.name, maker.name, tokens, is_binding)
    return Pin(targets[0].provider.name, None, tokens) if is_binding else None


def may_store_responses(target: Target) -> bool:
    provider = target.provider
    speaks = provider.following(target, "openai-responses").protocol.name
    return speaks == "openai-responses" and provider.stores is not False


def made_by_tools(block: Mapping[str, Any], owned: OwnedIds, deployment: str) -> Iterator[Stored]:
    """The containers and files in one block, item or annotation of an answer.

    It reads only the fields that a provider fills in itself. A model can be told to put anyone's id in a call.
    """
    kind = str(block.get("type"))
    if kind.endswith("code_execution_tool_result") and isinstance(result := block.get("content"), dict):
        for output in objects_in(result.get("content")):
            if file := id_in(output, "file_id"):
                description = dump({"id": file}).decode()
                yield owned.row("file", file, deployment, parent=ANTHROPIC_FILES, content=description)
    elif kind in ("code_interpreter_call", "container_file_citation", "shell_call"):
        if container := id_in(block.get("environment") or block, "container_id"):
            yield owned.row("container", container, deployment)
        if file := id_in(block, "file_id"):
            yield owned.row("file", file, deployment)
    elif kind == "message":
        for part in objects_in(block.get("content")):
            for annotation in objects_in(part.get("annotations")):
                yield from made_by_tools(annotation, owned, deployment)


async def noting_tools(batches: Batches, owned: OwnedIds, progress: Progress) -> Batches:
    """Notes what a provider's tools have made, for a caller that gets the chunks themselves."""
    async with aclosing(batches):
        async for batch in batches:
            for chunk in batch:
                if type(chunk) is BlockEnd and type(chunk.block) is Opaque and (model := progress.model):
                    await note_or_log(owned, list(made_by_tools(chunk.block.data, owned, model)))
            yield batch


async def note_or_log(owned: OwnedIds, rows: Sequence[Stored]) -> None:
    """The answer has been paid for, so its caller still gets it. Nobody can use an id that was not noted."""
    try:
        await owned.note(rows)
    except StoreError as error:
        _logger.error("the ids in an answer could not be noted, so a request that names one will get a 404: %s", error)


def id_in(node: object, name: str = "id") -> str | None:
    value = node.get(name) if isinstance(node, dict) else None
    return value if isinstance(value, str) and value else None


def objects_in(node: object) -> list[dict[str, Any]]:
    return [entry for entry in node if isinstance(entry, dict)] if isinstance(node, list) else []
