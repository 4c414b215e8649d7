"""The stored ids that an answer gives its client, and the sealed items that a later request may name by their ids."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.core.store import StoreError
from seamreach.governance.access.callers import Caller
from seamreach.llm.chunks import Failure, Finish, ModelError
from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest, Original, json_tokens
from seamreach.llm.wire.answering import Incoming
from seamreach.runtime.gateway import Gateway
from seamreach.runtime.metering.chat import ChatCall
from seamreach.runtime.metering.fields import MAX_IDS, item_references
from seamreach.runtime.metering.stored import NO_STORE, id_in, made_by_tools, note_or_log, objects_in
from seamreach.runtime.reasoning import ReplayStore
from seamreach.runtime.stored import OwnedIds, Stored, digest_of
from seamreach.server.capacity import MemoryReservation, NoRoomError
from seamreach.server.models.admission import MAX_BYTES, RequestRefused, record_refusal
from seamreach.server.models.protocols import CHAT, MESSAGES, RESPONSES
from seamreach.server.models.replay import TokenCipher

Json = dict[str, Any]

# An event is parsed only if it matches. A quote inside a JSON string is escaped, so no text of a model's does.
_TOOL_IDS = rb'"(?:file_id"|container_id"|container":\s*\{)'
_HAS_TOOL_IDS = re.compile(_TOOL_IDS).search
_HAS_ITEMS = re.compile(rb'"(?:response|item|output)":|' + _TOOL_IDS).search
_HAS_MESSAGE = re.compile(rb'"role":|' + _TOOL_IDS).search
_HAS_AUDIO = re.compile(rb'"audio":\s*\{').search
_WRITTEN = ("response", "item", "thread")


class IssuedIds:
    """Notes the ids in one answer as its caller's. It reads the very bytes that the client is about to be sent."""

    __slots__ = ("_call", "_holder", "_keeps_items", "_keys", "_noted", "_original", "_parent", "_sealed", "may_hold")

    def __init__(self, call: ChatCall, original: Original, keys: ReplayStore) -> None:
        self._call, self._original, self._keys = call, original, keys
        self._noted: dict[tuple[str, str], Stored] = {}
        self._sealed: set[str] = set()
        self._parent: str | None = None
        """The digest of the response's id."""
        self._holder: str | None = None
        """The deployment, if it is certain to store the response's items."""
        fields = original.fields
        self._keeps_items = original.protocol == RESPONSES.name and bytes(fields.get("store", b"")) != b"false"
        self.may_hold = _HAS_ITEMS if self._keeps_items else _HAS_TOOL_IDS
        """Whether these bytes of the answer are worth giving to `note`."""
        if original.protocol == CHAT.name:
            self.may_hold = _HAS_AUDIO
        elif original.protocol == MESSAGES.name and ("thread" in fields or "diagnostics" in fields):
            self.may_hold = _HAS_MESSAGE

    @classmethod
    def of(cls, call: ChatCall, keys: ReplayStore) -> "IssuedIds | None":
        """None for a call whose answer can hold no stored id."""
        if (original := call.request.original) is None:
            return None
        is_concerned = original.protocol in (RESPONSES.name, MESSAGES.name) or "audio" in original.fields
        return cls(call, original, keys) if is_concerned else None

    async def note(self, data: bytes, finish: Finish | None) -> None:
        """Takes whole events, or a whole answer. With the `finish`, it also notes the stored history's length."""
        call, rows = self._call, list[Stored]()
        if (owned := call.owned) is None or (deployment := call.progress.model) is None:
            return
        if self._original.answer.handover:  # The provider's copy still has what an interceptor changed or cut.
            self._holder = None
            rows += [
                self._noted.pop(key)
                for key, row in list(self._noted.items())
                if row.kind in _WRITTEN and row.deployment
            ]
            rows = [msgspec.structs.replace(row, deployment=None) for row in rows]
        for document in self._documents(data):
            rows += self._made_by_tools(document, owned, deployment)
            if self._original.protocol == MESSAGES.name:
                rows += self._of_message(document.get("message") or document, owned, deployment)
            elif self._original.protocol == CHAT.name:
                rows += _audio_in(document, owned, deployment)
            elif self._keeps_items:
                rows += await self._of_response(document, owned, deployment)
        rows = [row for row in rows if row.content or (row.kind, row.digest) not in self._noted]
        self._noted |= {(row.kind, row.digest): msgspec.structs.replace(row, content=None) for row in rows}
        if finish:
            histories = [row for row in self._noted.values() if row.kind in ("response", "thread")]
            named = [each.identifier for each in call.references if each.kind == "conversation" and call.request.pin]
            histories += [owned.row("conversation", identifier, deployment) for identifier in named]
            rows += [msgspec.structs.replace(row, tokens=call.history_tokens()) for row in histories]
        await note_or_log(owned, rows)

    def _documents(self, data: bytes) -> Iterator[Json]:
        lines = [line[6:] for line in data.split(b"\n") if line[:6] == b"data: "] if self._original.stream else [data]
        for line in filter(self.may_hold, lines):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # Its ids stay unknown, and so unusable.
                yield _object(exact_json.decode(line))

    def _made_by_tools(self, document: Json, owned: OwnedIds, deployment: str) -> Iterator[Stored]:
        whole = _object(document.get("message") or document.get("response") or document)
        blocks = [document.get(name) for name in ("content_block", "item", "annotation")]
        parts = _object(document.get("part")).get("annotations")
        for listed in (blocks, parts, whole.get("content"), whole.get("output")):
            for block in objects_in(listed):
                yield from made_by_tools(block, owned, deployment)
        if container := id_in(_object(document.get("delta") or whole).get("container")):
            yield owned.row("container", container, deployment)

    def _of_message(self, message: object, owned: OwnedIds, deployment: str) -> Iterator[Stored]:
        if not (identifier := id_in(message)):
            return
        if "diagnostics" in self._original.fields:
            yield owned.row("message", identifier, deployment)
        # A compatible server ignores `thread`, and would answer the next turn without its history.
        if bytes(self._original.fields.get("thread", b""))[:1] == b"{" and self._provider_stores():
            yield owned.row("thread", identifier, deployment, tokens=self._call.history_tokens())

    async def _of_response(self, document: Json, owned: OwnedIds, deployment: str) -> list[Stored]:
        response, rows = _object(document.get("response") if self._original.stream else document), list[Stored]()
        if not self._parent and (identifier := id_in(response)):
            stores = self._provider_stores()
            if stores is not False and "store" in response:
                stores = response["store"] is not False
            self._parent, self._holder = digest_of(identifier), deployment if stores else None
            if stores is not False:
                rows.append(owned.row("response", identifier, deployment, tokens=self._call.history_tokens()))
        parent, holder = self._parent, self._holder
        is_whole = document.get("type") not in ("response.output_item.added", "response.output_item.updated")
        for item in objects_in([document["item"]] if "item" in document else response.get("output")):
            if not (identifier := id_in(item)) or identifier in self._sealed:
                continue
            if is_whole and (content := await self._seal(identifier, item, owned)):
                rows.append(
                    owned.row("item", identifier, holder, parent=parent, tokens=json_tokens(item), content=content)
                )
            elif holder:
                rows.append(owned.row("item", identifier, holder, parent=parent))
        return rows

    async def _seal(self, identifier: str, item: Json, owned: OwnedIds) -> str | None:
        try:
            cipher = await _cipher(self._keys, owned, identifier)
        except StoreError:
            return None
        self._sealed.add(identifier)
        return cipher.seal(exact_json.encode(item))

    def _provider_stores(self) -> bool | None:
        """None if that is not known. A request that was translated asks the provider to store nothing."""
        answer, model = self._original.answer, self._call.progress.model
        if answer.relay is None or answer.handover or model is None:
            return False
        return self._call.models.router.names.providers[model.partition("/")[0]].stores


def _audio_in(completion: Json, owned: OwnedIds, deployment: str) -> Iterator[Stored]:
    for choice in objects_in(completion.get("choices")):
        if identifier := id_in(_object(choice.get("message") or choice.get("delta")).get("audio")):
            yield owned.row("audio", identifier, deployment)


def _object(node: object) -> Json:
    return node if isinstance(node, dict) else {}


async def _cipher(keys: ReplayStore, owned: OwnedIds, identifier: str) -> TokenCipher:
    """An item's id is never stored, so its row can be read only by someone who has the id."""
    return TokenCipher(await keys.secret(), f"item {digest_of(owned.owner)} {identifier}".encode(errors="replace"))


async def _unsealed_items(
    items: bytes, owned: OwnedIds, keys: ReplayStore, memory: MemoryReservation, size: int
) -> dict[int, tuple[Stored, bytes]]:
    """The row and the item of each reference in a list of items, by its position. `size` is that of the whole request.

    A reference that the caller cannot use is left for `pin_for` to refuse. Raises `RequestRefused` or `StoreError`.
    """
    if not 0 < len(references := item_references(items)) <= MAX_IDS:
        return {}
    known, found = await owned.look_up(set(references.values())), dict[int, tuple[Stored, bytes]]()
    for at, name in references.items():
        row = owned.own(known.get(name), "item")
        if row and row.content and (item := (await _cipher(keys, owned, name)).unseal(row.content)):
            found[at], size = (row, item), size + len(item)
        if size > MAX_BYTES:
            problem = f"with the items that it names, the request is over {MAX_BYTES >> 20} MiB. Name fewer."
            raise RequestRefused(Failure("invalid_request", problem), too_large=True)
    try:
        memory.take(size if found else 0)
    except NoRoomError as error:
        raise RequestRefused.of(error) from None
    return found


async def recorded_refusal(
    gateway: Gateway,
    caller: Caller,
    error: StoreError | RequestRefused,
    via: str,
    request_id: str,
    trace_id: str | None,
) -> RequestRefused:
    """Records that what a request names could not be put in its place, and returns the error for its client."""
    refusal = error if isinstance(error, RequestRefused) else RequestRefused(NO_STORE)
    await record_refusal(gateway, caller, refusal.failure.kind, refusal.failure.message, via, request_id, trace_id)
    return refusal


def may_name_items(request: ChatRequest) -> bool:
    """An item reference is among what a Responses request cannot have translated."""
    rest = request.untranslated
    return bool(rest and rest.refused and request.original and request.original.protocol == RESPONSES.name)


async def with_items(incoming: Incoming, owned: OwnedIds, keys: ReplayStore, memory: MemoryReservation) -> Incoming:
    """The request as if its client had sent each sealed item itself, so that any model and interceptor can read it.

    Raises `RequestRefused` or `StoreError`.
    """
    request, original = incoming.request, incoming.request.original
    assert original is not None
    given = bytes(original.fields.get("input", b""))
    if not (found := await _unsealed_items(given, owned, keys, memory, len(original.body))):
        return incoming
    items = msgspec.json.decode(given, type=list[msgspec.Raw])
    for at, (_, item) in found.items():
        items[at] = msgspec.Raw(item)
    fields = original.fields | {"input": msgspec.Raw(msgspec.json.encode(items))}
    try:
        whole = RESPONSES.read(body := msgspec.json.encode(fields))
    except SeamreachError as error:
        raise RequestRefused(Failure("invalid_request", str(error))) from None
    whole.request.task, whole.request.session = request.task, request.session
    whole.request.original = replace(original, body=body, fields=fields, request=whole.request.replace())
    return whole


async def conversation_items(
    items: list[Json],
    targets: list[Target],
    owned: OwnedIds,
    keys: ReplayStore,
    memory: MemoryReservation,
    notices: list[str],
) -> list[Json]:
    """The items for a conversation at one of `targets`, with a sealed item for each reference that it cannot look up.

    Adds to `notices` what was left out. Raises `ModelError` or `StoreError`.
    """
    given = exact_json.encode(items)
    try:
        found = await _unsealed_items(given, owned, keys, memory, len(given))
    except RequestRefused as refusal:
        raise ModelError(refusal.failure) from None
    holders = {row.provider for row, _ in found.values()}
    home = next((target.provider.name for target in targets if target.provider.name in holders), None)
    whole = {at: _object(exact_json.decode(item)) for at, (row, item) in found.items() if row.provider != home}
    for item in whole.values():
        del item["id"]  # The provider gives it an id of its own.
    if reasoning := {at for at, item in whole.items() if item.get("type") == "reasoning"}:
        notices.append("reasoning that this provider does not store was dropped")
    return [whole.get(at, item) for at, item in enumerate(items) if at not in reasoning]
