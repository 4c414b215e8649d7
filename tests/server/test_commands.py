import asyncio
import json
import signal

import pytest

from tests.support.cli import seamreach
from tests.support.downstream import Answer, downstream, until
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, gateway_process, running_gateway


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_lets_a_running_call_finish_and_keeps_its_record(tmp_path, stop):
    async with downstream() as crm, gateway_process(crm_config(crm.url), tmp_path) as served:
        crm.script(Answer({"id": 7}, delay_s=0.3))
        call = asyncio.create_task(served.reach.invoke("crm.ticket.create", request_id="r-1"))
        await until(lambda: crm.requests)
        served.process.send_signal(stop)
        assert await call == {"id": 7}
        assert (await served.process.wait(), await served.process.stderr.read()) == (0, b"")
    assert "crm.ticket.create  ok" in (await seamreach("trace", "r-1", cwd=tmp_path)).out


async def test_call_and_trace_work_locally_and_through_a_gateway(tmp_path):
    schema = {"properties": {"zip": {"type": "string"}, "count": {"type": "integer"}}}
    async with downstream() as crm:
        config = crm_config(crm.url, {"connectors": {"crm": {"actions": {"crm.ticket.create": {"params": schema}}}}})
        (tmp_path / "seamreach.yaml").write_text(json.dumps(config))
        async with running_gateway(config, tmp_path) as served:
            call = ("call", "crm.ticket.create", "--trace-id", "t")
            local, unknown, busy = await asyncio.gather(
                seamreach(*call, "zip=10001", "count=2", cwd=tmp_path),
                seamreach("call", "crm.ticket.creat", cwd=tmp_path),
                seamreach("serve", "--port", served.url.rpartition(":")[2], cwd=tmp_path),
            )
            # Afterwards, as a write is refused while its twin runs.
            same = ('{"zip": "10001", "count": 2}', "--url", served.url, "--json")
            remote = await seamreach(*call, *same, cwd=tmp_path, env={"SEAMREACH_KEY": KEY})
            trace = await seamreach("trace", "t", "--url", served.url, "--key", ADMIN_KEY, "--json", cwd=tmp_path)
    assert (local.code, remote.code) == (0, 0), (local, remote)
    assert json.loads(local.out) == json.loads(remote.out)["data"] == {"ok": True}
    assert [request.json for request in crm.requests] == [{"zip": "10001", "count": 2}] * 2
    assert {record["via"] for record in json.loads(trace.out)} == {"local", "http"}
    unknown.assert_refused("Did you mean crm.ticket.create")
    busy.assert_refused("is in use", "--port")
