"""Fits the tools and the tool choice."""

from collections.abc import Mapping

from seamreach.core.errors import suggest
from seamreach.llm.draft import Draft
from seamreach.llm.fitting.names import portable_name
from seamreach.llm.request import TOOL_MODES, Tool


def fit_tools(draft: Draft) -> None:
    request = draft.request
    if not request.tools:
        if is_forced(request.tool_choice):
            raise draft.refusal(f'tool_choice is "{request.tool_choice}", but the request has no tools.')
        request.tool_choice = None
        return
    if not draft.dialect.tools:
        raise draft.refusal("this model takes no tools. Choose another, or set `tools: true`.")
    if not all(isinstance(tool, Tool) for tool in request.tools):
        raise draft.refusal("each of `tools` must be a Tool(name, description, parameters).")
    names = {tool.name for tool in request.tools}
    if len(names) < len(request.tools):
        raise draft.refusal("two tools have the same name. Rename one.")
    choice = request.tool_choice
    if choice is not None and choice not in TOOL_MODES:
        if not isinstance(choice, str) or choice not in names:
            raise draft.refusal(f"tool_choice {choice!r} names no tool. {suggest(str(choice), [*names, *TOOL_MODES])}")
        request.tool_choice = portable_name(choice)
    request.tools = [_fit_tool(tool, draft) for tool in request.tools]
    _fit_choice(draft)


def is_forced(choice: str | None) -> bool:
    return choice not in (None, "auto", "none")


def _fit_tool(tool: Tool, draft: Draft) -> Tool:
    name, parameters = portable_name(tool.name), tool.parameters or {}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise draft.refusal(f'the parameters of the tool "{tool.name}" must be a JSON Schema of type "object".')
    if name != tool.name:
        draft.tool_names[name] = tool.name
        draft.note(f'the tool "{tool.name}" was offered as "{name}"')
    if "type" not in parameters:
        parameters = {"type": "object", **parameters}
    if "properties" not in parameters:
        parameters = {**parameters, "properties": {}}
    return Tool(name, tool.description or "", parameters)


def _fit_choice(draft: Draft) -> None:
    request, choices = draft.request, draft.dialect.tool_choices
    choice = request.tool_choice
    if choice == "none" and "none" not in choices:
        draft.note('this model has no tool_choice "none", so the tools were left out')
        request.tools, request.tool_choice = (), None
    if not is_forced(choice):
        return
    forcing = () if draft.dialect.forced_tools == "never" else choices
    if ("required" if choice == "required" else "named") in forcing:
        return
    if choice == "required" and "named" in forcing and len(request.tools) == 1:
        draft.note('tool_choice "required" was sent as the name of the only tool')
        request.tool_choice = request.tools[0].name
    elif choice != "required" and "required" in forcing:
        draft.note(f'only the tool "{choice}" was offered, with tool_choice "required"')
        request.tools, request.tool_choice = [tool for tool in request.tools if tool.name == choice], "required"
    else:
        raise draft.refusal(
            f'this model cannot be forced to call a tool (tool_choice "{choice}"). Use "auto" and ask for the call '
            "in the prompt, or use `output` for a structured answer."
        )
