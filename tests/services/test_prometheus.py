import re
import subprocess
from pathlib import Path

import pytest

from seamreach import Seam
from seamreach.testing import Say, ScriptedProvider
from tests.operations.test_telemetry import READ, scrape
from tests.support.downstream import downstream
from tests.support.gateway import KEY, crm_config, running_gateway

pytestmark = pytest.mark.services
RULES = Path(__file__).parents[2] / "examples/monitoring/alerts.yaml"


def promtool(*arguments, text=None):
    checked = subprocess.run(["promtool", "check", *arguments], input=text, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr


async def test_promtool_accepts_the_metrics_and_the_rules_name_only_real_ones(tmp_path):
    async with downstream() as system, ScriptedProvider([Say("Hello.")]) as model:
        more = {
            "providers": {"p": {"protocol": "openai-chat", "base_url": model.url + "/v1", "api_key": "dummy"}},
            "connectors": {"crm": {"actions": {READ[0]: {"price_usd": 0.1}}}},
            "agents": {"support": {"models": ["p/*"]}},
        }
        async with (
            running_gateway(crm_config(system.url, more), tmp_path) as served,
            Seam(url=served.url, key=KEY) as seam,
        ):
            await served.invoke(*READ)
            await seam.complete("Hi", model="p/m")
            text = await scrape(served)

    promtool("metrics", text=text)
    promtool("rules", RULES)
    assert set(re.findall(r"seamreach_\w+", RULES.read_text())) <= set(
        re.findall(r"^seamreach_\w+", text, re.MULTILINE)
    )
