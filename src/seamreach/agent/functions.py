"""A typed Python function as a tool: its signature is the schema, and its docstring the description."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec

from seamreach.agent.docstrings import read_docstring
from seamreach.agent.tools import CallContext, bad_arguments
from seamreach.core.errors import SeamreachError
from seamreach.core.schema.python_types import decode_as, schema_of
from seamreach.core.schema.validation import SchemaError, Validator
from seamreach.llm.fitting.names import PORTABLE_NAME
from seamreach.llm.request import Tool

DEPS = "deps"


class FunctionTool:
    audited = False

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise SeamreachError(f"a tool must be a function, not {function!r}. Pass the function without calling it.")
        defined = function.func if isinstance(function, partial) else function
        name = getattr(function, "__name__", None) or getattr(defined, "__name__", type(defined).__name__)
        if not PORTABLE_NAME.fullmatch(name):
            raise SeamreachError(
                f'models refuse "{name}" as a tool name. Name the function with up to 64 ASCII letters, digits or _.'
            )
        self.origin = f"the function {defined.__module__}.{getattr(defined, '__qualname__', name)}"
        self._function = function
        self._signature = inspect.signature(function)
        deps = self._signature.parameters.get(DEPS)
        self.needs_deps = deps is not None and deps.default is deps.empty

        hidden = {DEPS, *(function.keywords if isinstance(function, partial) else ())}
        parameters = [parameter for parameter in self._signature.parameters.values() if parameter.name not in hidden]
        description, notes = read_docstring(inspect.getdoc(defined) or "")
        try:
            self._arguments = _arguments_type(name, parameters, _namespace(defined))
            schema = _schema(self._arguments, parameters, notes)
            self._validator = Validator(schema)
        except SchemaError as error:
            raise SeamreachError(f"{self.origin} cannot be a tool: {error}") from None
        self.spec = Tool(name, description, schema)

    async def call(self, arguments: dict[str, Any], context: CallContext) -> Any:
        bound = self._signature.bind_partial()
        bound.arguments.update(self._convert(arguments))
        if DEPS in self._signature.parameters and context.deps is not None:
            bound.arguments[DEPS] = context.deps
        bound.apply_defaults()
        call = partial(self._function, *bound.args, **bound.kwargs)
        # In a thread, a plain function that blocks holds up no other stream.
        result = call() if inspect.iscoroutinefunction(self._function) else await asyncio.to_thread(call)
        return await result if inspect.isawaitable(result) else result

    def _convert(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if problems := self._validator.problems(arguments):
            raise bad_arguments(self.spec.name, "; ".join(problems))
        try:
            typed = decode_as(msgspec.json.encode(arguments), self._arguments)
        except msgspec.DecodeError as error:
            raise bad_arguments(self.spec.name, str(error)) from None
        return {name: getattr(typed, name) for name in arguments}


def _namespace(function: Callable[..., Any]) -> dict[str, Any]:
    """Where the names in annotations that are written as text are looked up."""
    body = function if inspect.isroutine(function) else type(function).__call__
    return getattr(inspect.unwrap(body), "__globals__", {})


def _arguments_type(name: str, parameters: list[inspect.Parameter], namespace: dict[str, Any]) -> type[msgspec.Struct]:
    # Only these annotations are resolved: those of `deps` and the result may exist for type checkers alone.
    annotations = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
    try:
        hints = get_type_hints(SimpleNamespace(__annotations__=annotations), namespace, include_extras=True)
    except NameError as error:
        raise SchemaError(f"{error}. Define or import that type at the top of the module.") from None
    fields: list[Any] = []
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise SchemaError(f"a model cannot tell what to pass as {parameter}. Give each parameter a name.")
        kind = hints.get(parameter.name, Any)
        try:
            schema_of(kind)
        except SchemaError:
            raise SchemaError(
                f"a model cannot write its parameter `{parameter}` as JSON. Use plain types, dataclasses or "
                f"pydantic models, and pass other objects through a parameter named `{DEPS}`."
            ) from None
        # An argument that is left out is never read from here: the function's own default applies.
        optional = [] if parameter.default is parameter.empty else [msgspec.field(default_factory=lambda: None)]
        fields.append((parameter.name, kind, *optional))
    return msgspec.defstruct(f"{name}_arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema(arguments: type, parameters: list[inspect.Parameter], notes: dict[str, str]) -> dict[str, Any]:
    schema = schema_of(arguments)
    del schema["title"]
    for parameter in parameters:
        described = schema["properties"][parameter.name]
        if parameter.name in notes:
            described["description"] = notes[parameter.name]
        if type(parameter.default) in (str, int, float, bool):
            described["default"] = parameter.default
    return schema
