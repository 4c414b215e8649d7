"""Really tries each provider and connector, in ways that change nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from msgspec import Struct

from seamreach.core.errors import ConfigError, KeyPath
from seamreach.llm.chunks import ModelError
from seamreach.llm.endpoints.results import collected, request_for
from seamreach.llm.endpoints.table import EMBEDDINGS, MODERATIONS, RERANK, likely_operation
from seamreach.llm.messages import Message
from seamreach.llm.names import leaves
from seamreach.llm.progress import Progress
from seamreach.llm.request import ChatRequest
from seamreach.reach.health import System
from seamreach.runtime.gateway import Gateway

TIMEOUT_MS = 20_000
NO_SUCH_MODEL = "seamreach-check"

Result = tuple[bool | None, str]
Check = Callable[[], Awaitable[Result]]


class Finding(Struct):
    """The result of trying one model, provider, secret, connector or identity provider."""

    name: str
    ok: bool | None
    """None where there is no way to try it."""
    detail: str
    duration_ms: int


def live_checks(gateway: Gateway) -> list[Awaitable[Finding]]:
    """One check for each thing that the config depends on. Opening `gateway` has already tried the store."""
    seam, names = gateway.snapshot.config.seam, gateway.snapshot.models.router.names
    routed = [*seam.models, *seam.router.names]
    models = {leaf.name for name in routed if "*" not in name for leaf in leaves(names.resolve(name))}
    unused = names.providers.keys() - {model.partition("/")[0] for model in models}
    checks: dict[str, Check] = {f"model {name}": partial(_ask, gateway, name) for name in sorted(models)}
    checks |= {f"provider {name}": partial(_ask, gateway, f"{name}/{NO_SUCH_MODEL}") for name in sorted(unused)}
    for reference, path in gateway.services.secrets.referenced.items():
        if path[:1] not in (("providers",), ("vault",)):  # those may be optional, and show in what uses them
            checks[f"secret {reference}"] = partial(_read, gateway, reference, path)
    for name, system in gateway.services.systems.by_name.items():
        checks[f"connector {name}"] = partial(_probe, gateway, system)
    for name in gateway.snapshot.config.access.oidc:
        checks[f"oidc {name}"] = partial(_fetch_keys, gateway, name)
    if (cluster := gateway.snapshot.config.runtime.cluster) and cluster.etcd:
        checks["etcd"] = partial(_check_etcd, gateway)
    return [_timed(name, check) for name, check in checks.items()]


async def _timed(name: str, check: Check) -> Finding:
    started = monotonic()
    return Finding(name, *await check(), round((monotonic() - started) * 1000))


async def _read(gateway: Gateway, reference: str, path: KeyPath) -> Result:
    try:
        await gateway.services.secrets.require(reference, path)
    except ConfigError as error:
        return False, str(error)
    return True, "it can be read"


async def _ask(gateway: Gateway, model: str) -> Result:
    models, operation = gateway.snapshot.models, likely_operation(model)
    endpoint = next((each for each in (EMBEDDINGS, RERANK, MODERATIONS) if each.name == operation), None)
    if operation != "chat" and endpoint is None:
        return None, "it is not tried, as its name suggests audio or images."
    try:
        if endpoint:
            fields = {"query": "OK", "documents": ["OK"]} if endpoint is RERANK else {"input": "OK"}
            asked = request_for(endpoint, fields, model=model, deadline_ms=TIMEOUT_MS)
            if failure := (await collected(models.router.run(models.endpoints, asked, Progress())))[2].failure:
                raise ModelError(failure)
        else:
            request = ChatRequest([Message.user("Say OK.")], model, max_tokens=16, deadline_ms=TIMEOUT_MS)
            await models.stream_directly(request).result()
    except ModelError as error:
        failure = error.failure
        if model.endswith(NO_SUCH_MODEL) and failure.status and failure.kind in ("not_found", "invalid_request"):
            return True, "it answers, and did not refuse the key. Name a model under `models` to try one."
        return False, str(error).replace(f"/{NO_SUCH_MODEL}", "")
    return True, "it answered"


async def _probe(gateway: Gateway, system: System) -> Result:
    connector = system.connector
    if problem := gateway.services.discovery.problems.get(connector.name):
        return False, f"its actions cannot be listed: {problem}"
    if not system.instances:
        return False, "no instance of it is running. Start one."
    if not connector.has_probe:
        return await _send_head(system)
    await system.check()
    if problems := [f"{each.name}: {each.problem}" for each in system.instances.values() if each.problem]:
        return False, f"{'; '.join(problems)}. Check that it is running, and connectors.{connector.name}."
    return True, "its probe passed"


async def _send_head(system: System) -> Result:
    from yarl import URL

    from seamreach.core.net import NetworkError

    connector = system.connector
    urls = [URL(name) for name in system.instances if name.startswith(("http://", "https://"))]
    for url in urls:
        try:
            async with asyncio.timeout(connector.settings.health.max_latency_ms / 1000):
                (await connector.resources.http.send("HEAD", url, headers={})).close()
        except (NetworkError, TimeoutError) as error:
            problem = str(error) or f"{url.origin()} does not answer"
            return False, f"{problem}. Check that it is running, and connectors.{connector.name}.base_url."
    if urls:
        return True, "it answers. Give `health.path` to check more than that."
    return None, "it has no probe, and a real call could change something."


async def _fetch_keys(gateway: Gateway, name: str) -> Result:
    issuer = gateway.snapshot.config.access.oidc[name].issuer
    if problem := await gateway.snapshot.directory.providers[issuer].fetch_keys():
        return False, f"its keys cannot be fetched: {problem.rstrip('.')}. Check oidc.{name}."
    return True, "its keys were fetched"


async def _check_etcd(gateway: Gateway) -> Result:
    problem = gateway.services.cluster_state.problem
    return (False, f"{problem}. Check cluster.etcd.") if problem else (True, "it answered")
