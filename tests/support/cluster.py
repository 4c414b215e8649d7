"""Real gateway processes on real PostgreSQL and etcd, each of which a test can stop, pause and start again."""

import asyncio
import json
import os
import signal
from contextlib import ExitStack, asynccontextmanager, contextmanager

import aiohttp

from seamreach.core.config.document import overlay
from tests.support.cli import COMMAND
from tests.support.databases import postgres_folder, running_postgres
from tests.support.gateway import Served
from tests.support.ports import free_port
from tests.support.servers import answers, running


class Server:
    """An outside server, from a function that gives a context manager which runs it."""

    def __init__(self, run):
        self._run, self._stack, self.handle = run, ExitStack(), None

    async def start(self):
        self.handle = await asyncio.to_thread(self._stack.enter_context, self._run())

    async def stop(self):
        await asyncio.to_thread(self._stack.close)


@contextmanager
def _postgres(folder, port):
    with running_postgres(folder, port) as database:
        try:
            yield database
        finally:  # as in a crash: without waiting for clients, and with a recovery to follow
            os.kill(int((folder / "data/postmaster.pid").read_text().split()[0]), signal.SIGQUIT)


def running_etcd(folder, port, *options, scheme="http", ready=None):
    url, peer = f"{scheme}://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
    return running(
        "etcd", "--data-dir", folder / "etcd", "--listen-client-urls", url, "--advertise-client-urls", url,
        "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}",
        *options, folder=folder, ready=ready or answers(port, "/health"),
    )  # fmt: skip


class Node(Served):
    def __init__(self, config_file, http, *arguments):
        port = free_port()
        super().__init__(f"http://127.0.0.1:{port}", http, None)
        self.log = config_file.with_name(f"node-{port}.log")
        data = config_file.with_name(f"data-{port}")
        self._command = [
            *COMMAND,
            *map(str, ["serve", "--config", config_file, "--port", port, "--data", data, *arguments]),
        ]

    async def start(self):
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *self._command, stdout=asyncio.subprocess.PIPE, stderr=log
            )
        return (await self.process.stdout.readline()).startswith(b"Serving")

    async def stop(self, number=signal.SIGKILL):
        if self.process and self.process.returncode is None:
            self.process.send_signal(number)
            await self.process.wait()

    async def outcome(self, action="crm.contact.read", params=None, **envelope):
        """The error's code, `ok`, or `no answer`."""
        try:
            _, answer = await self.invoke(action, {"id": "C-1"} if params is None else params, **envelope)
        except (aiohttp.ClientError, TimeoutError):
            return "no answer"
        return "ok" if answer["ok"] else answer["error"]["code"]


class Cluster:
    def __init__(self, nodes, postgres, etcd):
        self.nodes, self.postgres, self.etcd = nodes, postgres, etcd

    async def sql(self, statement):
        return await self.postgres.handle.run(statement)


@asynccontextmanager
async def running_cluster(config, folder, *, with_etcd=True, size=3):
    postgres_port, etcd_port, nodes = free_port(), free_port(), []
    with postgres_folder() as files:
        postgres = Server(lambda: _postgres(files, postgres_port))
        etcd = Server(lambda: running_etcd(folder, etcd_port))
        try:
            await asyncio.gather(postgres.start(), *([etcd.start()] if with_etcd else []))
            section = {
                "postgres": postgres.handle.url,
                "etcd": [f"http://127.0.0.1:{etcd_port}"] if with_etcd else None,
            }
            (file := folder / "seamreach.yaml").write_text(json.dumps(overlay(config, {"cluster": section})))
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
                nodes += [Node(file, http) for _ in range(size)]
                assert all(await asyncio.gather(*(node.start() for node in nodes))), nodes[0].log.read_text()
                yield Cluster(nodes, postgres, etcd)
        finally:
            await asyncio.gather(*(node.stop() for node in nodes))
            await asyncio.gather(postgres.stop(), etcd.stop())
    for node in nodes:
        assert "Traceback" not in node.log.read_text(), node.log.read_text()[-3000:]
