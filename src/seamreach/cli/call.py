"""`seamreach call`: calls one action, in this process or through a running gateway."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seamreach.cli.options import (
    AgentKeyOption,
    AgentOption,
    AgentUrlOption,
    ConfigOption,
    DataOption,
    JsonOption,
    local_agent,
)
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.runtime.reach import Reach


def call(
    action: Annotated[str, typer.Argument(metavar="ACTION", help="Such as crm.contact.read.")],
    params: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE... | JSON]", help="The parameters.")] = None,
    agent: AgentOption = None,
    url: AgentUrlOption = None,
    key: AgentKeyOption = None,
    request_id: Annotated[str | None, typer.Option(metavar="ID", help="By default, a new one.")] = None,
    trace_id: Annotated[str | None, typer.Option(metavar="ID", help="Groups this call with others.")] = None,
    deadline_ms: Annotated[int | None, typer.Option(min=1, metavar="N", help="Replaces the action's timeout.")] = None,
    wait: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Queue for a budget, a rate or an approval.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report each decision, and send nothing.")] = False,
    repeat: Annotated[bool, typer.Option("--repeat", help="Send a write although an identical one is held.")] = False,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Call one action as an agent, and print its result."""
    from seamreach.cli.terminal import note, print_json, run
    from seamreach.governance.audit import new_request_id
    from seamreach.reach.envelope import FailureAnswer
    from seamreach.reach.errors import ReachError
    from seamreach.runtime.reach import Reach

    request_id = request_id or new_request_id()
    local = local_agent(url=url, key=key, agent=agent, config=config)
    reach = Reach.local(local[0], agent=local[1], data=data) if local else Reach(url or "", key=key)

    async def invoke() -> Any:
        async with reach:
            values = await _read_params(params or [], reach, action)
            return await reach.invoke(
                action,
                values,
                request_id=request_id,
                trace_id=trace_id,
                deadline_ms=deadline_ms,
                wait=wait,
                dry_run=dry_run,
                repeat=repeat,
            )

    try:
        result = run(invoke())
    except ReachError as error:
        if json:
            print_json(FailureAnswer.of(error))
            raise typer.Exit(1) from None
        raise SeamreachError(f"{error} (request {error.request_id})" if error.request_id else str(error)) from None
    print_json({"request_id": request_id, "ok": True, "data": result} if json else result)
    if not json:
        note(f"request {request_id}")


async def _read_params(words: list[str], reach: "Reach", action: str) -> dict[str, Any]:
    import msgspec

    from seamreach.core import exact_json

    # `"$(cat params.json)"` brings along the file's byte-order mark.
    if len(words) == 1 and (text := words[0].removeprefix("\ufeff").lstrip()).startswith("{"):
        try:
            return exact_json.decoder(dict[str, Any])(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise SeamreachError(f"the parameters are not valid JSON: {error}. Or write them as key=value.") from None
    params: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not name or not equals or name in params:
            raise SeamreachError(f'cannot read "{word}". Give each parameter once as key=value, or one JSON object.')
        params[name] = text
    if params:
        schema = next((info.params for info in await reach.actions() if info.name == action), {})
        for name, text in params.items():
            if _takes_json(schema.get("properties", {}).get(name), text, schema.get("$defs", {})):
                with suppress(msgspec.DecodeError, UnicodeError):
                    params[name] = exact_json.decode(text)
    return params


def _takes_json(schema: object, text: str, definitions: dict[str, Any]) -> bool:
    """A value stays text where its schema allows only text, so that `id=007` and `zip=10001` mean what they say."""
    waiting, unread, kinds = [schema], dict(definitions), set[str | None]()
    while waiting:
        own = each if isinstance(each := waiting.pop(), dict) else {}
        if text in own.get("enum", ()):
            return False
        if kind := own.get("type"):
            kinds.update(kind if isinstance(kind, list) else [kind])
        elif (name := own.get("$ref", "").removeprefix("#/$defs/")) in definitions:
            waiting += [unread.pop(name)] if name in unread else []
        elif members := own.get("anyOf") or own.get("oneOf"):  # as generated schemas write an optional string
            waiting += members
        else:
            kinds.add(None)
    return kinds - {"null"} != {"string"}
