"""Checks JSON values against a schema, with problems worded for whoever sent the value."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import jsonschema_rs

from seamreach.core.errors import SeamreachError
from seamreach.core.exact_json import with_decimals

MAX_PROBLEMS = 5
MAX_PROBLEM_LENGTH = 300


class SchemaError(SeamreachError):
    """The schema itself is not valid."""


class Validator:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        try:
            # Offline, so that a `$ref` never fetches a URL or reads a file.
            self._compiled = jsonschema_rs.validator_for(with_decimals(dict(schema)), offline=True)
        except jsonschema_rs.ValidationError as error:
            raise SchemaError(f"not a valid JSON Schema: {_describe(error)}") from None
        except (TypeError, ValueError, jsonschema_rs.ReferencingError) as error:
            raise SchemaError(f"not a valid JSON Schema: {error}") from None

    def problems(self, value: Any) -> list[str]:
        """What is wrong with `value`: nothing, if it is valid."""
        try:
            value = with_decimals(value)
            if self._compiled.is_valid(value):
                return []
            return [_describe(error) for error in islice(self._compiled.iter_errors(value), MAX_PROBLEMS)]
        except (TypeError, ValueError) as error:
            return [f"not a JSON value: {error}"]


def closed(schema: Mapping[str, Any]) -> dict[str, Any]:
    """The schema, refusing any property beyond those that it lists, unless it says otherwise itself."""
    if "properties" not in schema or schema.keys() & {"additionalProperties", "unevaluatedProperties"}:
        return dict(schema)
    composed = schema.keys() & {"allOf", "anyOf", "oneOf", "$ref", "if", "dependentSchemas"}
    return {**schema, "unevaluatedProperties" if composed else "additionalProperties": False}


def _describe(error: jsonschema_rs.ValidationError) -> str:
    message, half = error.message, MAX_PROBLEM_LENGTH // 2
    if len(message) > MAX_PROBLEM_LENGTH:  # it starts with the value, and ends with the rule
        message = f"{message[:half]} … {message[-half:]}"
    where = ".".join(map(str, error.instance_path))
    return f"{where}: {message}" if where else message
