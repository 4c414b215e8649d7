"""Fits a request to one target, on a copy, afresh for every attempt.

What the target cannot take is dropped or rewritten with a notice, or refused where that would change the meaning.
"""

import math
from collections.abc import Mapping
from typing import Any, get_args

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError, suggest
from seamreach.llm.dialect import portable_name
from seamreach.llm.fitting.history import drop_stale_thinking, repair_history
from seamreach.llm.messages import Opaque, Thinking
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import TOOL_MODES, Effort, Tool


def fit(prepared: ProviderRequest) -> None:
    """Runs the steps below in order. Raises `ModelError` for what the target cannot be asked."""
    repair_history(prepared)
    fit_tools(prepared)
    fit_output(prepared)
    drop_stale_thinking(prepared)
    fit_max_tokens(prepared)
    fit_sampling(prepared, reasoning=fit_reasoning(prepared))
    fit_stop(prepared)


def fit_tools(prepared: ProviderRequest) -> None:
    request = prepared.request
    if not request.tools:
        if is_forced(request.tool_choice):
            raise prepared.refusal(f'tool_choice is "{request.tool_choice}", but the request has no tools.')
        request.tool_choice = None
        return
    if not prepared.dialect.tools:
        raise prepared.refusal("this model takes no tools. Choose another, or set `tools: true`.")
    if not all(isinstance(tool, Tool) for tool in request.tools):
        raise prepared.refusal("each of `tools` must be a Tool(name, description, parameters).")
    names = {tool.name for tool in request.tools}
    if len(names) < len(request.tools):
        raise prepared.refusal("two tools have the same name. Rename one.")
    choice = request.tool_choice
    if choice is not None and choice not in TOOL_MODES:
        if not isinstance(choice, str) or choice not in names:
            raise prepared.refusal(
                f"tool_choice {choice!r} names no tool. {suggest(str(choice), [*names, *TOOL_MODES])}"
            )
        request.tool_choice = portable_name(choice)
    request.tools = [_fit_tool(tool, prepared) for tool in request.tools]
    _fit_choice(prepared)


def is_forced(choice: str | None) -> bool:
    return choice not in (None, "auto", "none")


def _fit_tool(tool: Tool, prepared: ProviderRequest) -> Tool:
    name, parameters = portable_name(tool.name), tool.parameters or {}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise prepared.refusal(f'the parameters of the tool "{tool.name}" must be a JSON Schema of type "object".')
    if name != tool.name:
        prepared.tool_names[name] = tool.name
        prepared.note(f'the tool "{tool.name}" was offered as "{name}"')
    if "type" not in parameters:
        parameters = {"type": "object", **parameters}
    if "properties" not in parameters:
        parameters = {**parameters, "properties": {}}
    return Tool(name, tool.description or "", parameters)


def _fit_choice(prepared: ProviderRequest) -> None:
    request, choices = prepared.request, prepared.dialect.tool_choices
    choice = request.tool_choice
    if choice == "none" and "none" not in choices:
        prepared.note('this model has no tool_choice "none", so the tools were left out')
        request.tools, request.tool_choice = (), None
    if not is_forced(choice):
        return
    forcing = () if prepared.dialect.forced_tools == "never" else choices
    if ("required" if choice == "required" else "named") in forcing:
        return
    if choice == "required" and "named" in forcing and len(request.tools) == 1:
        prepared.note('tool_choice "required" was sent as the name of the only tool')
        request.tool_choice = request.tools[0].name
    elif choice != "required" and "required" in forcing:
        prepared.note(f'only the tool "{choice}" was offered, with tool_choice "required"')
        request.tools, request.tool_choice = [tool for tool in request.tools if tool.name == choice], "required"
    else:
        raise prepared.refusal(
            f'this model cannot be forced to call a tool (tool_choice "{choice}"). Use "auto" and ask for the call '
            "in the prompt, or use `output` for a structured answer."
        )


_OTHER_SAMPLING = ("top_p", "top_k")


def fit_max_tokens(prepared: ProviderRequest) -> None:
    request, dialect = prepared.request, prepared.dialect
    asked, limit = request.max_tokens, dialect.max_output_tokens
    if asked is not None and (type(asked) is not int or asked < 1):
        raise prepared.refusal(f"max_tokens must be a whole number above 0, not {asked!r}.")
    request.max_tokens = asked or dialect.default_max_tokens
    if asked and asked < dialect.min_output_tokens:
        request.max_tokens = dialect.min_output_tokens
        prepared.note(f"max_tokens was raised to this model's minimum of {request.max_tokens}")
    if request.max_tokens and limit and request.max_tokens > limit:
        request.max_tokens = limit
        if asked:
            prepared.note(f"max_tokens was lowered to this model's limit of {limit}")


def fit_sampling(prepared: ProviderRequest, *, reasoning: bool) -> None:
    """A model that refuses a temperature refuses the other ways of sampling too, which come in `extra`."""
    request, dialect = prepared.request, prepared.dialect
    temperature, extra = request.temperature, request.extra
    if temperature is None and not extra:
        return
    if temperature is not None and not (isinstance(temperature, int | float) and 0 <= temperature < math.inf):
        raise prepared.refusal(f"temperature must be a number from 0 up, not {temperature!r}.")
    if dialect.temperature == "never" or (dialect.temperature == "without_reasoning" and reasoning):
        when = "" if dialect.temperature == "never" else " while it reasons"
        given = {"temperature": temperature, **{name: extra.pop(name, None) for name in _OTHER_SAMPLING if extra}}
        for name in (name for name, value in given.items() if value is not None):
            prepared.note(f"{name} was dropped: this model takes none{when}")
        request.temperature = None
    elif temperature and dialect.max_temperature is not None and temperature > dialect.max_temperature:
        prepared.note(f"temperature was lowered to this model's limit of {dialect.max_temperature}")
        request.temperature = dialect.max_temperature


def fit_stop(prepared: ProviderRequest) -> None:
    request, dialect = prepared.request, prepared.dialect
    if not request.stop:
        return
    stops = [stop for stop in request.stop if stop]
    request.stop = [stop for stop in stops if dialect.blank_stops or not stop.isspace()][: dialect.max_stop_sequences]
    sent = set(request.stop)
    prepared.local_stops = [stop for stop in stops if stop not in sent]
    if prepared.local_stops:
        prepared.note(
            f"seamreach itself watched for {len(prepared.local_stops)} stop sequences that this model cannot take"
        )


def fit_output(prepared: ProviderRequest) -> None:
    request, dialect = prepared.request, prepared.dialect
    if request.output is None:
        return
    from seamreach.llm.output import wire_schema

    try:
        schema = wire_schema(request.output)
    except SeamreachError as error:
        raise prepared.refusal(f"output: {error}") from None
    support = dialect.structured_output if dialect.output_with_tools or not request.tools else "prompt"
    if support in ("schema", "strict_schema"):
        from seamreach.llm.fitting.schemas import narrowed

        prepared.output_schema = narrowed(schema, prepared) if support == "strict_schema" else schema
    if prepared.output_schema is None:
        prepared.json_mode = support == "json"
        prepared.note("this model cannot enforce the output schema, so it was given as an instruction")
        instruction = "Give your final answer as one JSON value, with no other text, that follows this JSON Schema:"
        parts = (request.system, f"{instruction}\n{exact_json.encode(schema).decode()}")
        request.system = "\n\n".join(filter(None, parts))


EFFORTS: tuple[Effort, ...] = get_args(Effort)
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 31_999}


def fit_reasoning(prepared: ProviderRequest) -> bool:
    """Returns whether the model will reason."""
    request, dialect = prepared.request, prepared.dialect
    effort = request.reasoning
    if effort is not None and effort not in EFFORTS:
        raise prepared.refusal(f"reasoning must be one of {', '.join(EFFORTS)}; not {effort!r}.")
    wanted = dialect.thinks_by_default if effort is None else effort != "none"
    if wanted and (obstacle := _obstacle(prepared)):
        if dialect.reasoning_off is None:
            raise prepared.refusal(f"{obstacle}, and its reasoning cannot be turned off. Change that, or the model.")
        prepared.note(f"reasoning was turned off, because {obstacle}")
        effort = "none"
    if effort is None:
        return wanted
    if effort == "none" and dialect.reasoning_off is not None:
        prepared.reasoning_fields = dialect.reasoning_off
        return False
    if dialect.reasoning_on is None:
        prepared.note(f'reasoning "{effort}" was dropped: this model has no such setting')
        return dialect.thinks_by_default
    nearest = min(dialect.efforts or [effort], key=lambda offered: _distance(offered, effort))
    if nearest != effort:
        prepared.note(f'reasoning "{effort}" was sent as "{nearest}", the nearest that this model has')
    prepared.reasoning_fields = _filled(
        dialect.reasoning_on, {"{effort}": nearest, "{budget}": _budget(prepared, nearest)}
    )
    return True


def _obstacle(prepared: ProviderRequest) -> str | None:
    request, dialect = prepared.request, prepared.dialect
    if dialect.forced_tools == "without_reasoning" and is_forced(request.tool_choice):
        return "this model cannot reason when it is forced to call a tool"
    if request.tools and not dialect.tools_while_reasoning:
        return "this model takes no tools while it reasons, on this protocol"
    if not dialect.budget_within_max_tokens:
        return None
    if request.max_tokens is not None and request.max_tokens <= BUDGETS["minimal"]:
        return f"this model needs max_tokens above {BUDGETS['minimal']} to think"
    opening, new_turn = None, False
    for message in reversed(request.messages):
        if message.role != "assistant":
            new_turn = message.role != "tool"  # words that follow a tool result begin no new turn
        elif new_turn:
            break
        else:
            opening = message.content[0]
    return "this turn began without it" if opening and not isinstance(opening, Thinking | Opaque) else None


def _budget(prepared: ProviderRequest, effort: Effort) -> int:
    budget, limit = BUDGETS.get(effort, 0), prepared.request.max_tokens
    if not prepared.dialect.budget_within_max_tokens or limit is None or budget <= limit * 3 // 4:
        return budget
    budget = max(BUDGETS["minimal"], limit * 3 // 4)
    prepared.note(f"the thinking budget was cut to {budget} tokens, to leave room for the answer")
    return budget


def _distance(offered: Effort, wanted: Effort) -> tuple[int, int]:
    steps = EFFORTS.index(offered) - EFFORTS.index(wanted)
    return abs(steps), -steps  # of two as near, the higher


def _filled(template: Any, values: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    return values.get(template, template) if isinstance(template, str) else template
