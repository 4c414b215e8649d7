"""The files in deploy/ agree with the product. Nothing here builds or runs an image."""

import json
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from seamreach.runtime.gateway import check_config
from seamreach.server.run import CLUSTER_NOTICE_MS
from tests.support.gateway import gateway_process

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
COMPOSE = YAML(typ="safe").load(ROOT / "deploy/compose.yaml")["services"]["gateway"]
MANIFESTS = {each["kind"]: each for each in YAML(typ="safe").load_all(ROOT / "deploy/kubernetes.yaml")}
POD = MANIFESTS["Deployment"]["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("text", "grace_s"),
    [
        ((ROOT / "deploy/seamreach.yaml").read_text(), int(COMPOSE["stop_grace_period"].removesuffix("s"))),
        (MANIFESTS["ConfigMap"]["data"]["seamreach.yaml"], POD["terminationGracePeriodSeconds"]),
    ],
    ids=["compose", "kubernetes"],
)
async def test_a_config_is_valid_and_its_drain_fits_the_grace_period(text, grace_s, tmp_path, monkeypatch):
    assert set(re.findall(r"env://(\w+)", text)) == COMPOSE["environment"].keys()
    for name in COMPOSE["environment"]:
        monkeypatch.setenv(name, f"{name}-0123456789")
    (file := tmp_path / "seamreach.yaml").write_text(re.sub(r"# (etcd|public_url):", r"\1:", text))
    runtime = (await check_config(file)).runtime
    assert runtime.cluster.etcd and runtime.server.public_url
    assert (runtime.server.drain_notice_ms or CLUSTER_NOTICE_MS) + runtime.server.drain_ms < grace_s * 1000


async def test_the_images_command_serves_every_probe(tmp_path):
    command, *words = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    options, [container] = dict(zip(words[::2], words[1::2], strict=True)), POD["containers"]
    mounted = {mount["mountPath"] for mount in container["volumeMounts"]}
    assert command == "serve"
    assert {options["--config"].removesuffix("/seamreach.yaml"), options["--data"]} <= mounted
    assert f"./seamreach.yaml:{options['--config']}:ro" in COMPOSE["volumes"]

    probes = {probe["httpGet"]["path"] for name, probe in container.items() if name.endswith("Probe")}
    probes.add(re.search(r"HEALTHCHECK.*:8080(/\w+)", DOCKERFILE)[1])
    options |= {"--config": "seamreach.yaml", "--data": "data", "--host": "127.0.0.1"}
    async with gateway_process({}, tmp_path, *(word for pair in options.items() for word in pair)) as served:
        assert {(await served.request(path, key=None))[0] for path in probes} == {200}


def test_the_image_copies_what_the_build_context_holds():
    copied = {name for line in re.findall(r"^COPY (?!--)(.*)", DOCKERFILE, re.MULTILINE) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
