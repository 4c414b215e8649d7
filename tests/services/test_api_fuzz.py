import asyncio
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from seamreach.testing import ScriptedProvider
from tests.support.downstream import downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, gateway_process

pytestmark = [pytest.mark.services, pytest.mark.timeout(400)]


@pytest.mark.parametrize(
    ("key", "paths"), [(KEY, "^/(?!admin)"), (ADMIN_KEY, "^/(admin|metrics)")], ids=["agent", "admin"]
)
async def test_schemathesis_finds_no_server_error(tmp_path, key, paths):
    async with downstream() as system, ScriptedProvider(lambda request: "fine", strict=False) as provider:
        models = {"providers": {"p": provider.config()}, "models": {"*": "p/m"}, "agents": {"support": {"models": "*"}}}
        async with gateway_process(crm_config(system.url, models), tmp_path) as served:
            complaints = asyncio.create_task(served.process.stderr.read())
            fuzzer = await asyncio.create_subprocess_exec(
                Path(sys.executable).with_name("schemathesis"), "run",
                f"{served.url}/openapi.json", "--url", served.url,
                "--header", f"Authorization: Bearer {key}", "--checks", "not_a_server_error", "--seed", "7",
                "--max-examples", "20", "--phases", "coverage,fuzzing", "--include-path-regex", paths, "--no-color",
                cwd=tmp_path, stdout=PIPE, stderr=STDOUT,
            )  # fmt: skip
            report = (await fuzzer.communicate())[0].decode()
            served.process.terminate()
            assert "Traceback" not in (await complaints).decode()
    assert (fuzzer.returncode, " passed" in report) == (0, True), report
