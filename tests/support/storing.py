"""A stand-in for one account at OpenAI and Anthropic, which really stores what its ids name, for anyone who asks."""

import asyncio
import json
from contextlib import asynccontextmanager
from secrets import token_hex

from aiohttp import web


class Missing(web.HTTPNotFound):
    def __init__(self, details=None):
        error = {"type": "not_found_error", "message": "The provider has no such thing.", "details": details}
        super().__init__(text=json.dumps({"type": "error", "error": error}), content_type="application/json")


class StoringProvider:
    """Its model answers with all the words that it was shown, and calls each function tool once."""

    def __init__(self):
        self.url = ""
        self.things = {}
        """By id: the thing's document, and the items or bytes that it holds."""
        self.requests = []
        """The method, path and JSON body of each."""
        self.is_down = False
        self.reasons = False
        self.input_tokens = 10
        self.may_go_on = asyncio.Event()
        """Clear this to hold a Responses stream back after its first item."""
        self.may_go_on.set()

    def config(self, vendor):
        return {"vendor": vendor, "base_url": self.url + ("/v1" if vendor == "openai" else ""), "api_key": "dummy-key"}

    async def handle(self, request):
        body = await request.json() if request.content_type == "application/json" and request.can_read_body else None
        self.requests.append((request.method, request.path, body))
        if self.is_down:
            return web.json_response({"error": {"message": "Down."}}, status=503)
        match request.method, request.path.split("/")[2:]:
            case "POST", ["responses"]:
                return self._respond(body)
            case "POST", ["messages"]:
                return self._message(body)
            case "POST", ["chat", "completions"]:
                message = {"role": "assistant", "content": " ".join(self._words(body["messages"]))}
                message |= {"audio": self._keep("audio", None, data="YQ==", transcript="a")} if "audio" in body else {}
                return web.json_response({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
            case "POST", ["images", "edits"]:
                return web.json_response({"data": [{"b64_json": self._words(body["images"])[0]}]})
            case "POST", ["files"]:
                form = await request.post()
                fields = {"filename": form["file"].filename, "purpose": form.get("purpose")}
                with form["file"].file as file:
                    return web.json_response(self._keep("file", file.read(), **fields))
            case "POST", ["conversations"]:
                return web.json_response(self._keep("conv", body.get("items") or [], metadata=body.get("metadata")))
            case "POST", [_, name]:
                self._find(name)[0].update(body)
                return web.json_response(self._find(name)[0])
            case "GET", [_, name]:
                return web.json_response(self._find(name)[0])
            case "GET", [*_, name, "content"]:
                return web.Response(body=self._find(name)[1], content_type="application/octet-stream")
            case _, [_, name, "items" | "input_items"]:
                self._find(name)[1].extend(body["items"] if body else ())
                return web.json_response({"object": "list", "data": self._find(name)[1], "has_more": False})
            case "DELETE", [_, name]:
                self._find(name)
                del self.things[name]
                return web.json_response({"id": name, "deleted": True})
        raise Missing

    def _stream(self, events):
        async def written():
            for event in events:
                if event.get("output_index"):
                    await self.may_go_on.wait()
                yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()

        return web.Response(body=written(), content_type="text/event-stream")

    def _keep(self, prefix, held, **fields):
        document = {"id": f"{prefix}_{token_hex(12)}", **fields}
        self.things[document["id"]] = document, held
        return document

    def _find(self, name, details=None):
        if name not in self.things:
            raise Missing(details)
        return self.things[name]

    def _words(self, node):
        if isinstance(node, str):
            return [node]
        if isinstance(node, list):
            return [word for entry in node for word in self._words(entry)]
        if name := node.get("file_id"):
            return [self._find(name)[1].decode()]
        if node.get("type") == "item_reference":
            return self._words(self._find(node["id"])[0])
        return self._words([node[key] for key in ("text", "content", "output", "source", "file") if node.get(key)])

    def _call(self, body, history):
        """The name of the function to call next, if any."""
        names = [tool["name"] for tool in body.get("tools") or () if "parameters" in tool or "input_schema" in tool]
        return next((name for name in names if f'"name": "{name}"' not in json.dumps(history)), None)

    def _respond(self, body):
        given = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        earlier = body.get("previous_response_id") or body.get("conversation")
        history = [*(self._find(earlier)[1] if earlier else ()), *given]
        text = {"type": "output_text", "text": " ".join(self._words(history)), "annotations": []}
        output = [self._keep("msg", None, type="message", role="assistant", status="completed", content=[text])]
        if name := self._call(body, history):
            output = [self._keep("fc", None, type="function_call", call_id=token_hex(12), name=name, arguments="{}")]
        if self.reasons:
            output.insert(
                0, self._keep("rs", None, type="reasoning", summary=[{"type": "summary_text", "text": "Hm."}])
            )
        if any(tool["type"] == "code_interpreter" for tool in body.get("tools") or ()):
            container, file = self._keep("cntr", None)["id"], self._keep("cfile", b"chart")["id"]
            text["annotations"] = [{"type": "container_file_citation", "container_id": container, "file_id": file}]
            output.insert(0, self._keep("ci", None, type="code_interpreter_call", container_id=container))
        usage = {"input_tokens": self.input_tokens, "output_tokens": 5, "total_tokens": self.input_tokens + 5}
        fields = {"object": "response", "status": "completed", "store": body.get("store", True), "usage": usage}
        response = self._keep("resp", [*history, *output], output=output, **fields)
        if body.get("conversation"):
            self._find(earlier)[1].extend([*given, *output])
        if not body.get("stream"):
            return web.json_response(response)
        events = [{"type": "response.created", "response": response | {"status": "in_progress", "output": []}}]
        for index, item in enumerate(output):
            events += [
                {"type": f"response.output_item.{at}", "output_index": index, "item": item} for at in ("added", "done")
            ]
        return self._stream([*events, {"type": "response.completed", "response": response}])

    def _message(self, body):
        earlier = (body.get("thread") or {}).get("previous_message_id")
        history = [*(self._find(earlier, {"error_code": "thread_not_found"})[1] if earlier else ()), *body["messages"]]
        body = {"tools": self._find(earlier)[0]["tools"] if earlier else None} | body  # A thread keeps its tools.
        content, ending = [{"type": "text", "text": " ".join(self._words(history))}], {"stop_reason": "end_turn"}
        if name := self._call(body, history):
            content = [{"type": "tool_use", "id": f"toolu_{token_hex(12)}", "name": name, "input": {}}]
            ending = {"stop_reason": "tool_use"}
        if any(tool["name"] == "code_execution" for tool in body.get("tools") or ()):
            file = self._keep("file", b"chart", filename="chart.png")["id"]
            result = {
                "type": "bash_code_execution_result",
                "content": [{"type": "bash_code_execution_output", "file_id": file}],
            }
            content.insert(
                0, {"type": "bash_code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": result}
            )
            ending["container"] = (
                self._find(body["container"])[0] if "container" in body else self._keep("container", None)
            )
        usage = {"input_tokens": self.input_tokens, "output_tokens": 5}
        history.append({"role": "assistant", "content": content})
        message = self._keep("msg", history, type="message", role="assistant", model="m", content=[], usage=usage)
        message["tools"] = body["tools"]
        if not body.get("stream"):
            return web.json_response(message | ending | {"content": content})
        events = [{"type": "message_start", "message": message}]
        for index, block in enumerate(content):
            events += [{"type": "content_block_start", "index": index, "content_block": block}]
            events += [{"type": "content_block_stop", "index": index}]
        return self._stream(
            [*events, {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
        )


@asynccontextmanager
async def storing_provider():
    provider, app = StoringProvider(), web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", provider.handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        provider.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield provider
    finally:
        await runner.cleanup()
