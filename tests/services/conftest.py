"""A real llama-server and a real Ollama, each serving SmolLM2-135M as the model `smol`, with no sampling."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.servers import answers, environment, missing, program, running

SMOL = Path(__file__).parent / "smol"
BASE_PATHS = {"openai-chat": "/v1", "anthropic": ""}


@pytest.fixture(scope="session")
def gguf():
    path = Path(os.environ.get("SMOL_GGUF", ""))
    return path.resolve() if path.is_file() else missing("The model file that SMOL_GGUF names")


@pytest.fixture(scope="session")
def llamacpp(gguf, tmp_path_factory):
    port = free_port()
    with running(
        "llama-server",
        *("--host", "127.0.0.1", "--port", port, "--offline", "--no-ui"),
        *("--model", gguf, "--alias", "smol", "--chat-template-file", SMOL / "chat.jinja"),
        *("--ctx-size", 2048, "--parallel", 1, "--threads", 1, "--top-k", 1),
        folder=tmp_path_factory.mktemp("llamacpp"),
        ready=answers(port, "/health"),
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def ollama(gguf, tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("ollama")
    env = environment(folder, OLLAMA_HOST=f"127.0.0.1:{port}", OLLAMA_MODELS=folder / "models")
    shutil.copy(SMOL / "Modelfile", folder)
    (folder / "smol.gguf").symlink_to(gguf)
    with running("ollama", "serve", folder=folder, env=env, ready=answers(port)):
        subprocess.run([program("ollama"), "create", "smol"], cwd=folder, env=env, check=True)
        yield f"http://127.0.0.1:{port}"
    shutil.rmtree(folder / "models")


@pytest.fixture(
    params=[(vendor, protocol) for vendor in ("llamacpp", "ollama") for protocol in BASE_PATHS], ids="-".join
)
def local_provider(request):
    """A `providers` entry: each server, on each protocol."""
    vendor, protocol = request.param
    url = request.getfixturevalue(vendor)
    return {"vendor": vendor, "protocol": protocol, "base_url": url + BASE_PATHS[protocol]}
