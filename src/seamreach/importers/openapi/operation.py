"""Turns one operation of an OpenAPI document into the settings of an action."""

import re

from seamreach.connectors.http.pages import LINK_PARAMS
from seamreach.connectors.http.request import is_reserved, own_headers
from seamreach.connectors.http.settings import FORM, METHODS, MULTIPART, STYLES, HttpSettings
from seamreach.importers import Json, as_map
from seamreach.importers.openapi.document import OpenApiDocument, SchemaConverter, UnusableError, as_list, free_name

MAX_DESCRIPTION = 1_000
MAX_MERGE_DEPTH = 8
_EFFECTS = {"GET": "read", "HEAD": "read", "PUT": "idempotent", "DELETE": "idempotent"}
_TEMPLATE = re.compile(r"\{([^{}]+)\}")
_PLACES = ("path", "query", "header", "cookie")
_PLAIN_OBJECT = {"type", "properties", "required", "description", "additionalProperties", "default", "format",
                 "deprecated"}  # fmt: skip


class OperationConverter:
    """Converts one operation. `left_out` then names the parts that its action lacks."""

    def __init__(self, document: OpenApiDocument, schemas: SchemaConverter, connector: HttpSettings) -> None:
        self._document, self._schemas, self._connector = document, schemas, connector
        self._properties: Json = {}
        self._required: list[str] = []
        self._send: Json = {}
        self._action: Json = {}
        self._body_rules: Json = {}
        """What the schema of a flattened body says beyond its fields."""
        self.left_out: list[str] = []

    def convert(self, method: str, path: str, item: Json, operation: Json) -> Json:
        if method not in METHODS:
            raise UnusableError(f"an action cannot use {method}")
        said = dict.fromkeys(str(operation.get(key) or "").strip() for key in ("summary", "description"))
        description = "\n".join(filter(None, ["Deprecated." if operation.get("deprecated") else "", *said]))
        if len(description) > MAX_DESCRIPTION:
            description = f"{description[: MAX_DESCRIPTION - 3]}..."
        action = self._action = {"description": description} if description else {}
        action |= {"method": method, "path": path.partition("#")[0], "effect": _EFFECTS.get(method, "write")}
        listed = map(self._document.resolved, [*as_list(item.get("parameters")), *as_list(operation.get("parameters"))])
        parameters = {(str(each.get("in")), str(each.get("name", ""))): each for each in listed}
        body = self._document.resolved(operation.get("requestBody"))
        media = self._choose_body(method, body)
        if media is None and method not in ("GET", "HEAD"):
            action["content_type"] = ""
        self._propose_paging(operation, parameters)
        names = {
            name: self._add_parameter("path", name, parameters.get(("path", name), {}))
            for name in dict.fromkeys(_TEMPLATE.findall(action["path"]))
        }
        action["path"] = _TEMPLATE.sub(lambda match: f"{{{names[match[1]]}}}", action["path"])
        for (place, name), parameter in parameters.items():
            if place != "path" and self._agent_may_set(place, name, parameter):
                self._add_parameter(place, name, parameter, always_placed=media is not None)
        if media is not None:
            self._add_body(body, *media)
        params = {"type": "object", "properties": self._properties} | _if_any(required=self._required)
        return action | _if_any(send=self._send) | {"params": params | self._body_rules}

    def _agent_may_set(self, place: str, name: str, parameter: Json) -> bool:
        if place not in _PLACES or not name:
            raise UnusableError(f'its parameter "{name}" is in "{place}", which OpenAPI 3.1 does not have')
        identities = self._connector.identities.values()
        if place == "cookie":
            if parameter.get("required") is True:
                raise UnusableError(f'it needs the cookie "{name}", and an agent may not set cookies')
            self.left_out.append(f'the cookie "{name}"')
        elif place == "header" and is_reserved(name, own_headers(self._connector)):
            self.left_out.append(f"the header {name}, which only the gateway may set")
        elif place == "query":
            fixed = [pair.partition("=")[0] for pair in self._action["path"].partition("?")[2].split("&")]
            return name not in [*fixed, *(identity.query.name for identity in identities if identity.query)]
        else:
            return True
        return False

    def _add_parameter(self, place: str, name: str, parameter: Json, *, always_placed: bool = False) -> str:
        schema, styling = parameter.get("schema"), _style_of(place, parameter)
        for media_type, media in as_map(parameter.get("content")).items():
            schema, styling = as_map(media).get("schema"), {"style": "json"} if "json" in media_type else {}
        converted = as_map(self._schemas.convert(schema)) | _if_any(description=str(parameter.get("description") or ""))
        kind = self._document.resolved(schema).get("type")
        is_scalar = kind in ("string", "integer", "number", "boolean")
        if is_scalar and styling.get("style") not in ("label", "matrix", "json"):
            styling = {}
        own = self._add_property(name, place, converted, required=place == "path" or parameter.get("required") is True)
        is_default = is_scalar and not styling and (place == "path" or (place == "query" and own == name))
        if always_placed or not is_default:
            self._send[own] = {"in": place} | ({} if own == name else {"name": name}) | styling
        return own

    def _add_property(self, name: str, place: str, schema: object, *, required: bool) -> str:
        """Gives a parameter a name that models accept, and that no other has."""
        own = re.sub(r"[^\w.-]+", "_", name.lstrip("$@").removesuffix("[]").rstrip("]"), flags=re.ASCII)[:56] or "_"
        taken = {*self._properties, *(["cursor"] if "paginate" in self._action else [])}
        own = free_name(f"{place}_{own}" if own in taken else own, taken)
        self._properties[own] = schema
        self._required += [own] * required
        return own

    def _choose_body(self, method: str, body: Json) -> tuple[str, Json] | None:
        offered = {name.replace("*/*", "application/json").replace("*+", ""): as_map(media)
                   for name, media in as_map(body.get("content")).items()}  # fmt: skip
        if not offered:
            return None
        if method in ("GET", "HEAD"):
            if body.get("required") is True:
                raise UnusableError(f"it needs a body, which a {method} request does not have")
            self.left_out.append(f"the body of a {method} request")
            return None
        for wanted in ("application/json", "json", FORM, MULTIPART, "/"):
            for name, media in offered.items():
                schema = self._document.resolved(media.get("schema"))
                is_text = schema.get("type", "string" if name.startswith("text/") else None) == "string"
                if wanted in name and "*" not in name and (wanted != "/" or (is_text and not _is_file(schema))):
                    return name, media
        raise UnusableError(f"its body is {', '.join(offered)}, and only JSON, forms and text can be sent")

    def _add_body(self, body: Json, media_type: str, media: Json) -> None:
        if media_type != "application/json":
            self._action["content_type"] = media_type
        is_form, is_required = media_type.startswith((FORM, MULTIPART)), body.get("required") is True
        found = self._as_one_object(media.get("schema"))
        schema = as_map(self._schemas.convert(self._without_files(found) if is_form else found))
        is_plain = schema.keys() <= _PLAIN_OBJECT and schema.get("type") in (None, "object", ["object", "null"])
        is_plain |= is_form and bool(media.get("encoding"))  # only a field of its own can have a style
        if is_plain and schema.get("properties"):
            self._flatten(schema, as_map(media.get("encoding")) if is_form else {}, is_required or is_form)
            return
        if not is_form:
            schema = as_map(self._schemas.convert(media.get("schema")))
        schema |= _if_any(description=str(body.get("description") or ""))
        self._action["body"] = f"{{{self._add_property('body', 'request', schema, required=is_required)}}}"

    def _flatten(self, schema: Json, encodings: Json, is_required: bool) -> None:
        """Makes a parameter of each field of the body, so that a policy's rule on that name reaches it."""
        required, names = schema.get("required", []), {}
        unlisted = {name: schema.get("additionalProperties") or {} for name in required}
        for name in {**schema["properties"], **unlisted}:
            each = schema["properties"].get(name, unlisted.get(name))
            own = names[name] = self._add_property(name, "body", each, required=is_required and name in required)
            encoding = as_map(encodings.get(name))
            if own != name or encoding.keys() & {"style", "explode"}:
                self._send[own] = {"in": "body"} | ({} if own == name else {"name": name}) | _style_of("body", encoding)
        if schema.get("additionalProperties", False) is not False:
            self._body_rules["additionalProperties"] = schema["additionalProperties"]
        if required and not is_required:  # the body may be left out, but a body that is sent needs these fields
            self._action["omit_empty_body"] = True
            needed = [names[name] for name in required]
            self._body_rules["dependentRequired"] = {
                own: others for own in names.values() if (others := [name for name in needed if name != own])
            }

    def _as_one_object(self, node: object, depth: int = 0) -> Json:
        """The schema without an alternative of null, and with the plain objects of its `allOf` merged into it."""
        found = self._document.resolved(node)
        parts, merged = list(as_list(found.get("allOf"))), {key: found[key] for key in found if key != "allOf"}
        for keyword in ("anyOf", "oneOf"):
            options = [each for each in as_list(found.get(keyword)) if as_map(each).get("type") != "null"]
            if len(options) == 1:
                parts += options
                del merged[keyword]
        if not parts or depth > MAX_MERGE_DEPTH:
            return found
        for part in [self._as_one_object(part, depth + 1) for part in parts]:
            if not self._schemas.convert(part).keys() <= _PLAIN_OBJECT:
                return found
            fields = dict(as_map(merged.get("properties")))
            for name, each in as_map(part.get("properties")).items():
                fields[name] = each if fields.get(name, each) == each else {"allOf": [fields[name], each]}
            required = [*as_list(merged.get("required")), *as_list(part.get("required"))]
            merged = part | merged | _if_any(properties=fields, required=required)
        return merged

    def _without_files(self, form: Json) -> Json:
        fields = dict(as_map(form.get("properties")))
        for name, each in list(fields.items()):
            if _is_file(self._document.resolved(each)):
                if name in as_list(form.get("required")) or len(fields) == 1:
                    raise UnusableError(f'it uploads the file "{name}", and an agent can send only text')
                self.left_out.append(f'the file "{name}"')
                del fields[name]
        return form | _if_any(properties=fields)

    def _propose_paging(self, operation: Json, parameters: dict[tuple[str, str], Json]) -> None:
        """Adds paging where the document says that a list comes with a Link header, which an agent never sees."""
        names = [name for name in LINK_PARAMS if parameters.get(("query", name), {"required": 1}).get("required") != 1]
        if self._action["method"] != "GET" or not names:
            return
        try:
            answer = self._document.resolved(as_map(operation.get("responses")).get("200"))
            media = as_map(as_map(answer.get("content")).get("application/json"))
            is_list = self._document.resolved(media.get("schema")).get("type") == "array"
        except UnusableError:
            return
        if is_list and "link" in map(str.lower, as_map(answer.get("headers"))):
            self._action["paginate"] = {"by": "link", "param": names}
            for name in names:
                del parameters["query", name]


def _style_of(place: str, parameter: Json) -> Json:
    """The style and explode flag, where they are not the defaults."""
    default = STYLES[place][0]
    style = parameter["style"] if parameter.get("style") in STYLES[place] else default
    explode = parameter.get("explode")
    differs = isinstance(explode, bool) and explode != (style == "form") and style != "deepObject"
    return ({} if style == default else {"style": style}) | ({"explode": explode} if differs else {})


def _is_file(schema: Json) -> bool:
    if schema.get("format") == "binary" or schema.get("type") == "file":
        return True
    if "contentMediaType" in schema and "contentEncoding" not in schema:
        return not re.search("json|^text/", str(schema["contentMediaType"]))
    return any(_is_file(as_map(each)) for each in [schema.get("items"), *as_list(schema.get("anyOf"))] if as_map(each))


def _if_any(**values: object) -> Json:
    return {key: value for key, value in values.items() if value}
