import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_reflection.v1alpha import reflection

from seamreach import ConfigError
from seamreach.runtime.gateway import check_config
from seamreach.testing.waiting import eventually
from tests.support.gateway import KEY, refusal, running_gateway
from tests.support.grpc_server import compile_descriptors, grpc_server
from tests.support.ports import free_port

METHODS = [f"shop.shop.v1.Orders.{name}" for name in ("Echo", "Fail", "Hang", "Pad", "Repeat")]
ECHO, FAIL, HANG, PAD, _ = METHODS


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def config(port):
    def make(agents=None, **connector):
        shop = {"type": "grpc", "url": f"grpc://127.0.0.1:{port}", **connector}
        return {"connectors": {"shop": shop}, "agents": agents or {"support": {"key": KEY, "allow": "*"}}}

    return make


@pytest.mark.parametrize("reflects", [True, False], ids=["reflection", "descriptor set"])
async def test_unary_methods_become_writes_with_schemas_from_their_messages(config, port, tmp_path, reflects):
    keys = {} if reflects else {"descriptor_set": str(tmp_path / "shop.pb")}
    async with (
        grpc_server(port, tmp_path, reflects=reflects) as shop,
        running_gateway(config(**keys), tmp_path) as served,
    ):
        listed = {each["name"]: each for each in (await served.request("/v1/actions"))[1]["actions"]}
        assert {name: each["effect"] for name, each in listed.items()} == dict.fromkeys(METHODS, "write")
        assert reflects or listed[ECHO]["description"] == "Gives the order back."
        blank = {"order_id": "0", "note": "", "state": "NEW", "parts": [], "counts": {}, "seal": ""}
        order = blank | {
            "order_id": str(2**63 - 1), "note": "订单", "state": "PAID", "parts": [blank | {"card": "c"}],
            "counts": {"a": 1}, "placed_at": "2026-01-02T03:04:05Z", "extra": {"a": [True, None]}, "seal": "AAE=",
        }  # fmt: skip
        assert await served.reach.invoke(ECHO, order) == order
        assert (await served.reach.invoke(PAD, {"value": 2}))["note"] == "xx"
        for wrong in (
            {"orderId": 1}, {"order_id": str(2**63)}, {"state": "LOST"}, {"parts": [{"note": 1}]}, {"seal": "!"},
            {"placed_at": "today"}, {"card": "c", "voucher": "v"},
        ):  # fmt: skip
            assert (await refusal(served.reach.invoke(ECHO, wrong))).code == "invalid_params", wrong
        assert shop.noted == ["Echo", "Pad"]
        for whole in ("9007199254740993.0", "1.2345678901234568e18"):
            echoed = await served.reach.invoke(ECHO, {"order_id": Decimal(whole) + Decimal("0.0")})
            assert Decimal(echoed["order_id"]) == Decimal(whole)


async def test_a_write_whose_answer_has_no_json_form_has_still_succeeded(config, port, tmp_path):
    async with grpc_server(port, tmp_path):
        descriptors = FileDescriptorSet.FromString((tmp_path / "shop.pb").read_bytes())
        descriptors.file[-1].service[0].method[1].output_type = ".google.protobuf.Timestamp"  # Echo's
        (tmp_path / "shop.pb").write_bytes(descriptors.SerializeToString())
        async with running_gateway(config(descriptor_set=str(tmp_path / "shop.pb")), tmp_path) as served:
            assert "succeeded" in (await served.reach.invoke(ECHO, {"order_id": 2**62}))["note"]


async def test_the_status_decides_whether_a_write_is_in_doubt_and_none_is_sent_twice(config, port, tmp_path):
    outcomes = {
        "NOT_FOUND": "upstream_rejected", "RESOURCE_EXHAUSTED": "upstream_rejected", "INTERNAL": "outcome_unknown",
        "UNAVAILABLE": "outcome_unknown", "UNAUTHENTICATED": "upstream_failed",
    }  # fmt: skip
    async with grpc_server(port, tmp_path) as shop, running_gateway(config(), tmp_path) as served:
        for status, code in outcomes.items():
            error = await refusal(served.reach.invoke(FAIL, {"note": status}))
            assert (error.code, error.details["grpc_status"]) == (code, status)
        assert shop.noted == ["Fail"] * len(outcomes)
        assert len({metadata["idempotency-key"] for _, metadata in shop.callers}) == len(outcomes)
        for passed_on in ("trying to send", "CLIENT: Received"):  # between the server and a system behind it
            status = {
                "note": "RESOURCE_EXHAUSTED",
                "card": f"{passed_on} message larger than max (5000000 vs. 4194304)",
            }
            assert (await refusal(served.reach.invoke(FAIL, status))).code == "outcome_unknown"
        for size in (2_000_000, 17_000_000):
            assert (await served.reach.invoke(PAD, {"value": size}))["truncated"]


async def test_the_deadline_cancels_the_method_at_the_server(config, port, tmp_path):
    actions = {"shop.hang": {"method": "shop.v1.Orders/Hang", "effect": "read", "timeout_ms": 500}}
    async with grpc_server(port, tmp_path) as shop, running_gateway(config(actions=actions), tmp_path) as served:
        assert list(served.gateway.snapshot.catalog.actions) == ["shop.hang"]
        assert (await refusal(served.reach.invoke("shop.hang"))).code == "deadline_exceeded"
        assert await eventually(lambda: shop.noted == ["Hang", "cancelled"], 10)


async def test_actions_and_health_follow_a_server_that_comes_and_goes(config, port, tmp_path):
    async with running_gateway(config(retries=0), tmp_path) as served:
        catalog = served.gateway.snapshot.catalog
        async with grpc_server(port, tmp_path) as shop:
            assert await eventually(lambda: ECHO in catalog.actions, 30)
            await catalog.connectors["shop"].probe("shop")
            shop.serving = False
            assert "not serving" in (await refusal(catalog.connectors["shop"].probe("shop"))).message
            cut_off = asyncio.create_task(refusal(served.reach.invoke(HANG)))
            assert await eventually(lambda: shop.noted, 10)
        assert (await cut_off).code == "outcome_unknown"
        unsent = await refusal(served.reach.invoke(ECHO))
        assert (unsent.code, unsent.retryable) == ("upstream_failed", True)
        assert "refused" in unsent.message


async def test_each_identity_has_its_own_connection_over_tls(config, port, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    settings = config(
        {name: {"key": KEY + name, "allow": "*", "identities": {"shop": name}} for name in "ab"},
        url=f"grpcs://127.0.0.1:{port}",
        ca_file=str(tmp_path / "ca.pem"),
        identities={"a": {"bearer": "token-of-a"}, "b": {"header": {"name": "X-Api-Key", "value": "key-of-b"}}},
    )
    certificate = authority.issue_cert("127.0.0.1")
    async with (
        grpc_server(port, tmp_path, certificate=certificate) as shop,
        running_gateway(settings, tmp_path) as served,
    ):
        assert [(await served.invoke(ECHO, key=KEY + name))[0] for name in "ab"] == [200, 200]
    (peer_a, a), (peer_b, b) = shop.callers
    assert peer_a != peer_b
    assert (a["authorization"], a.get("x-api-key"), a["x-agent-reach-original-caller"]) == (
        "Bearer token-of-a",
        None,
        "a",
    )
    assert (b.get("authorization"), b["x-api-key"]) == (None, "key-of-b")


async def test_a_server_without_reflection_is_reported_with_the_fix(config, port, tmp_path, caplog):
    async with grpc_server(port, tmp_path, reflects=False), running_gateway(config(), tmp_path):
        assert "give a descriptor_set" in caplog.text


async def test_reflection_notices_an_older_server_even_if_its_refusal_overtakes_the_question(config, port, tmp_path):
    server = grpc.server(ThreadPoolExecutor(2))  # on threads, so that it can answer between two steps of this loop
    reflection.enable_server_reflection([reflection.SERVICE_NAME], server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    try:
        async with running_gateway(config(), tmp_path) as served:
            shop = served.gateway.snapshot.catalog.connectors["shop"]
            for _ in range(400):  # it is a race, and a rare one
                assert await shop.discover() == {}
    finally:
        server.stop(None)


async def test_check_needs_no_server_and_names_mistakes(config, tmp_path):
    descriptors = str(compile_descriptors(tmp_path))  # without its imports, which are all protobuf's own
    await check_config(config(descriptor_set=descriptors))
    for keys, phrase in (
        ({"url": "shop:50051"}, "grpcs://host:port"),
        ({"descriptor_set": str(tmp_path / "shop.proto")}, "protoc --include_imports"),
        ({"descriptor_set": descriptors, "actions": {"a": {"method": "shop.v1.Orders/Eco"}}}, "Orders/Echo"),
    ):
        with pytest.raises(ConfigError, match=phrase):
            await check_config(config(**keys))
